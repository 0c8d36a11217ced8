"""What a recipe wants shown in MLflow, as plain data."""

from dataclasses import dataclass, field
from typing import Self

FINDING_TAG = "samerun.finding"
RECIPE_TAG = "samerun.recipe"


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
