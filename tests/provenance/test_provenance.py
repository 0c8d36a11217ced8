"""How a snapshot is unpacked, how packages are rebuilt, and how two results are judged."""

import subprocess
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from toolkit.core.errors import SamerunError
from toolkit.core.job import Repeats
from toolkit.provenance import snapshot
from toolkit.provenance.sources import own_tree
from toolkit.runs.rerun.staging import rebuilt_python
from toolkit.runs.rerun.values import value_differences, verdict_of


def test_sameruns_own_source_is_whole():
    found = snapshot.take_snapshot({"samerun": own_tree()})
    listed = subprocess.check_output(["git", "ls-files", "recipes", "toolkit"], cwd=ROOT, text=True)
    weights = "toolkit/features/crnn/builtin.safetensors"  # an input of the runs that use it
    assert f"samerun/{weights}" not in found.files
    for name in filter(lambda name: (ROOT / name).exists(), set(listed.split()) - {weights}):
        assert found.files[f"samerun/{name}"] == (ROOT / name).read_bytes()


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
