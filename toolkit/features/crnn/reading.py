"""What `samerun ocr` does: it reads image files and folders, and makes no run."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...backends.config import Options, WorkerConfig
from ...backends.devices import choose_device
from ...core import defaults
from ...core.errors import InputError
from ...runs.context import RunContext
from .alphabet import read_alphabet, read_words
from .labelled import Labelled, is_image
from .labels import files_in
from .recogniser import Recogniser
from .samerun_crnn.documents import Document, read_document
from .samerun_crnn.images import BadImage


@contextmanager
def loaded(context: RunContext, weights: Path, options: Options) -> Iterator[Recogniser]:
    alphabet = options["alphabet"] and read_alphabet(options["alphabet"], context.locate)
    words = read_words(options["words"], context.locate)
    config = WorkerConfig.of(options, threads=None, seed=0, timeout_s=defaults.TIMEOUT_S)
    pool, specs = context.pool, [config.lone_worker("crnn")]
    with pool.running(specs, choose_device(pool, config.device, specs).name) as workers:
        recogniser = Recogniser(workers)
        recogniser.load(weights, alphabet, options["direction"])
        recogniser.first.decode_by(options["decoder"] == "greedy", words)
        yield recogniser


def images_named(names: Iterable[str]) -> Iterator[str]:
    """A folder stands for the images in it, with page2 before page10."""
    for name in names:
        if not Path(name).is_dir():
            yield name
        elif found := [str(file) for file in files_in(Path(name)) if is_image(file.name)]:
            yield from sorted(
                found, key=lambda text: re.sub(r"\d+", lambda m: m[0].zfill(20), text)
            )
        else:
            raise InputError(f"The folder {name} holds no images.")


def read_image(recogniser: Recogniser, image: str, is_line: bool) -> Document | BadImage:
    try:
        data = Labelled(image, "").read()
        return read_document(recogniser.design, recogniser.first.read, data, is_line)
    except BadImage as error:
        return error
