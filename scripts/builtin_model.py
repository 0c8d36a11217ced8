"""Trains the built-in model again: `make builtin-model`. docs/builtin-model.md describes it.

It writes the corpus into build/builtin, trains with configs/builtin.yaml, and puts the weights
into the package. Further arguments go to `samerun train-crnn`.
"""

import ast
import importlib.util
import json
import os
import random
import re
import shutil
import string
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from toolkit.features.crnn.alphabet import NAMED, normalised

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build" / "builtin"
WORDS = Path("/usr/share/dict/american-english")
DJANGO = Path("/usr/lib/python3/dist-packages/django")
LANGUAGES = ["ca", "da", "de", "es", "fi", "fr", "it", "nb", "nl", "pt", "sv"]
_SERIF, _OTF, _TTF = "texmf/fonts/opentype/public", "fonts/opentype", "fonts/truetype"
# Patterns under /usr/share, and how often each of their faces is drawn.
FONTS = {
    f"{_SERIF}/tex-gyre/texgyretermes-regular.otf": 16,
    f"{_TTF}/liberation2/LiberationSerif-Regular.ttf": 14,
    f"{_OTF}/stix*/STIX-Regular.otf": 6,
    f"{_SERIF}/lm/lmroman1[02]-regular.otf": 6,
    f"{_SERIF}/lm/lmroman[89]-regular.otf": 2,
    f"{_SERIF}/tex-gyre/texgyre[ps]*a-regular.otf": 6,
    f"{_SERIF}/tex-gyre/texgyreheros-regular.otf": 6,
    f"{_SERIF}/tex-gyre/texgyrecursor-regular.otf": 2,
    f"{_SERIF}/tex-gyre/texgyretermes-[bi]*[dc].otf": 3,
    f"{_SERIF}/tex-gyre/texgyre[abhps]*.otf": 1,
    f"{_SERIF}/tex-gyre/texgyrecursor-*.otf": 1,
    f"{_SERIF}/lm/lmroman10-[bi]*.otf": 2,
    f"{_SERIF}/lm/lm[ms][oa]n[os]10-regular.otf": 2,
    f"{_TTF}/liberation2/LiberationSans-Regular.ttf": 5,
    f"{_TTF}/liberation2/*.ttf": 1,
    f"{_TTF}/charis/*.ttf": 1,
    f"{_TTF}/fonts-oldstandard/*.ttf": 1,
    f"{_OTF}/ebgaramond/*-[RI]*.otf": 1,
    f"{_TTF}/crosextra/*.ttf": 1,
    f"{_TTF}/crosextra/*-Regular.ttf": 2,
    f"{_OTF}/linux-libertine/Lin*_R.otf": 3,
    f"{_OTF}/linux-libertine/Lin*_R[BI].otf": 1,
    f"{_TTF}/paratype/PT[FMNS]5[57]F.ttf": 1,
    f"{_TTF}/open-sans/OpenSans-[BIRS]*[cdr].ttf": 1,
    f"{_TTF}/roboto/unhinted/**/Roboto*-[RM]*[rm].ttf": 1,
    f"{_OTF}/roboto/slab/RobotoSlab-[BR]*.otf": 1,
    f"{_TTF}/lato/Lato-[RI]*.ttf": 1,
    f"{_OTF}/courier-prime/Courier Prime.otf": 2,
    f"{_TTF}/inconsolata/*.otf": 1,
    f"{_TTF}/gentium-basic/Gen*Bas[RI].ttf": 1,
    f"{_TTF}/vollkorn/Vollkorn-[RI]*.ttf": 1,
    f"{_TTF}/cardo/*.ttf": 1,
    f"{_TTF}/gnutypewriter/*.ttf": 1,
    "fonts/fonts-go/Go-[MR][oe][ng]*[or].ttf": 1,
    f"{_TTF}/dejavu/DejaVuSans.ttf": 3,
    f"{_TTF}/dejavu/DejaVuSans-Bold.ttf": 1,
    f"{_TTF}/dejavu/DejaVuSansMono.ttf": 2,
    f"{_TTF}/dejavu/DejaVuSerif.ttf": 2,
    f"{_TTF}/jetbrains-mono/*-Regular.ttf": 1,
    f"{_OTF}/cabin/Cabin-Regular.otf": 1,
    f"{_TTF}/fonts-yrsa-rasa/Yrsa-[RIB]*[rd].ttf": 1,
}
# In these, 9 is a digit, N a number, A and a are letters, W is a word, and Z a name.
FORMS = """\
$N.99|$N,999.99|€N,99|£N.99|N,99 €|¥N,999|N%|9.9%|(N%)|99/99/9999|9999-99-99|99.99.99|9:99 pm
(999) 999-9999|+99 999 999999|#99999|AA-9999|A99A9A|AAA 999|9AA999AA|AAA-999-AA|Z99|a9aa99a9
Z: N|Z W: $N.99|Z W:|W@W.com|W.W@W.org|www.W.com/W|https://W.net/W?a=N|W_W.aaa|N Z St.,|Z, AA 99999
§ N|© 1999 Z|N°|N ± 9.9|N × N|N mm|9.99 kg|N µm|• Z W|9. Z W|9.9 Z|(a) W|(N)|[N]|[9,99]|[9-9]|-N.9|N
A. Z,|A. A. Z and A. Z,|Z, A. A.,|A.A. Z,|Z et al., 1999|(Z, 1999; Z, 1999)|Z (1999)|[Z 1999]|1999.
"Z W of W W,"|"W"|'W'|Z. Z.|Vol. N,|vol. N,|No. 9,|pp. N-N,|N(9):N-N,|Fig. N.|(Figure 9a)|Table N
IEEE|Proc.|J. Z|II.|III.|IV.|Z & Z|W/W|W-W|W's|e.g.,|i.e.,|W;|W?|W!|Z®|a = N|a < 9.9|A9|W - W|. . .
I W|AAA|AAAA|(AAA)|AA|Z Z|Z|W*|{W}|a + a|W W W|0.999|N,|ISBN 9-999-99999-9|9.9.9|W...|Z-Z"""


def docstrings() -> Iterator[str]:
    """Scientific prose with its references, from the installed SciPy and scikit-learn."""
    for package in ("scipy", "sklearn"):
        found = importlib.util.find_spec(package)
        assert found and found.origin
        for file in sorted(Path(found.origin).parent.rglob("*.py")):
            nodes = () if "tests" in file.parts else ast.walk(ast.parse(file.read_bytes()))
            for node in nodes:
                if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)):
                    for line in (ast.get_docstring(node) or "").splitlines():
                        line = re.sub(r":\w+:|[`*]|^\s*\.\. |(?<=\])_", "", line)
                        if len(line.split()) > 4 and not re.search(r"[>\\_={|]| : ", line):
                            yield line


def glosses() -> Iterator[str]:
    for file in sorted(Path("/usr/share/wordnet").glob("data.*")):
        for number, row in enumerate(file.read_text().splitlines()):
            for part in row.partition(" | ")[2].strip().split("; "):
                text = part if number % 12 == 0 else part.strip('"')
                yield f"{text[:1].upper()}{text[1:]}." if number % 3 else f"{text},"


def translations() -> Iterator[str]:
    for language in LANGUAGES:
        for file in sorted(DJANGO.glob(f"**/locale/{language}/**/django.po")):
            for quoted in re.findall(r'(?m)^msgstr\S* ((?:".*"\n)+)', file.read_text())[1:]:
                if not re.search(r"[%<{\\]", text := "".join(re.findall(r'"(.*)"', quoted))):
                    yield text


def forms() -> Iterator[str]:
    """What invoices, addresses and bibliographies are made of."""
    rng, words = random.Random(0), [w for w in WORDS.read_text().split() if "'" not in w]
    names, plain = [w for w in words if w.istitle()], [w for w in words if len(w) < 9]
    fillers: dict[str, Callable[[], str]] = {
        "9": lambda: rng.choice(string.digits),
        "N": lambda: str(rng.randrange(10 ** rng.randint(1, 3))),
        "A": lambda: rng.choice(string.ascii_uppercase),
        "a": lambda: rng.choice(string.ascii_lowercase),
        "W": lambda: rng.choice(plain).lower(),
        "Z": lambda: rng.choice(names) if rng.random() < 0.6 else rng.choice(words).capitalize(),
    }
    literal = r"19(?=99)|Table|and|et al|ISBN|No\."
    patterns = re.split(r"[|\n]", FORMS)
    for _ in range(40_000):
        text = " ".join(rng.choices(patterns, k=6))
        yield re.sub(rf"{literal}|[9NAaWZ]", lambda m: fillers.get(m[0], m[0].strip)(), text)


def write_corpus() -> None:
    plain, known = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--"), NAMED["latin"]
    for source in (docstrings, glosses, translations, forms):
        lines = dict.fromkeys(normalised(line).translate(plain) for line in source())
        if not (kept := [line for line in lines if len(line) > 2 and not line.strip(known)]):
            sys.exit(
                f"There are no {source.__name__}. Install the packages in configs/builtin.yaml."
            )
        (FOLDER / f"{source.__name__}.txt").write_text("\n".join(kept))


def link_fonts() -> None:
    """A font is drawn as often as it is in the folder."""
    shutil.rmtree(folder := FOLDER / "fonts", ignore_errors=True)
    folder.mkdir(parents=True)
    for number, (pattern, times) in enumerate(FONTS.items()):
        if not (files := list(Path("/usr/share").glob(pattern))):
            sys.exit(f"No font is at {pattern}. Install the packages in configs/builtin.yaml.")
        for file, copy in ((file, copy) for file in files for copy in range(times)):
            (folder / f"{number:02}-{copy:02}-{file.name}").symlink_to(file)


def main(*more: str) -> None:
    link_fonts()
    write_corpus()
    config = f"--config={ROOT / 'configs' / 'builtin.yaml'}"
    command = [sys.executable, "-m", "samerun", "train-crnn", config, "--json", *more]
    variables = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{FOLDER / 'mlflow.db'}"}
    done = subprocess.run(command, cwd=FOLDER, env=variables, stdout=subprocess.PIPE, check=True)
    model = json.loads(done.stdout)["model_uri"].removeprefix("models:/")
    (weights,) = FOLDER.glob(f"mlruns/*/models/{model}/**/weights.safetensors")
    shutil.copy(weights, ROOT / "toolkit" / "features" / "crnn" / "builtin.safetensors")


if __name__ == "__main__":
    main(*sys.argv[1:])
