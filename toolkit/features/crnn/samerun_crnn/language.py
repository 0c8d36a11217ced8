"""A character language model: how surprising is a character after the five before it?"""

import json
import math
import zlib
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Packed = NDArray[np.uint8]

ORDER = 6
_MAX_GRAMS = 400_000
_MAX_BYTES = 2**26  # once unpacked
_STEPS = 4  # of a stored cost, in a nat
_SHORTER_COST = 0.9  # for each character of the context that had to be dropped
_UNKNOWN_COST = 3.0  # about an average character's, so that a new one is not held back
_ONE_DIGIT = str.maketrans("123456789", "0" * 9)


class Language:
    def __init__(self, packed: Packed) -> None:
        text = zlib.decompressobj().decompress(packed.tobytes(), _MAX_BYTES)
        self._costs: dict[str, int] = json.loads(text)

    def cost(self, text: str) -> float:
        """Return that of the last character, in nats."""
        gram = f" {text[-ORDER:]}"[-ORDER:].translate(_ONE_DIGIT)
        for dropped in range(len(gram)):
            if (found := self._costs.get(gram[dropped:])) is not None:
                return found / _STEPS + dropped * _SHORTER_COST
        return _UNKNOWN_COST


def learn(lines: Iterable[str]) -> Packed:
    """Keep the commonest runs of characters, each with the cost of its last."""
    longest: Counter[str] = Counter()
    for line in lines:
        text = f" {line} ".translate(_ONE_DIGIT)
        longest.update(text[start : start + ORDER] for start in range(len(text)))
    counts: Counter[str] = Counter()
    for gram, count in longest.items():
        for length in range(len(gram) + 1):
            counts[gram[:length]] += count
    kept = sorted(gram for gram, _ in counts.most_common(_MAX_GRAMS) if gram)
    costs = {gram: round(_STEPS * math.log(counts[gram[:-1]] / counts[gram])) for gram in kept}
    text = json.dumps(costs, ensure_ascii=False, separators=(",", ":"))
    return np.frombuffer(zlib.compress(text.encode(), 9), np.uint8).copy()
