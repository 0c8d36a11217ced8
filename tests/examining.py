"""The six stages on workers that a test already has, without the counters and the timing."""

import atexit
from contextlib import ExitStack
from functools import partial

from support import SHAPE

from toolkit.backends.pool import Pool
from toolkit.core.files import scratch
from toolkit.features.compare.config import CompareConfig
from toolkit.features.compare.examination import Examination
from toolkit.features.compare.preparation import Preparation
from toolkit.parity.rules import FLOAT64

_STARTED = ExitStack()
atexit.register(_STARTED.close)


def _revived(workers):
    """OneFlow aborts on some probes. Later tests get its successor too."""
    for index, worker in enumerate(workers):
        if not worker.alive:
            pool = Pool(_STARTED.enter_context(scratch()))
            (workers[index],) = _STARTED.enter_context(pool.running([worker.spec]))
    return workers


def examined(workers, models, shape=SHAPE, rule=FLOAT64, **options):
    """Return the parity."""
    reference, candidate = (worker.spec.backend.name for worker in workers)
    usual = {"steps": 2, "batch_size": 2, "inputs": None, "time_budget_s": 0, "margin": 0.03}
    config = CompareConfig(
        **{"device": "cpu", "threads": 1, "seed": 0, "timeout_s": 120, "allocator": "system"},
        **{"reference": reference, "candidate": candidate, "input_shape": shape},
        **{"model": models[0], "candidate_model": models[1]},
        **usual | options,
    )
    (prepared := Preparation(config, partial(_revived, workers))).build()
    prepared.choose_task()
    lab, constants = prepared.widen(rule, {})
    examination = Examination(prepared, lab, lambda _: None)
    examination.exactly(constants)
    examination.further()
    return examination.parity()


def blamed(parity):
    return [(fault.layer, fault.phase) for fault in parity.faults]
