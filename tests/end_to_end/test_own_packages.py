"""A user's project may have a `toolkit/` and a `recipes/` of its own."""

import re
import shutil

import pytest
from support import ROOT, TINY, finish, flags, spawned, start, tiny_options, with_store

FROM_PYTHON = """
import pickle
{first}
import samerun
result = samerun.compare("net.py:build", reference="oneflow", input_shape=(3, 8, 8), steps=1)
import recipes, toolkit
assert pickle.loads(pickle.dumps(result)) == result and type(result) is samerun.CompareResult
print(result.parity.verdict, toolkit.OWNER, recipes.OWNER)
"""


@pytest.fixture
def project(tmp_path):
    for package in ("toolkit", "recipes"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("OWNER = 'mine'")
    shutil.copy(TINY, tmp_path / "toolkit" / "core.py")
    (tmp_path / "net.py").write_text("import recipes\nfrom toolkit.core import clean as build")
    return tmp_path


@pytest.mark.parametrize("first", ["import recipes, toolkit", ""])
def test_the_api_leaves_both_names_to_the_user(project, first):
    done = finish(start(project, "python", "-c", FROM_PYTHON.format(first=first)))
    assert done.stdout == "match mine mine\n", done.stderr


def test_the_command_compares_a_model_that_imports_them(project):
    options = tiny_options(model="net.py:build", candidate_model="same", reference="oneflow")
    words = ["-m", "samerun", "compare", *flags(options), "--check"]
    done = finish(start(with_store(project), "python", *words, PYTHONPATH="."))
    assert done.returncode == 0, done.stderr
    assert spawned(project, "--version", PYTHONPATH=".").stdout.startswith("samerun, version")


def test_toolkit_never_imports_itself_by_name():
    """The API and the workers load it under other names."""
    absolute = re.compile(r"(?m)^\s*(from|import) toolkit\b")
    assert not [p for p in (ROOT / "toolkit").rglob("*.py") if absolute.search(p.read_text())]
