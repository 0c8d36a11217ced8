"""What a logged model does with a request."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from .documents import read_document
from .images import BadImage
from .reader import load_model, read_lines


def load(weights: str) -> Callable[[Any], Any]:
    design, network, decoder = load_model(weights)
    read = partial(read_lines, design, network, decoder=decoder)

    def predict(rows: Any) -> Any:
        """Take a column `image` of files' bytes. Return the columns `text` and `confidence`."""
        found = []
        for number, data in enumerate(rows["image"], 1):
            try:
                document = read_document(design, read, _content(data))
            except BadImage as error:
                raise ValueError(f"Image {number} cannot be read: {error}.") from None
            found.append((document.text, document.confidence))
        return pd.DataFrame(found, columns=["text", "confidence"])

    return predict


def _content(data: bytes | str) -> bytes:
    """MLflow undoes base64 for a table's rows, but not for `inputs`, `instances` or CSV.

    No image file consists of base64's characters alone.
    """
    content = data.encode() if isinstance(data, str) else bytes(data or b"")
    try:
        return base64.b64decode(content, validate=True)
    except ValueError:
        return content
