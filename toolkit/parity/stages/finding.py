"""What a stage hands back."""

from dataclasses import dataclass, field

from ...worker.protocols import Scene
from ..verdict import Agreement, Fault, Stage


@dataclass(frozen=True)
class Lead:
    """A scene in which to look for the faulty layers."""

    scene: Scene
    differs: bool = True  # its outputs do. Else only what comes after them, or perhaps nothing
    backward: bool = False
    is_random: bool = False
    step: int = 0
    is_probe: bool = False


@dataclass
class Finding:
    stage: Stage | None = None  # None if it could not run
    faults: list[Fault] = field(default_factory=list)  # with `layer` None until one is located
    leads: list[Lead] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    error: float = 0.0  # the largest that it saw
    tolerance: float = 0.0
    is_excusable: bool = True  # it is a match after all, if no layer is wrong
    excuse: str | None = None  # and why
    agreement: Agreement | None = None
