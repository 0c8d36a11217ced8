"""Send images to the served recogniser, and print its answer: python client.py URL IMAGE..."""

import base64
import json
import sys
import urllib.request
from pathlib import Path

url, *images = sys.argv[1:]
rows = [{"image": base64.b64encode(Path(image).read_bytes()).decode()} for image in images]
body = json.dumps({"dataframe_records": rows}).encode()
request = urllib.request.Request(f"{url}/invocations", body, {"Content-Type": "application/json"})
with urllib.request.urlopen(request) as response:
    print(response.read().decode())
