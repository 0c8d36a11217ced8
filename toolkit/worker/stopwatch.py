"""Reads the clock around work, inside the process that does it."""

import resource
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

Phases = dict[str, Callable[[], object]]

_LEAD_IN = 5  # an untimed call for each so many
_LED_IN_FROM = 3  # calls. Shorter ones would feel the cold caches and the sleeping threads.
_KEPT_CALLS = 64  # of a block, for percentiles
_QUIET_SLICE_S = 0.002
# Intel's OpenMP keeps its threads spinning for 200 ms after their last job; ONNX Runtime's for 50.
_QUIET_LIMIT_S = 0.25


@dataclass(frozen=True)
class Block:
    """Figures per call, read inside the process that did the work."""

    calls: int
    phases_s: dict[str, float]
    cpu_s: float
    page_faults: float
    some_calls_s: tuple[float, ...] = field(default=(), repr=False, compare=False)  # evenly spread

    @property
    def total_s(self) -> float:
        return sum(self.phases_s.values())

    def divided(self, parts: float) -> "Block":
        """Count each call as so many smaller ones."""
        phases_s = {name: seconds / parts for name, seconds in self.phases_s.items()}
        calls = round(self.calls * parts)
        return Block(calls, phases_s, self.cpu_s / parts, self.page_faults / parts)


def time_block(phases: Phases, synchronize: Callable[[], None], calls: int) -> Block:
    """Run the phases in turn, `calls` times. Return the seconds that each took, per call."""
    totals = dict.fromkeys(phases, 0.0)
    for phase in phases.values() if calls >= _LED_IN_FROM else ():
        phase()
    synchronize()
    cpu_start, faults_start = time.process_time(), _page_faults()
    ends = [last := time.perf_counter()]
    for _ in range(calls):
        for name, phase in phases.items():
            phase()
            synchronize()
            now = time.perf_counter()
            totals[name] += now - last
            last = now
        ends.append(last)
    block = Block(
        calls,
        {name: total / calls for name, total in totals.items()},
        (time.process_time() - cpu_start) / calls,
        (_page_faults() - faults_start) / calls,
        tuple(ends[at + 1] - ends[at] for at in range(0, calls, 1 + calls // _KEPT_CALLS)),
    )
    wait_until_quiet()
    return block


def time_calls(call: Callable[[], object], synchronize: Callable[[], None], calls: int) -> Block:
    """Time a bare loop, with one wait at its end. A wait costs more than a small operator."""

    def loop(count: int = calls) -> None:
        for _ in range(count):
            call()

    loop(calls // _LEAD_IN)  # the other side has just had the caches
    return time_block({"call": loop}, synchronize, 1).divided(calls)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def wait_until_quiet() -> None:
    """Let idle threads stop spinning, so that they take no time from the other side's block."""
    deadline = time.perf_counter() + _QUIET_LIMIT_S
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_QUIET_SLICE_S)
        if time.process_time() - before < _QUIET_SLICE_S / 4 and _running_threads() < 2:
            return


def _running_threads() -> int:
    """Linux adds a spinning thread's time to the process's only every 4 to 10 ms."""
    count = 0
    for status in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # it has ended
            count += status.read_bytes().rpartition(b") ")[2].startswith(b"R")
    return count
