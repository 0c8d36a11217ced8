"""Draws a text as a grey image, and wears it as printing and scanning do."""

import random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from .fonts import sized

_SIZES_PX = {"print": (26, 28, 30, 32), "scan": (32, 38, 44)}


def draw_line(text: str, font: str, direction: str, wear: str, rng: random.Random) -> Image.Image:
    """`wear` is none, print (blur, noise, any contrast) or scan (black and white, cut close)."""
    size = rng.choice(_SIZES_PX.get(wear, _SIZES_PX["print"]))
    lay_out = _across if direction == "horizontal" else _down
    ink = lay_out(text, font, size, rng)  # 255 on 0
    if wear == "none":
        return ImageOps.invert(ink)
    ink = _warped(ink, direction, rng)
    return _scanned(ink, size, rng) if wear == "scan" else _printed(ink, rng)


def jittered(image: Image.Image, direction: str, rng: random.Random) -> Image.Image:
    """Vary a real line a little: its margins, its stretch and the weight of its strokes."""
    thick = image.height if direction == "horizontal" else image.width
    paper = int(np.median(np.asarray(image)))
    margins = tuple(round(rng.uniform(-0.03, 0.1) * thick) for _ in range(4))
    if min(image.size) >= 16:
        image = ImageOps.expand(image, margins, paper)
    image = _warped(image, direction, rng, paper)
    if rng.random() < 0.6:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, thick / 40)))
        gamma = 2 ** rng.uniform(-1.3, 1.3)
        image = image.point((255 * (np.arange(256) / 255) ** gamma).astype(int).tolist())
    return image


def _across(text: str, font: str, size: int, rng: random.Random) -> Image.Image:
    face, words = sized(font, size), text.split(" ")
    gap = size * rng.uniform(0.28, 0.7)  # as in justified text
    starts = np.cumsum([size * rng.uniform(0.15, 0.4), *(face.getlength(w) + gap for w in words)])
    above, below = size * rng.uniform(0.92, 1.02), size * rng.uniform(0.27, 0.35)
    width = starts[-1] - gap + size * rng.uniform(0.2, 0.4)
    image = Image.new("L", (round(width), round(above + below)))
    pen = ImageDraw.Draw(image)
    for word, start in zip(words, starts, strict=False):
        pen.text((float(start), above), word, 255, face, anchor="ls")
    return image


def _down(text: str, font: str, size: int, rng: random.Random) -> Image.Image:
    """Upright glyphs in cells of equal height."""
    cell, top = size * rng.uniform(1.05, 1.25), size * rng.uniform(0.05, 0.3)
    width = round(size * rng.uniform(1.15, 1.35))
    image = Image.new("L", (width, round(2 * top + cell * len(text))))
    pen, face = ImageDraw.Draw(image), sized(font, size)
    for index, character in enumerate(text):
        pen.text((width / 2, top + index * cell + 0.85 * size), character, 255, face, anchor="ms")
    return image


def _warped(image: Image.Image, direction: str, rng: random.Random, paper: int = 0) -> Image.Image:
    """Stretch the line along the text, slant it, and let it drift by a pixel or two."""
    is_across = direction == "horizontal"
    image = image if is_across else image.transpose(Image.Transpose.TRANSPOSE)
    (length, thick), stretch = image.size, rng.uniform(0.85, 1.15)
    slant, drift = rng.gauss(0, 0.03), rng.uniform(-0.05, 0.05) * thick
    length = max(1, round(length * stretch))
    matrix = (1 / stretch, slant, -slant * thick / 2, drift / length, 1, -drift / 2)
    smooth = Image.Resampling.BILINEAR
    image = image.transform(
        (length, thick), Image.Transform.AFFINE, matrix, smooth, fillcolor=paper
    )
    return image if is_across else image.transpose(Image.Transpose.TRANSPOSE)


def _noise(image: Image.Image, rng: random.Random) -> np.ndarray:
    generator = np.random.default_rng(rng.getrandbits(64))
    return generator.standard_normal(image.size[::-1], np.float32)


def _printed(ink: Image.Image, rng: random.Random) -> Image.Image:
    cover = np.asarray(ink.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.1))), np.float32) / 255
    paper, pigment = rng.uniform(170, 255), rng.uniform(0, 80)
    grey = paper + (pigment - paper) * cover + rng.uniform(0, 12) * _noise(ink, rng)
    image = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    return ImageOps.invert(image) if rng.random() < 0.25 else image


def _scanned(ink: Image.Image, size: int, rng: random.Random) -> Image.Image:
    """A threshold on blurred, noisy ink breaks thin strokes or runs letters together."""
    box = ink.getbbox() or (0, 0, *ink.size)
    margins = [sign * round(size * rng.uniform(0.02, 0.14)) for sign in (-1, -1, 1, 1)]
    left, top, right, bottom = (edge + margin for edge, margin in zip(box, margins, strict=True))
    if min(right - left, bottom - top) >= size / 2:  # a dash alone keeps its place in the line
        ink = ink.crop((left, top, right, bottom))
    blurred = ink.filter(ImageFilter.GaussianBlur(size * rng.uniform(0.008, 0.028)))
    cover = np.asarray(blurred, np.float32) + rng.uniform(0, 22) * _noise(ink, rng)
    is_paper = cover < rng.uniform(0.22, 0.56) * max(np.asarray(blurred).max(), 128)
    return Image.fromarray(is_paper.astype(np.uint8) * 255)
