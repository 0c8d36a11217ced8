"""The built-in CRNN beside Tesseract and RapidOCR: `python benchmarks/reading.py`.

It needs SAMERUN_TEST_DATA, the program `tesseract`, and for its row `rapidocr-onnxruntime`.
Each reads the same files on one thread. The exit code is 1 if a target is missed.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import compress
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image, ImageOps
from rapidfuzz.distance import Levenshtein

from toolkit.features.crnn import registration
from toolkit.features.crnn.alphabet import normalised
from toolkit.features.crnn.labels import read_labels
from toolkit.features.crnn.samerun_crnn.decoding import Read, best_path
from toolkit.features.crnn.samerun_crnn.reader import load_model, read_lines

CROPS = {
    "as cut": lambda line: line,
    "margin": lambda line: ImageOps.expand(line, 10, 255),
    "tilted": lambda line: line.rotate(1, Image.Resampling.BICUBIC, expand=True, fillcolor=255),
}
BUILTIN = Path(registration.__file__).with_name("builtin.safetensors")


def ours(weights: Path, is_greedy: bool) -> Callable[[list[Path]], list[Read]]:
    design, network, decoder = load_model(weights)

    def read(files: list[Path]) -> list[Read]:
        lines = [design.prepare(design.decode(file.read_bytes())) for file in files]
        return read_lines(design, network, lines, best_path if is_greedy else decoder)

    return read


def tesseract(files: list[Path]) -> list[Read]:
    command, names = ["tesseract", "-", "-", "--psm", "7"], "\n".join(map(str, files))
    variables = os.environ | {"OMP_THREAD_LIMIT": "1"}
    done = subprocess.run(command, input=names, env=variables, capture_output=True, text=True)
    return [Read(normalised(text), 0) for text in done.stdout.split("\f")[: len(files)]]


def rapidocr() -> Callable[[list[Path]], list[Read]]:
    import onnxruntime
    from rapidocr_onnxruntime import RapidOCR

    onnxruntime.disable_telemetry_events()
    engine = RapidOCR(intra_op_num_threads=1, inter_op_num_threads=1)
    recognise = partial(engine, use_det=False, use_cls=False)
    return lambda files: [Read(normalised(recognise(file)[0][0][0]), 0) for file in files]


def folded(text: str) -> str:
    """The labels spell quotes as TeX does, which no reader here writes."""
    for marks, plain in (
        ("``|''|[\u201c\u201d]", '"'),
        ("[`\u2018\u2019]", "'"),
        ("[\u2013\u2014]", "-"),
    ):
        text = re.sub(marks, plain, text)
    return text


def cer(texts: list[str], found: list[Read], spell: Callable[[str], str] = str) -> float:
    pairs = zip(texts, found, strict=True)
    edits = sum(Levenshtein.distance(spell(text), spell(one.text)) for text, one in pairs)
    return edits / sum(len(spell(text)) for text in texts)


def show_errors(start: str, texts: list[str], found: list[Read], is_val: list[bool]) -> None:
    figures = {"CER": cer(texts, found), "with plain quotes": cer(texts, found, folded)}
    if any(is_val):
        figures["on val"] = cer(list(compress(texts, is_val)), list(compress(found, is_val)))
    click.echo(f"{start} lines/s, {', '.join(f'{k} {v:.2%}' for k, v in figures.items())}")


def show_confidence(texts: list[str], found: list[Read]) -> None:
    characters, lines = [], []
    for text, one in zip(map(folded, texts), found, strict=True):
        wrong = {op.dest_pos for op in Levenshtein.editops(text, one.text) if op.tag != "delete"}
        characters += [(sure, at not in wrong) for at, sure in enumerate(one.characters)]
        lines.append((one.confidence, text == one.text))
    for name, rows in (("characters", np.array(characters)), ("lines", np.array(lines))):
        bins = np.digitize(rows[:, 0], [0.5, 0.9, 0.99])
        for part in (rows[bins == number] for number in np.unique(bins)):
            said, right = part.mean(0)
            click.echo(f"{len(part):6} {name:11} said {said:.2%}, right {right:.2%}")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--part", type=click.Choice(["train", "val", "all"]), default="all")
@click.option("--weights", type=click.Path(exists=True, path_type=Path), default=BUILTIN)
def main(part: str, weights: Path) -> None:
    torch.set_num_threads(1)
    readers = {
        "samerun": ours(weights, False),
        "greedy": ours(weights, True),
        "Tesseract": tesseract,
    }
    readers |= {"RapidOCR": rapidocr()} if importlib.util.find_spec("rapidocr_onnxruntime") else {}
    is_met = True
    with tempfile.TemporaryDirectory() as name:
        with tarfile.open(Path(os.environ["SAMERUN_TEST_DATA"], "ocr", "uw3.tar.gz")) as archive:
            archive.extractall(folder := Path(name), filter="data")
        entries = list(read_labels(folder / part.replace("all", "")))
        texts, files = [e.text for e in entries], [folder / f"{n}.png" for n in range(len(entries))]
        is_val = [folder / "val" in Path(entry.image).parents for entry in entries]
        for crop, change in CROPS.items():
            for entry, file in zip(entries, files, strict=True):
                change(Image.open(entry.image).convert("L")).save(file)
            found, rates = {}, {}
            for reader, read in readers.items():
                started, found[reader] = time.perf_counter(), read(files)
                rates[reader] = len(files) / (time.perf_counter() - started)
                show_errors(
                    f"{crop:8}{reader:10}{rates[reader]:4.0f}", texts, found[reader], is_val
                )
            errors = cer(texts, found["samerun"]) / cer(texts, found["Tesseract"])
            speed = rates["samerun"] / rates["Tesseract"]
            click.echo(f"{crop:8}{errors:.2f} of its CER (at most 0.8), {speed:.1f}× as fast (3)")
            is_met &= errors <= 0.8 and speed >= 3
            if crop == "as cut":
                show_confidence(texts, found["samerun"])
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
