"""What a snapshot takes and leaves out, how it is unpacked, and how two results are judged."""

import hashlib
import subprocess
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, git

from toolkit.core.errors import SamerunError
from toolkit.core.job import Repeats
from toolkit.provenance import snapshot
from toolkit.provenance.capture import capture
from toolkit.provenance.secrets import masked
from toolkit.runs.rerun.staging import rebuilt_python
from toolkit.runs.rerun.values import value_differences, verdict_of

KEY = "-----BEGIN " + "RSA PRIVATE KEY-----"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def taken(folder, *names):
    provenance, found = capture({}, {name: folder / name for name in names}, folder, Repeats())
    files = {name: text for name, text in found.files.items() if name.startswith("project")}
    left = {name: group.reason for group in found.left_out for name in group.files}
    return provenance, files, {n: why for n, why in left.items() if n.startswith("project")}


def test_a_repository_is_taken_as_it_stands_less_data_secrets_and_what_git_ignores(tmp_path):
    write(tmp_path, {"models/net.py": "old", "gone.py": "", ".gitignore": "local.py"})
    git(tmp_path, "init", "add .", "commit -m first")
    (tmp_path / "gone.py").unlink()
    (tmp_path / "link.py").symlink_to("local.py")
    write(
        tmp_path,
        {
            "models/net.py": "URL = 'https://me:hunter2@example.org/w'",
            "lib/new.py": "untracked",
            "local.py": "",
            ".env": "",
            "conf/secrets.yaml": "",
            "conf/deploy.json": KEY,
            "labels.json": " " * 70_000,
            "batch.npy": "abc",
            "last.json": '{\n "schema_version": 1,\n "recipe": "compare"}',
            "this.json": "",
        },
    )
    provenance, files, left = taken(tmp_path, "models/net.py", "batch.npy")
    assert files == {
        "project/models/net.py": b"URL = 'https://REDACTED@example.org/w'",
        "project/lib/new.py": b"untracked",
    }
    assert {name.removeprefix("project/"): why for name, why in left.items()} == {
        "local.py": "ignored by git",
        ".env": "likely a secret",
        "conf/secrets.yaml": "likely a secret",
        "conf/deploy.json": "likely a secret",
        "labels.json": "too large a file",
        "batch.npy": "not source",
        "last.json": "not source",
        "this.json": "not source",
        ".gitignore": "not source",
        "gone.py": "a link, or deleted",
        "link.py": "a link, or deleted",
    }
    assert provenance.files["batch.npy"].sha256 == hashlib.sha256(b"abc").hexdigest()
    assert provenance.source.git["project"].dirty
    assert provenance.source.masked == ["project/models/net.py"]


@pytest.mark.parametrize(
    ("text", "is_followed"),
    [
        ("\ufeffimport os, parts.a as a\r\n", True),
        ("from parts import (\n    b,  # first\n    a as c,\n)", True),
        ("from parts import b, \\\n    a", True),
        ("try: import parts.a\nexcept ImportError: pass", True),
        ("def build():\n\tx = 1; from .parts.a import *", True),
        ("# import parts.a", False),
        ("print('we import parts.a')", False),
    ],
)
def test_imports_are_followed_however_they_are_written(tmp_path, text, is_followed):
    write(tmp_path, {"net.py": text, "parts/a.py": ""})
    assert ("project/parts/a.py" in taken(tmp_path, "net.py")[1]) == is_followed


def test_outside_git_the_snapshot_goes_only_as_deep_as_the_imports(tmp_path):
    files = {
        "net.py": "from parts.deep import block",
        "parts/deep.py": "from .. import x, y\nfrom .more import z",
    }
    write(tmp_path, {**files, "parts/more/z.py": "", "sizes.yaml": "", "other/private.py": ""})
    expected = ["net.py", "parts/deep.py", "parts/more/z.py", "sizes.yaml"]
    assert sorted(taken(tmp_path, "net.py")[1]) == [f"project/{name}" for name in expected]


def test_what_the_model_imports_comes_first_when_the_limit_is_reached(tmp_path):
    write(tmp_path, {f"a{index}.py": "#" * 1_000_000 for index in range(5)})
    write(tmp_path, {"net.py": "import z", "z.py": "#" * 1_000_000})
    _, files, left = taken(tmp_path, "net.py")
    assert "project/z.py" in files and sum(map(len, files.values())) < snapshot.MAX_BYTES
    assert set(left.values()) == {"over the snapshot's limit"}


def test_sameruns_own_source_is_whole_and_unmasked(tmp_path):
    _, found = capture({}, {}, tmp_path, Repeats())
    listed = subprocess.check_output(["git", "ls-files", "recipes", "toolkit"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).exists(), listed.split()):
        assert found.files[f"samerun/{name}"] == (ROOT / name).read_bytes()


@given(
    st.text("abcXYZ019", min_size=36, max_size=40),
    st.sampled_from(
        [
            "https://{}@example.org/a.git",
            "postgresql://me:{}@db/x",
            "https://example.org/w.pt?a=1&access_token={}",
            "x = 'ghp_{}'",
            'os.environ["HF_TOKEN"] = "{}"',
            "db_password: {}\r\n",
            '{{"api_key": "{}"}}',
        ]
    ),
)
def test_a_secret_is_masked(secret, form):
    assert secret not in masked(form.format(secret))


@pytest.mark.parametrize(
    "code",
    ["pad_token = '<|endoftext|>'", "y = a @ b  # https://example.org", "api_key = read_key()"],
)
def test_ordinary_code_is_not(code):
    assert masked(code, is_code=True) == code


@pytest.mark.parametrize("name", ["../out.py", "a/../../out.py", "/out.py"])
def test_a_stored_name_cannot_lead_out_of_the_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "source.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "")
    with pytest.raises(SamerunError, match="outside its folder"):
        snapshot.read_zip(tmp_path / "source.zip")


def test_recorded_packages_are_installed_and_a_url_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE_DIR", str(tmp_path))
    recorded = {"python": "3.11.0", "packages": {"six": "1.16.0", "samerun": "0.1.0"}}
    probe = [rebuilt_python(recorded, "test"), "-c", "import six; print(six.__version__)"]
    assert subprocess.check_output(probe, text=True) == "1.16.0\n"
    with pytest.raises(SamerunError, match="is no version"):
        rebuilt_python({**recorded, "packages": {"six": "1\n--index-url x"}}, "test")


REPEATS = Repeats(context=("note",), rounding=("steps.*.error",), times=("speed",))


def result(losses=(1.0, 2.0, 3.0), error=0.0, interval=(1.0, 1.2), **others):
    steps = [{"step": index, "loss": loss, "error": error} for index, loss in enumerate(losses)]
    return {
        "flops": 8,
        "steps": steps,
        "speed": {"ms": interval[0], "interval": list(interval)},
        **others,
    }


@pytest.mark.parametrize(
    ("other", "verdict", "first"),
    [
        (result(note="x", run_id="y", added_later=1), "identical", None),
        (result(interval=(1.1, 1.5)), "identical", None),
        (result(interval=(2.0, 3.0)), "identical", ("time", "speed.interval", None)),
        (result(interval=(0.5, 0.9)), "identical", ("time", "speed.interval", None)),
        (result(error=5.0), "close", ("rounding", "steps[0].error", 0)),
        (result((1.0, 2.0 + 1e-9, 3.0)), "close", ("rounding", "steps[1].loss", 1)),
        (result((1 + 1e-9, 2.001, 4.0), flops=9), "diverged", ("value", "steps[1].loss", 1)),
        (result((1.0, 2.0, None)), "diverged", ("value", "steps[2].loss", 2)),  # a NaN
        (result((1.0, 2.0)), "diverged", ("value", "steps", None)),
        (result(flops=9), "diverged", ("value", "flops", None)),
    ],
)
def test_results_are_judged_by_their_declaration(other, verdict, first):
    found = value_differences(result(note="w", run_id="z"), other, REPEATS)
    assert verdict_of(found) == verdict
    assert next(((d.kind, d.name, d.step) for d in found), None) == first


@given(*[st.lists(st.sampled_from([1.0, 1.0 + 1e-9, 2.0, None]), max_size=3)] * 2)
def test_the_verdict_is_the_same_both_ways_and_identical_only_for_equal_values(ours, theirs):
    there, back = (
        verdict_of(value_differences(result(a), result(b), REPEATS))
        for a, b in ((ours, theirs), (theirs, ours))
    )
    assert there == back and (there == "identical") == (ours == theirs)
