"""Does a runtime do what samerun relies on? Each test is a comparison whose answer is known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...backends.config import choose_allocator
from ...backends.pool import Pool
from ...core import defaults
from ...core.errors import SamerunError
from ...core.files import scratch
from ...parity.input_files import inputs_of
from ...parity.zoo import ModelSource
from .config import CompareConfig
from .job import Comparison
from .result import CompareResult

_model = partial(ModelSource, path=Path(__file__).with_name("worker.py"))
_ONE_CORE = 1.25  # with room for a thread that only hands the work over


@dataclass(frozen=True)
class Conformance:
    demand: str
    is_met: bool
    detail: str


def _parity(wanted: str, result: CompareResult) -> tuple[bool, str]:
    return result.parity.verdict == wanted, f"{result.parity.verdict}: {result.parity.reason}"


def _threads(result: CompareResult) -> tuple[bool, str]:
    side = result.speed.sides["candidate"]
    detail = f"{side.step_ms:.2f} ms a call, with {side.busy_cores:.1f} cores busy"
    return side.busy_cores < _ONE_CORE, detail


def conformance(runtime: str) -> Iterator[Conformance]:
    rng, matches = np.random.default_rng(0), partial(_parity, "match")
    tokens = inputs_of({name: rng.integers(20, size=(4, 6)) for name in ("words", "hints")})
    usual = CompareConfig(
        **_same("images"),
        reference="torch",
        candidate=runtime,
        device="cpu",
        threads=1,
        seed=0,
        batch_size=2,
        input_shape=(3, 48, 48),
        inputs=None,
        steps=2,
        timeout_s=defaults.TIMEOUT_S,
        margin=defaults.MARGIN,
        time_budget_s=0,
        allocator=choose_allocator("auto"),
    )
    tests: list[tuple[CompareConfig, dict[str, Callable[[CompareResult], tuple[bool, str]]]]] = [
        (
            replace(usual, time_budget_s=1),
            {"float32 on several batch sizes": matches, "one thread when asked": _threads},
        ),
        (
            replace(usual, **_same("Tokens"), inputs=tokens, input_shape=(6,)),
            {"integers, and inputs and outputs in order": matches},
        ),
        (
            replace(usual, candidate_model=_model("other_images")),
            {"a planted fault shows": partial(_parity, "mismatch")},
        ),
    ]
    for config, demands in tests:
        with scratch() as folder:
            try:
                result = Comparison(config, Pool(folder / "logs"), folder, is_brief=True).run()
            except SamerunError as error:
                yield from (Conformance(d, False, str(error).partition("\n")[0]) for d in demands)
            else:
                yield from (Conformance(name, *judge(result)) for name, judge in demands.items())


def _same(function: str) -> dict[str, Any]:
    return dict.fromkeys(("model", "candidate_model"), _model(function))
