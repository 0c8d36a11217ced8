"""The images that the data loaders read: some of a user's folder, or generated JPEGs."""

import random
from pathlib import Path

import numpy as np
from PIL import Image

from ...core.errors import InputError

EPOCH_IMAGES = 256  # two batches for each of eight workers
MAX_PIXELS = 50_000_000

_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_GENERATED_PX = (500, 375)  # ImageNet's commonest size


def pick_images(folder: Path, seed: int) -> list[Path]:
    """Return an epoch of readable files from anywhere under the folder. Few are repeated."""
    if not folder.is_dir():
        raise InputError(f"--images takes a folder, and {folder} is none.")
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
    if not found:
        raise InputError(f"{folder} holds no image. These are read: {', '.join(_SUFFIXES)}.")
    chosen = random.Random(seed).sample(found, min(len(found), EPOCH_IMAGES))
    for path in chosen:
        try:
            with Image.open(path) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise InputError(f"{path} has over {MAX_PIXELS:,} pixels, the limit.")
                image.load()
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read the image {path} ({error}). Move it away.") from error
    return [chosen[index % len(chosen)] for index in range(EPOCH_IMAGES)]


def generate_images(folder: Path, seed: int) -> list[Path]:
    """Write smooth colours with grain, which compress about as photographs do."""
    rng, (width, height) = np.random.default_rng(seed), _GENERATED_PX
    grain = rng.normal(0, 12, (height, width, 1))
    files = [folder / f"{index}.jpg" for index in range(EPOCH_IMAGES)]
    for file in files:
        coarse = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8))
        smooth = np.asarray(coarse.resize(_GENERATED_PX, Image.Resampling.BICUBIC))
        Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(file, quality=90)
    return files
