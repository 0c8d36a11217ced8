"""What `bisect` is asked to do."""

from dataclasses import dataclass
from typing import Literal

from ...provenance.revisions import Commit
from ..compare.config import CompareConfig


@dataclass(frozen=True)
class BisectConfig:
    good: Commit
    bad: Commit
    on: Literal["parity", "speed"]
    comparison: CompareConfig
