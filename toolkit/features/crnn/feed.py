"""The batches of a training run, as a pure function of the seed, the epoch and the rank."""

import math
import random
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from .drawing import jittered
from .generator import Generator
from .real_lines import LineIndex
from .samerun_crnn.lines import MAX_LENGTH_PX, Design, Line, frames_needed

GROUP_BATCHES = 16  # are made together and sorted by length, so that little is padding


@dataclass(frozen=True)
class Feed:
    """An epoch is every real line once, mixed with `generated` lines that never come again."""

    design: Design
    real: LineIndex | None
    generator: Generator | None
    generated: int
    augment: bool
    batch_size: int
    epochs: int
    seed: int
    rank: int = 0
    world_size: int = 1

    @cached_property
    def real_count(self) -> int:
        return len(self.real) if self.real else 0

    @property
    def lines_per_rank(self) -> int:
        return math.ceil((self.real_count + self.generated) / self.world_size)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.lines_per_rank / self.batch_size)

    @property
    def groups_per_epoch(self) -> int:
        return math.ceil(self.steps_per_epoch / GROUP_BATCHES)

    def __len__(self) -> int:
        return self.epochs * self.groups_per_epoch

    def __getitem__(self, number: int) -> list[dict[str, Any]]:
        """Return a group of batches."""
        epoch, group = divmod(number, self.groups_per_epoch)
        size = GROUP_BATCHES * self.batch_size
        places = range(group * size, min((group + 1) * size, self.lines_per_rank))
        order = _order(self.seed, epoch, self.real_count + self.generated)
        indices = (order[(place * self.world_size + self.rank) % len(order)] for place in places)
        lines = sorted((self._line(epoch, int(i)) for i in indices), key=lambda item: len(item[0]))
        starts = list(range(0, len(lines), self.batch_size))
        # Alike in all ranks, so that they have lines of like length at each step.
        random.Random(f"{self.seed} batches {number}").shuffle(starts)
        return [self._batch(lines[start : start + self.batch_size]) for start in starts]

    @cached_property
    def _classes(self) -> dict[str, int]:
        return {c: number for number, c in reversed(list(enumerate(self.design.alphabet, 1)))}

    def _line(self, epoch: int, index: int) -> tuple[Line, str]:
        if self.real and index < self.real_count:
            image, text = self.real.sample(index, self.design)
            # Stretching must not take a line over the limit.
            if self.augment and 32 * max(image.size) / min(image.size) < MAX_LENGTH_PX / 1.5:
                rng = random.Random(f"{self.seed} jitter {epoch} {index}")
                image = jittered(image, self.design.direction, rng)
        else:
            assert self.generator
            image, text = self.generator.sample(epoch * self.generated + index - self.real_count)
        return self.design.prepare(image), self.design.reordered(text)[0]

    def _batch(self, lines: list[tuple[Line, str]]) -> dict[str, Any]:
        length = max(self.design.padded_px(len(line), frames_needed(text)) for line, text in lines)
        return {
            "lines": self.design.stack([line for line, _ in lines], length),
            "targets": np.array([self._classes[c] for _, text in lines for c in text], np.int64),
            "lengths": np.array([len(text) for _, text in lines]),
        }


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(np.arange(count, dtype=np.uint32))
