"""What a recipe wants shown in MLflow, as plain data."""

import re
from dataclasses import dataclass, field
from typing import Self

from ..provenance.capture import Provenance

FINDING_TAG = "samerun.finding"


@dataclass
class Record:
    """A run's entries. The children get a run each, under their key as its name."""

    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: list[tuple[str, float, int]] = field(default_factory=list)
    description: list[str] = field(default_factory=list)  # lines of plain text
    children: dict[str, "Record"] = field(default_factory=dict)

    def add(self, key: str, value: float | None, step: int = 0) -> Self:
        """Add a metric. One that was not measured is left out, never logged as 0."""
        if value is not None:
            self.metrics.append((key, value, step))
        return self


def provenance_tags(provenance: Provenance) -> dict[str, str]:
    """Return what is worth filtering runs by."""
    tags = {"samerun.host": provenance.host}
    for label, checkout in provenance.source.git.items():
        tags[f"git.{label}"] = (checkout.commit or "no commit") + " with changes" * checkout.dirty
    return tags | ({"samerun.image": provenance.image} if provenance.image else {})


def as_markdown(lines: list[str]) -> str:
    """Return Markdown that shows these lines as they are."""
    escaped = (re.sub(r"([\\`*_\[\]#|~!])", r"\\\1", " ".join(line.split())) for line in lines)
    return "  \n".join(line.replace("&", "&amp;").replace("<", "&lt;") for line in escaped)
