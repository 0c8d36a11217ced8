"""The header of a CRNN's safetensors file. docs/formats.md describes the file."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from .lines import Design

VERSION = 2
MODEL_PREFIX = "model."
LANGUAGE_KEY = "language"
_VERSION_KEY = "samerun_crnn_version"


class BadWeights(ValueError):
    """The message continues a sentence that starts with the file's name."""


def header_of(design: Design, training: dict[str, Any] | None = None) -> dict[str, str]:
    header = {_VERSION_KEY: str(VERSION), "design": json.dumps(asdict(design))}
    return header | ({"training": json.dumps(training)} if training else {})


def read_header(path: Path | str) -> tuple[Design, dict[str, Any]]:
    """Return the design, and what a checkpoint says of its training."""
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
        if _VERSION_KEY not in header:
            raise BadWeights("is no CRNN of samerun's")
        if int(header[_VERSION_KEY]) > VERSION:
            raise BadWeights("was written by a newer samerun. Upgrade to read it")
        return Design(**json.loads(header["design"])), json.loads(header.get("training", "{}"))
    except BadWeights:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadWeights(f"is damaged or cut short ({error})") from error
