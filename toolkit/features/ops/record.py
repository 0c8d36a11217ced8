"""How an operator profile appears in MLflow."""

from collections import Counter
from statistics import geometric_mean
from typing import get_args

from ...core.records import Record
from ...measure.ratios import SpeedVerdict
from .checking import OpParity
from .coverage import shares
from .result import OpsResult


def ops_record(result: OpsResult) -> Record:
    record = Record()
    if not result.cases:
        return record
    record.add("operators/checked", len({case.op for case in result.cases if case.is_compared}))
    record.add("operators/differing", len({case.op for case in result.cases if case.findings}))
    counts = Counter((case.group, case.parity) for case in result.cases)
    for group in ("ordinary", "edge"):
        for parity in get_args(OpParity):
            record.add(f"{group}_cases/{parity}", counts[group, parity])
    if ratios := [t.ratio for t in result.timings if t.ratio and t.verdict != "void"]:
        record.add("speed/mean_ratio", geometric_mean(ratios))
    verdicts = Counter(timing.verdict for timing in result.timings)
    for verdict in get_args(SpeedVerdict) if verdicts else ():
        record.add(f"timings/{verdict}", verdicts[verdict])
    for column, share in shares(result.coverage).items():
        record.add(f"coverage_percent/{column}", 100 * share)
    return record
