"""`python -m toolkit.tracking` creates the store if it is new. The Makefile calls it."""

import sys
from pathlib import Path

from ..core.errors import SamerunError
from .store import Store

try:
    Store.locate(Path.cwd()).create_if_new()
except SamerunError as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)
