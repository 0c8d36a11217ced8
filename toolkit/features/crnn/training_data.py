"""Settles a training's design, checks its real lines, and sets up its generator."""

import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path

from ...core.errors import InputError
from .alphabet import NAMED, described, named
from .config import TrainConfig
from .fonts import undrawn, useful_fonts
from .generator import Generator
from .labels import all_labels
from .real_lines import Audit, LineIndex, is_held_out, skipped_text
from .samerun_crnn.bidi import has_right_to_left
from .samerun_crnn.lines import Design
from .scoring import LabelledLine
from .text_order import find_text_order

log = logging.getLogger(__name__)

_VALIDATION = "validation"  # the generator's stream
_LANGUAGE_LINES = 250_000  # generated for a language model


@dataclass(frozen=True)
class TrainingData:
    real: LineIndex | None
    generator: Generator | None
    held_out: LineIndex | None  # None: validate on generated lines
    generated_held_out: int
    source: str  # of the validation lines, in words

    def validation(self, design: Design) -> Iterator[LabelledLine]:
        if self.held_out:
            for entry in self.held_out:
                yield entry.name, design.prepare(design.decode(entry.read())), entry.text
            return
        assert self.generator
        for index in range(self.generated_held_out):
            image, text = self.generator.sample(index, _VALIDATION)
            yield f"generated {index}", design.prepare(image), text

    def texts(self, design: Design) -> Iterator[str]:
        """Yield those that a language model learns from, as the network has them."""
        generated = self.generator.texts(_LANGUAGE_LINES) if self.generator else ()
        real = (entry.text for entry in self.real or ())
        return (design.reordered(text)[0] for text in chain(real, generated))

    def reads(self, design: Design, is_tuned: bool) -> str:
        seen = [f"{len(self.real):,} real lines"] if self.real else []
        if made := self.generator:
            kind = "of a corpus" if made.corpus_paths else "at random"
            seen.append("generated lines of {} to {} characters ".format(*made.lengths) + kind)
        learnt = "is fine-tuned on" if is_tuned else "has seen only"
        return f"only {described(design.alphabet)}. It {learnt} {' and '.join(seen)}"

    def first_image(self) -> bytes:
        """Return the first validation line as an image file."""
        if self.held_out:
            return next(iter(self.held_out)).read()
        assert self.generator
        self.generator.sample(0, _VALIDATION)[0].save(file := io.BytesIO(), "PNG")
        return file.getvalue()


def settle_design(config: TrainConfig, start: Design | None) -> Design:
    """Take what was asked for, else the start's. `auto` adds every character of the data."""
    for name in ("arch", "direction", "framing") if start else ():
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
        found = {c for entry in all_labels(config.data, config.image_root) for c in entry.text}
        for corpus in _generator(config, Design("compact", "horizontal", ""), []).corpora:
            found |= set(corpus.text) - ({" "} if corpus.is_word_list else set())
        alphabet = known + "".join(sorted(found - set(known))) or NAMED["alnum"]
    if start and (added := set(alphabet) - set(known)):
        log.info("The alphabet gains %s", named(added))
    if lost := set(known) - set(alphabet):
        log.info("The alphabet loses %s. Leave --alphabet out to keep them", named(lost))
    arch, direction = config.arch or "compact", config.direction or "horizontal"
    framing = config.framing or ("whole" if arch == "classic" else "ink")
    design = replace(start or Design(arch, direction, "", framing), alphabet=alphabet)  # type: ignore[arg-type]
    return replace(design, text_order=config.text_order or _text_order(config, design, known))  # type: ignore[arg-type]


def _text_order(config: TrainConfig, design: Design, known: str) -> str:
    if design.direction == "vertical" or not has_right_to_left(design.alphabet):
        return design.text_order
    labels = partial(all_labels, config.data, config.image_root)
    if not any(has_right_to_left(entry.text) for entry in labels()):
        return design.text_order if has_right_to_left(known) else "logical"
    order = find_text_order(labels(), design)
    log.info("By their images, the right-to-left labels are in %s order", order)
    return order


def gather(config: TrainConfig, design: Design, folder: Path, audit: Audit) -> TrainingData:
    """The indices of real lines are written into `folder`."""
    generator = real = held_out = None
    if config.samples:
        if config.degradation == "document" and design.direction == "vertical":
            raise InputError("--degradation document draws only horizontal lines.")
        fonts = useful_fonts(config.fonts, design.alphabet, config.skip_undrawn)
        if missing := undrawn(fonts, design.alphabet):
            log.info("No font draws %s, so no generated line has them", named(missing))
        generator = _generator(config, design, fonts)
        for path, corpus in dict(zip(config.corpus, generator.corpora, strict=True)).items():
            if not (used := set(corpus.text) - {" "}) & set(design.alphabet):
                raise InputError(f"The corpus {path} has no character of the alphabet.")
            if unknown := used - set(design.alphabet):
                log.info("Not in the alphabet, so left out of %s: %s", path.name, named(unknown))
    source = f"{config.val_samples} generated lines"
    if config.data:
        log.info("Checking the labelled lines")
        real = _checked(config, "data", design, folder, audit)
    if config.val_data:
        held_out = _checked(config, "val-data", design, folder, audit)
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


def _checked(config: TrainConfig, option: str, design: Design, at: Path, audit: Audit) -> LineIndex:
    entries = all_labels(config.data if option == "data" else config.val_data, config.image_root)
    if not (index := LineIndex(at / option).write(audit.usable(entries, design, option == "data"))):
        raise InputError(f"--{option} has no line that can be used: {audit.in_full()}")
    return index


def _generator(config: TrainConfig, design: Design, fonts: list[str]) -> Generator:
    settings = list(map(str, config.corpus)), list(config.lengths), config.degradation, config.seed
    # Framing by ink takes away the hint of a glyph's size, and without a corpus no word gives one.
    drills = design.framing == "ink" and not config.corpus
    return Generator(design.alphabet, design.direction, fonts, *settings, design.text_order, drills)
