"""The built-in model, on crops and pages that Pillow draws here."""

import io
import random
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from rapidfuzz.distance import Levenshtein
from support import outside_data

from toolkit.features.crnn import registration
from toolkit.features.crnn.fonts import shipped_fonts, sized
from toolkit.features.crnn.labels import read_labels
from toolkit.features.crnn.samerun_crnn.documents import read_document
from toolkit.features.crnn.samerun_crnn.lines import Design
from toolkit.features.crnn.samerun_crnn.reader import load_model, read_lines

BUILTIN = Path(registration.__file__).with_name("builtin.safetensors")
SANS, SERIF = (str(shipped_fonts()[index]) for index in (0, 12))
PROSE = [
    "A quiet heading",
    "The jury, having weighed every page (twice), found",
    'that "nothing" had gone awry; by 9:45 they went',
    "home.",
    "17",
]


def line(text="Route66", font=SANS, size=28):
    image = Image.new("L", (int(sized(font, size).getlength(text)) + 16, size + 14), 255)
    ImageDraw.Draw(image).text((8, 4), text, 0, sized(font, size))
    return image


def page(texts, pitch=40, font=SERIF, left=40, onto=None):
    sheet = onto or Image.new("L", (900, 80 + pitch * len(texts)), 255)
    for row, text in enumerate(texts):
        ImageDraw.Draw(sheet).text((left, 40 + pitch * row), text, 0, sized(font, 30))
    return sheet


def turned(image, degrees, fill=255):
    return image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=fill)


def see_through(image, colour):
    coloured = Image.new("RGBA", image.size, colour)
    coloured.putalpha(ImageOps.invert(image))
    return coloured


def shaded(image):
    return Image.fromarray((np.asarray(image) * np.linspace(0.45, 1, image.width)).astype("u1"))


def underlined(image):
    ImageDraw.Draw(image).line([(6, 34), (image.width - 6, 34)], 0, 2)
    return image


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def read():
    design, network, decoder = load_model(BUILTIN)
    return partial(read_document, design, partial(read_lines, design, network, decoder=decoder))


CROPS = {
    "plain": lambda image: image,
    "margin": lambda image: ImageOps.expand(image, 40, 255),
    "uneven margin": lambda image: ImageOps.expand(image, (200, 3, 0, 70), 255),
    "tight": lambda image: image.crop(ImageOps.invert(image).getbbox()),
    "frame": lambda image: ImageOps.expand(image, 2, 0),
    "wide frame": lambda image: ImageOps.expand(ImageOps.expand(image, (90, 9), 255), 3, 0),
    "tilted frame": lambda image: turned(ImageOps.expand(image, 2, 0), 2),
    "dark ground": lambda image: ImageOps.expand(image, 60, 30),
    "tilted": lambda image: turned(image, -3),
    "tilted on black": lambda image: turned(image, 1, 0),
    "inverted": ImageOps.invert,
    "faint": lambda image: ImageOps.colorize(image, (200,) * 3, (240,) * 3),
    "red on green": lambda image: ImageOps.colorize(image, (255, 0, 0), (0, 130, 0)),
    "yellow on white": lambda image: ImageOps.colorize(image, "yellow", "white"),
    "white on nothing": lambda image: see_through(image, "white"),
    "black on nothing": lambda image: see_through(image, "black"),
    "shaded": shaded,
    "underlined": underlined,
    "large": lambda image: image.resize((image.width * 6, image.height * 6)),
}


@pytest.mark.parametrize("text", ["Route66", "Total due: $1,250.00 (net 30 days)."])
@pytest.mark.parametrize("crop", CROPS)
def test_any_crop_of_a_line_reads_alike(read, crop, text):
    document = read(saved(CROPS[crop](line(text))))
    assert (document.text, document.notes) == (text, [])


def test_the_model_fits_the_package_and_reads_accents(read):
    text = "Größe für 20 € à Besançon, señor"
    assert BUILTIN.stat().st_size <= 5e6 and read(saved(line(text, SERIF, 36))).text == text


@pytest.mark.parametrize(("pitch", "degrees"), [(50, 0), (31, 0), (36, 2.5), (36, -4)])
def test_a_page_gives_its_lines_in_order(read, pitch, degrees):
    document = read(saved(turned(page(PROSE, pitch), degrees)))
    assert len(document.lines) == len(PROSE) and not document.notes
    assert Levenshtein.distance(document.text, "\n".join(PROSE)) <= 1, document.text


def test_each_box_is_that_of_its_lines_ink(read):
    sheet = ImageOps.expand(page(PROSE), 4, 0)
    for row, found in enumerate(read(saved(sheet)).lines):
        alone = ImageOps.expand(page([""] * row + [PROSE[row]]), 4, 255)
        assert found.box == pytest.approx(ImageOps.invert(alone).getbbox(), abs=2)
        assert len(found.characters) == len(found.text)
    assert row == len(PROSE) - 1


def test_a_line_that_runs_upwards_is_turned_and_a_column_of_numbers_is_not(read):
    assert read(saved(turned(line(PROSE[1], SERIF), 90))).text == PROSE[1]
    numbers = [str(37 * n) for n in range(3, 23)]
    assert read(saved(page(numbers, 32).crop((20, 0, 120, 720)))).text.split() == numbers


def test_every_page_of_a_tiff_is_read(read):
    data = saved(line(), "TIFF", save_all=True, append_images=[line("Second page")])
    assert [(one.page, one.text) for one in read(data).lines] == [
        (1, "Route66"),
        (2, "Second page"),
    ]


def test_columns_and_a_turned_page_get_a_note(read):
    column = ["words in a narrow column", "and some that follow them"] * 4
    assert "columns" in read(saved(page(column, left=480, onto=page(column)))).notes[0]
    assert not read(saved(page(column))).notes
    assert read(saved(page(PROSE).rotate(180))).notes


@pytest.mark.parametrize("seed", range(4))
def test_paper_and_noise_give_no_confident_text(read, seed):
    rng, shape = np.random.default_rng(seed), [(40, 200), (32, 900), (300, 400), (1, 1)][seed]
    fields = (
        np.full(shape, 80 * seed),
        rng.normal(200, 10, shape),
        rng.uniform(0, 255, shape),
        255 * (rng.random(shape) > 0.5),
        255 * (rng.random(shape) > 0.02),
    )
    for field in fields:
        document = read(saved(Image.fromarray(field.clip(0, 255).astype("u1"))))
        assert all(found.confidence < 0.5 for found in document.lines), document.text
        assert document.confidence < 0.5


def test_codes_are_not_bent_into_words(read):
    rng = random.Random(0)
    codes = ["B00K", "H3LL0", "c4t", "W0RD5", *(f"{rng.getrandbits(32):08x}" for _ in range(6))]
    assert [read(saved(line(f"key {code}", SERIF, 36))).text[4:] for code in codes] == codes


def test_real_scans_are_read(read, tmp_path):
    with tarfile.open(outside_data("ocr") / "uw3.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    entries = list(read_labels(tmp_path / "val"))
    edits = sum(Levenshtein.distance(read(entry.read()).text, entry.text) for entry in entries)
    assert (len(entries), edits <= 27) == (100, True), edits  # Tesseract's


def test_a_model_that_frames_the_whole_image_says_when_it_gets_a_page():
    design = Design("compact", "horizontal", "ab")
    _, network, _ = load_model(BUILTIN)
    reader = partial(read_lines, Design("document", "horizontal", "a" * 200), network)
    document = read_document(design, reader, saved(page(PROSE)))
    assert len(document.lines) == 1 and "several lines" in document.notes[0]
