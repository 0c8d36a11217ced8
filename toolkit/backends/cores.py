"""Has the sides of a timing take turns on one core."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from .proxy import Worker

T = TypeVar("T")


class OneCore:
    """A process keeps to its core, and on a shared machine each core has slow spells of its own.

    So a side is woken where the other has just stopped. It is not bound there.
    """

    def __init__(self) -> None:
        self._turns: deque[Worker] = deque(maxlen=2)

    def turn(self, worker: Worker, work: Callable[[int], T], argument: int) -> T:
        # Not in either's first turn, in which it may start threads that would inherit the core.
        worker.next_core = self._turns[-1].core() if len(self._turns) == 2 else None
        self._turns.append(worker)
        return work(argument)
