"""What a logged model does with a request."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from .lines import BadImage, decode
from .reader import load_network, read_lines


def load(weights: str) -> Callable[[Any], Any]:
    design, network = load_network(weights)

    def predict(rows: Any) -> Any:
        """Take a column `image` of files' bytes. Return the columns `text` and `confidence`."""
        lines = []
        for number, data in enumerate(rows["image"], 1):
            try:
                lines.append(design.prepare(decode(bytes(data))))
            except BadImage as error:
                raise ValueError(f"Image {number} cannot be read: {error}.") from None
        return pd.DataFrame(read_lines(design, network, lines), columns=["text", "confidence"])

    return predict
