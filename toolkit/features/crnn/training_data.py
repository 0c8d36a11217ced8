"""Settles a training's design, checks its real lines, and sets up its generator."""

import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, filterfalse
from pathlib import Path

from ...core.errors import InputError
from .alphabet import NAMED, named
from .config import TrainConfig
from .fonts import useful_fonts
from .generator import Generator
from .labels import Labelled, read_labels
from .real_lines import Audit, LineIndex, is_held_out, skipped_text
from .recogniser import prepared
from .samerun_crnn.lines import Design
from .scoring import LabelledLine

log = logging.getLogger(__name__)

_VALIDATION = "validation"  # the generator's stream


@dataclass(frozen=True)
class TrainingData:
    real: LineIndex | None
    generator: Generator | None
    held_out: LineIndex | None  # None: validate on generated lines
    generated_held_out: int
    source: str  # of the validation lines, in words

    def validation(self, design: Design) -> Iterator[LabelledLine]:
        if self.held_out:
            yield from prepared(design, self.held_out)
            return
        assert self.generator
        for index in range(self.generated_held_out):
            image, text = self.generator.sample(index, _VALIDATION)
            yield f"generated {index}", design.prepare(image), text

    def first_image(self) -> bytes:
        """Return the first validation line as an image file."""
        if self.held_out:
            return next(iter(self.held_out)).read()
        assert self.generator
        self.generator.sample(0, _VALIDATION)[0].save(file := io.BytesIO(), "PNG")
        return file.getvalue()


def settle_design(config: TrainConfig, start: Design | None) -> Design:
    """Take what was asked for, else the start's. `auto` adds every character of the data."""
    for name in ("arch", "direction") if start else ():
        if (asked := getattr(config, name)) not in (None, own := getattr(start, name)):
            raise InputError(f"--{name} is {asked}, but the checkpoint's is {own}.")
    if start and config.start and config.start.epoch is not None:
        if config.alphabet not in (None, start.alphabet):
            raise InputError("A resumed run keeps its alphabet. Fine-tune with --weights instead.")
        return start
    known = start.alphabet if start else ""
    if config.alphabet:
        alphabet = config.alphabet
    else:
        found = {c for entry in _entries(config.data) for c in entry.text}
        for corpus in _generator(config, "", "", []).corpora:
            found |= set(corpus.text) - ({" "} if corpus.is_word_list else set())
        alphabet = known + "".join(sorted(found - set(known))) or NAMED["alnum"]
    if start and (added := set(alphabet) - set(known)):
        log.info("The alphabet gains %s", named(added))
    base = start or Design(config.arch or "compact", config.direction or "horizontal", "")  # type: ignore[arg-type]
    return replace(base, alphabet=alphabet)


def gather(config: TrainConfig, design: Design, folder: Path, audit: Audit) -> TrainingData:
    """The indices of real lines are written into `folder`."""
    generator = real = held_out = None
    if config.samples:
        fonts = useful_fonts(config.fonts, design.alphabet)
        generator = _generator(config, design.alphabet, design.direction, fonts)
        for path, corpus in zip(config.corpus, generator.corpora, strict=True):
            if not (used := set(corpus.text) - {" "}) & set(design.alphabet):
                raise InputError(f"The corpus {path} has no character of the alphabet.")
            if unknown := used - set(design.alphabet):
                log.info("Not in the alphabet, so left out of %s: %s", path.name, named(unknown))
    source = f"{config.val_samples} generated lines"
    if config.data:
        log.info("Checking the labelled lines")
        real = _checked(config.data, "--data", design, folder / "data", audit)
    if config.val_data:
        held_out = _checked(config.val_data, "--val-data", design, folder / "val-data", audit)
        source = f"{len(held_out)} lines of --val-data"
    elif real:
        held_out = LineIndex(folder / "held-out").write(filter(is_held_out, real))
        if 0 < len(held_out) < len(real):
            real = LineIndex(folder / "rest").write(filterfalse(is_held_out, real))
            source = f"{len(held_out)} lines held out of --data"
        else:
            held_out, source = real, f"the {len(real)} training lines, too few to hold any out"
    if audit.counts:
        log.info("Lines left out: %s. The report lists them", skipped_text(audit.counts))
    return TrainingData(real, generator, held_out, config.val_samples, source)


def _checked(paths: list[Path], option: str, design: Design, at: Path, audit: Audit) -> LineIndex:
    index = LineIndex(at).write(audit.usable(_entries(paths), design, option == "--data"))
    if not index:
        raise InputError(f"{option} has no line that can be used: {audit.in_full()}")
    return index


def _entries(paths: list[Path]) -> Iterator[Labelled]:
    return chain.from_iterable(map(read_labels, paths))


def _generator(config: TrainConfig, alphabet: str, direction: str, fonts: list[str]) -> Generator:
    corpus, lengths = list(map(str, config.corpus)), list(config.lengths)
    return Generator(alphabet, direction, fonts, corpus, lengths, config.degradation, config.seed)
