"""The two detectors that the benchmark scores."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mutation.architecture import call
from mutation.port import Port


@dataclass(frozen=True)
class Answer:
    verdict: str  # match, mismatch, inconclusive or exception
    layers: frozenset[str | None] = frozenset()
    reason: str = ""
    fused: frozenset[str] = frozenset()  # all that its only fault names, if that is several
    is_a_peers: bool = False  # which names no layer


def ask_samerun(port: Port, file: Path | None = None, **options: Any) -> Answer:
    import samerun  # late, so that `--list` runs without it

    reference, candidate, inputs = port.pair()
    try:
        parity = samerun.compare(reference, file or candidate, inputs=inputs, **options).parity
    except Exception as error:
        return Answer("exception", reason=f"{type(error).__name__}: {error}")
    reasons = [f"{fault.layer!r} ({fault.phase}): {fault.cause}" for fault in parity.faults]
    layers = frozenset(fault.layer for fault in parity.faults)
    fused = frozenset(parity.faults[0].layers if len(parity.faults) == 1 else ())
    return Answer(parity.verdict, layers, "; ".join(reasons) or parity.reason, fused)


def ask_assert_close(port: Port) -> Answer:
    """Load the state dict and compare one batch in eval mode, with the default tolerances.

    Unlike samerun, it is told a rewrite's weight mapping, and a dict of outputs is unpacked for it.
    """
    reference, candidate, inputs = port.pair()
    candidate.load_state_dict(port.convert(reference.state_dict()), strict=not port.harmless)
    with torch.no_grad():
        actual, expected = call(candidate, inputs), call(reference, inputs)
    try:
        torch.testing.assert_close(actual, expected)
    except AssertionError as error:
        return Answer("mismatch", reason=str(error))
    return Answer("match")
