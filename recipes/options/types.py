"""Click types for samerun's options."""

import math
import re
from typing import Any

import click


class FiniteRange(click.FloatRange):
    """Click's own range lets NaN through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


whole, TEXT = click.IntRange, click.STRING
POSITIVE = FiniteRange(0, min_open=True)
FRACTION = FiniteRange(0, 1, max_open=True)
BUDGET, SOME_BUDGET = FiniteRange(0, 86_400), FiniteRange(0, 86_400, min_open=True)  # seconds
DEVICE = click.Choice(["auto", "cpu", "cuda"])
THREADS = whole(1, 1024)


class Shape(click.ParamType[tuple[int, ...]]):
    """Positive sizes: 3,224,224 or 3x224x224, with or without brackets."""

    name = "shape"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        sizes = re.split(r"\s*[,x×]\s*|\s+", value.lower().strip("()[], "))
        if not all(re.fullmatch(r"0*[1-9][0-9]{0,9}", size) for size in sizes):
            self.fail(f"{value!r} is not a list of positive sizes, such as 3,224,224.", param, ctx)
        return tuple(map(int, sizes))


class Listed(click.ParamType[tuple[Any, ...]]):
    """Values of another type, separated by commas, semicolons or spaces."""

    def __init__(self, item: click.ParamType[Any], drops_repeats: bool = True) -> None:
        self.item, self.name, self._drops_repeats = item, f"list of {item.name}", drops_repeats
        self.choices = getattr(item, "choices", ())

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (items := re.findall(r"[^\s,;\[\]]+", value)):
            self.fail("it lists nothing.", param, ctx)
        values = [self.item.convert(item, param, ctx) for item in items]
        return tuple(dict.fromkeys(values) if self._drops_repeats else values)


class OrAuto(click.ParamType[Any]):
    """Another type, or a word such as `auto`, which arrives as `meaning`."""

    def __init__(self, other: click.ParamType[Any], word: str = "auto", meaning: Any = None):
        self.other, self.word, self.meaning = other, word, meaning
        self.name = f"{other.name}|{word}"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not value.strip():
            self.fail(f"it is empty. Give a value, or {self.word}.", param, ctx)
        is_word = value.strip().lower() == self.word
        return self.meaning if is_word else self.other.convert(value, param, ctx)
