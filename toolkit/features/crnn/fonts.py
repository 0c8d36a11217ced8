"""Finds fonts, and knows which characters each really draws. Pillow draws a box for the rest."""

import importlib.util
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from fontTools.ttLib import TTFont
from PIL import ImageFont

from ...core.errors import InputError
from .alphabet import named

_ENDINGS = (".otf", ".ttc", ".ttf")
# By name, because matplotlib's other faces map ASCII to other glyphs.
_SHIPPED = [
    *(
        f"DejaVuSans{kind}{style}"
        for kind in ("", "Mono")
        for style in ("", "-Bold", "-Oblique", "-BoldOblique")
    ),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
]
# Faces that claim characters, and draw a placeholder or another sign for them.
_MISLEADING = ("lastresort", "cmex", "cmmi", "cmsy", "d050000l", "standardsymbols", "wingding")


def shipped_fonts() -> list[Path]:
    """Return sixteen faces that come with matplotlib and cover printable ASCII."""
    found = importlib.util.find_spec("matplotlib")
    assert found and found.origin
    folder = Path(found.origin).parent / "mpl-data" / "fonts" / "ttf"
    return [folder / f"{name}.ttf" for name in _SHIPPED]


def fonts_at(path: Path) -> list[Path]:
    """Return the font itself, or those anywhere in a folder."""
    if path.is_file():
        return [path]
    files = sorted(file for file in path.rglob("*") if file.suffix.lower() in _ENDINGS)
    files = [file for file in files if not file.name.lower().startswith((".", *_MISLEADING))]
    if not files:
        raise InputError(
            f"--fonts: {path} is no font, nor a folder with {', '.join(_ENDINGS)} files."
        )
    return files


@cache
def drawn_by(font: str) -> frozenset[str]:
    try:
        sized(font, 32)
        with Path(font).open("rb") as file:
            glyphs = TTFont(file, fontNumber=0, lazy=True).getBestCmap() or {}
    except Exception as error:  # fontTools raises many kinds
        raise InputError(f"{font} is no font that can be read ({error}).") from error
    return frozenset(chr(code) for code, glyph in glyphs.items() if glyph != ".notdef") | {" "}


@lru_cache(maxsize=1024)
def sized(font: str, size_px: int) -> ImageFont.FreeTypeFont:
    # The basic layout is the same with and without libraqm, and joins no letters.
    return ImageFont.truetype(font, size_px, layout_engine=ImageFont.Layout.BASIC)


def useful_fonts(fonts: Sequence[Path], alphabet: str, may_lack: bool = False) -> list[str]:
    """Return those that draw some of the alphabet. Together they must draw it all."""
    wanted = set(alphabet) - {" "}
    useful = [str(font) for font in fonts if drawn_by(str(font)) & wanted]
    if (missing := undrawn(useful, alphabet)) and not (may_lack and useful):
        leave = ", or leave them out with --skip-undrawn" if useful else ""
        raise InputError(f"No font draws {named(missing)}. Add one that does with --fonts{leave}.")
    return useful


def undrawn(fonts: Sequence[str], alphabet: str) -> set[str]:
    return set(alphabet).difference(" ", *map(drawn_by, fonts))
