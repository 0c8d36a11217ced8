"""What a search through commits found. The fields are the keys of result.json."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from ...backends.devices import DeviceChoice
from ...core.job import Repeats
from ...measure.shares import Share

State = Literal["good", "bad", "skipped"]
Purpose = Literal["ends", "search", "retest"]


@dataclass(frozen=True, kw_only=True)
class CommitTrial:
    """One commit, held against an earlier one."""

    commit: str
    subject: str
    against: str
    purpose: Purpose
    attempt: int = 0  # a search on speed is made again if its retest fails
    state: State = "skipped"
    reason: str = ""
    layer: str | None = None
    source: str | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    modules: tuple[Share, ...] = ()
    operators: tuple[Share, ...] = ()
    caveats: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[object, ...]:
        return self.commit, self.against, self.purpose, self.attempt

    @classmethod
    def stored(cls, content: dict[str, Any]) -> Self:
        shares = {k: tuple(Share(**part) for part in content[k]) for k in ("modules", "operators")}
        plain = {
            k: tuple(value) if isinstance(value, list) else value for k, value in content.items()
        }
        return cls(**plain | shares)  # type: ignore[arg-type]


@dataclass(frozen=True)
class BisectResult:
    """`suspects` are the commits of which one is the culprit, if some of them do not build."""

    culprit: str | None = None
    subject: str | None = None
    suspects: tuple[str, ...] = ()
    layer: str | None = None
    source: str | None = None
    reason: str = "the search has not ended. The same command goes on with it"
    evidence: CommitTrial | None = None  # the retest
    merged_by: str | None = None
    commits: tuple[str, ...] = ()  # from the good one to the bad one
    trials: tuple[CommitTrial, ...] = ()
    resumes: str | None = None  # the run whose trials it has taken over
    device: DeviceChoice | None = None

    repeats: ClassVar = Repeats(
        context=("reason", "evidence", "trials", "resumes", "device", "source")
    )
