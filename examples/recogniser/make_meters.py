"""Draw meter readings such as 0417.5, which stand in for your own labelled images."""

import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

# The segments of a seven-segment display, as lines, and which of them each digit lights.
SEGMENTS = {
    "a": (2, 0, 12, 0),
    "b": (14, 2, 14, 11),
    "c": (14, 15, 14, 24),
    "d": (2, 26, 12, 26),
    "e": (0, 15, 0, 24),
    "f": (0, 2, 0, 11),
    "g": (2, 13, 12, 13),
}
DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def draw(text: str, rng: random.Random) -> Image.Image:
    image = Image.new("L", (24 * len(text) + 16, 48), rng.randint(170, 230))
    pen, ink, stroke = ImageDraw.Draw(image), rng.randint(10, 70), rng.randint(3, 4)
    x, y = rng.randint(8, 14), rng.randint(8, 12)
    for character in text:
        if character == ".":
            pen.rectangle((x - 2, y + 24, x + 1, y + 27), ink)
            x += 10
            continue
        for x0, y0, x1, y1 in (SEGMENTS[name] for name in DIGITS[int(character)]):
            pen.line((x + x0, y + y0, x + x1, y + y1), ink, stroke)
        x += 24
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.2)))


def write(folder: Path, count: int, rng: random.Random) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "labels.txt").open("w") as labels:
        for index in range(count):
            text = f"{rng.uniform(0, 9999):06.{rng.randint(1, 2)}f}"
            draw(text, rng).save(folder / f"{index}.png")
            labels.write(f"{index}.png\t{text}\n")


if __name__ == "__main__":
    write(Path("meters/train"), 1000, random.Random(0))
    write(Path("meters/test"), 200, random.Random(1))
