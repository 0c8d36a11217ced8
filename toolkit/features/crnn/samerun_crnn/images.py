"""From an image file's bytes to grey pages."""

import io
import math
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

MAX_PIXELS = 50_000_000  # of a page
MAX_PAGES = 1000

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")  # not EPS, which runs Ghostscript
_SAMPLED = 4096  # pixels that decide how colours become grey, and one more for 100 of a page
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Greying = Callable[[Image.Image], Image.Image]


class BadImage(ValueError):
    """The bytes are no image that can be read. The message says why."""


def on_white(image: Image.Image) -> Image.Image:
    """Return the brightness, with white behind whatever is transparent."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        return Image.fromarray((values * 255 / (values.max() or 1)).clip(0).astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("L")


def by_contrast(image: Image.Image) -> Image.Image:
    """Return a grey that keeps the text, even if only its hue or its opacity sets it apart."""
    if image.has_transparency_data and image.mode[0] not in "IF":
        image = image.convert("RGBA")
        sample = _sample(image)
        seen = sample[sample[:, 3] > sample[:, 3].max() / 2, :3]
        if len(seen) and sample[:, 3].min() < 255:
            usual = np.median(seen, axis=0)
            if np.ptp(sample[:, 3]) > 64 and np.abs(seen - usual).max() < 32:
                return ImageOps.invert(image.getchannel("A"))
            # Glyphs cover less than half of their image, and paper more.
            is_paper = len(seen) > len(sample) / 2
            behind = usual if is_paper else np.full(3, 255 * (usual @ _LUMA < 128))
            paper = Image.new("RGBA", image.size, tuple(map(int, behind)))
            image = Image.alpha_composite(paper, image).convert("RGB")
    if Image.getmodebase(image.mode) == "L":
        return on_white(image)
    colours = _sample(image := image.convert("RGB"))
    if (colours[:, :2] == colours[:, 1:]).all():
        return image.convert("L")
    variances, axes = np.linalg.eigh(np.cov(colours.T, bias=True))
    if (colours @ _LUMA).var() >= variances[-1] / 16:
        return image.convert("L")
    weights = axes[:, -1] / np.abs(axes[:, -1]).sum()
    return image.convert("L", (*weights.tolist(), -255 * float(weights.clip(max=0).sum())))


def pages(data: bytes, grey: Greying) -> Iterator[Image.Image]:
    """Yield each page of a TIFF, or the one image of another file, upright."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as opened:
            frames = ImageSequence.Iterator(opened) if opened.format == "TIFF" else [opened]
            for number, frame in enumerate(frames):
                if number == MAX_PAGES:
                    raise BadImage(f"it has over {MAX_PAGES:,} pages")
                if frame.width * frame.height > MAX_PIXELS:
                    raise BadImage(f"it has over {MAX_PIXELS:,} pixels")
                yield grey(ImageOps.exif_transpose(frame))
    except BadImage:
        raise
    except UnidentifiedImageError:
        raise BadImage(f"it is not an image in {', '.join(_FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise BadImage(f"it is damaged or too large ({error})") from error


def _sample(image: Image.Image) -> np.ndarray:
    share = min(1, (_SAMPLED / (image.width * image.height) + 0.01) ** 0.5)
    size = math.ceil(image.width * share), math.ceil(image.height * share)
    pixels = np.asarray(image.resize(size, Image.Resampling.NEAREST), np.float32)
    return pixels.reshape(-1, len(image.mode))
