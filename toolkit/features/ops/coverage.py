"""Which of the reference's public API the candidate has, and which of it this run has tested."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from .bench import Benches
from .checking import CaseResult
from .op_timer import OpTiming
from .worker import OpBench

NAMESPACES = ("", "nn", "nn.functional", "optim", "Tensor")
COLUMNS = ("present", "doc_example", "parity_checked", "errors_checked", "profiled")

Listing = Mapping[str, str]  # each name's docstring


@dataclass(frozen=True)
class ApiRow:
    api: str
    namespace: str
    present: bool  # in the candidate
    doc_example: bool  # in the candidate's docstring
    parity_checked: bool = False  # both sides were given a call that the reference takes
    errors_checked: bool = False  # and a bad variant of one, or one that only it refuses
    profiled: bool = False
    findings: int = 0  # cases that are a mismatch or a crash
    ratio: float | None = None  # the geometric mean of its timings'


def list_apis(sides: Benches) -> dict[str, tuple[Listing, Listing]]:
    return {
        name: (sides.ask(0, OpBench.list_api, name), sides.ask(1, OpBench.list_api, name))
        for name in NAMESPACES
    }


def coverage_rows(
    apis: Mapping[str, tuple[Listing, Listing]],
    cases: Sequence[CaseResult],
    timings: Sequence[OpTiming],
) -> tuple[ApiRow, ...]:
    """Public is what the reference documents and can call, less `_names`, and all that was run."""
    ran, ratios = defaultdict(list), defaultdict(list)
    for case in cases:
        if case.parity not in ("unsupported", "untested") and case.case != "default arguments":
            ran[case.api].append(case)
    paths = {(case.op, case.case): case.api for case in cases}
    for timing in timings:
        if timing.ratio:
            ratios[paths[timing.op, timing.case]].append(timing.ratio)
    rows = []
    for namespace, (ours, theirs) in apis.items():
        for name in sorted(ours, key=str.lower):
            api = f"{namespace}.{name}".lstrip(".")
            if not (api in ran or (ours[name] and not name.startswith("_"))):
                continue
            rows.append(
                ApiRow(
                    api,
                    namespace or "top level",
                    present=name in theirs,
                    doc_example=">>>" in theirs.get(name, ""),
                    parity_checked=any(not case.reference_refused for case in ran[api]),
                    errors_checked=any(case.reference_refused for case in ran[api]),
                    profiled=api in ratios,
                    findings=sum(bool(case.findings) for case in ran[api]),
                    ratio=geometric_mean(ratios[api]) if api in ratios else None,
                )
            )
    return tuple(rows)


def shares(rows: Sequence[ApiRow]) -> dict[str, float]:
    """Return the share of the rows that has each of the `COLUMNS`."""
    return {name: sum(getattr(row, name) for row in rows) / len(rows) for name in COLUMNS if rows}
