"""Each way to lay out a project: a real worker builds its model, and again once it is deleted."""

import shutil
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pytest
from recorded import source_of, stored, write
from support import ROOT, git

from toolkit.backends.proxy import WorkerSpec
from toolkit.backends.registry import Backend
from toolkit.provenance import gaps, handover
from toolkit.provenance.capture import Capture
from toolkit.runs.context import RunContext
from toolkit.runs.rerun.explanation import explain
from toolkit.runs.rerun.staging import find_files, set_stage
from toolkit.worker.protocols import ModelSpec

RUNNER = Backend("numpy", f"{ROOT}/tests/models/numpy_side.py:NumpyRunner", "numpy")
NET, SCALE = "scripts/net.py", "SCALE = 3"
PACKAGE = {"src/mypkg/__init__.py": "from .deep import *", "src/mypkg/deep.py": SCALE}
# What setuptools installs for `package_dir = {"mypkg": "lib"}`.
FINDER = """import sys, importlib.util as util
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "mypkg": return util.spec_from_file_location(name, "{project}/lib/__init__.py")
sys.meta_path.append(Finder)
"""
HERE = "import pathlib, sys; here = pathlib.Path(__file__).parent\n"

# The files, and how the model gets its SCALE. `site/` stands for site-packages.
LAYOUTS = {
    "PYTHONPATH": (PACKAGE, "from mypkg import SCALE"),
    "pth": ({**PACKAGE, "site/a.pth": "{project}/src"}, "from mypkg import SCALE"),
    "finder": (
        {"lib/__init__.py": "from .deep import *", "lib/deep.py": SCALE}
        | {"site/finder.py": FINDER, "site/a.pth": "import finder"},
        "from mypkg import SCALE",
    ),
    "submodule": ({"../lib/sizes.py": SCALE}, "from lib.sizes import SCALE"),
    "ignored": (
        {"scripts/local.py": SCALE, ".gitignore": "local.py"},
        "SCALE = __import__('importlib').import_module('loc' + 'al').SCALE",
    ),
    "absolute": (
        {"../other/sizes.py": SCALE},
        "import sys; sys.path.insert(0, '{project}/../other'); from sizes import SCALE",
    ),
    "no git": (
        {"shared/ns/sizes.py": "SCALE = int(open('conf/a.yaml').read())", "conf/a.yaml": "3"},
        HERE + "sys.path.append(str(here / '../shared')); from ns.sizes import SCALE",
    ),
    "link": ({"../other/a.json": "3"}, "SCALE = int(open('conf/a.json').read())"),
    "data": (
        {"scale.txt": "2", "scripts/w.safetensors": "1"},
        HERE
        + "import subprocess; native = subprocess.check_output(['cat', here / 'w.safetensors'])"
        "\nSCALE = int(open('scale.txt').read()) + int(native)",
    ),
}


def lay_out(layout, project, monkeypatch):
    files, start = LAYOUTS[layout]
    files = {**files, NET: f"{start}\ndef build(): return {{'0.weight': [[SCALE]]}}"}
    project.mkdir(parents=True)
    site = project.parent.parent / "site-packages"
    write(site, {"sitecustomize.py": f"import site; site.addsitedir({str(site)!r})"})
    for name, text in files.items():
        place = site if name.startswith("site/") else project
        write(place, {name.removeprefix("site/"): text.replace("{project}", str(project))})
    paths = {"PYTHONPATH": [project / "src"], "submodule": [project]}.get(layout, [])
    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, [site, ROOT, *paths])))
    if layout == "link":
        (project / "conf").symlink_to("../other")
    if layout != "no git":
        git(project, "init", "add .", "commit -m first")
    if layout == "submodule":
        git(project.parent / "lib", "init", "add .", "commit -m first")
        git(project, "-c protocol.file.allow=always submodule add ../lib lib")
    write(project, {"scripts/unused.py": ""})


def build(folder):
    with chdir(folder), closing(RunContext("compare")) as context:
        path, trees = context.locate(NET), context.handover.trees if context.handover else {}
        restored = {label: Path(place) for label, place in trees.items()}
        capture = Capture(context.located, context.caller, context.usage, restored)
        with context.pool.running([WorkerSpec("candidate", RUNNER, 1, 60)]) as (worker,):
            worker.runner.load(ModelSpec("build", path), 0, "float32")
            return stored(capture, scale=worker.runner.infer(np.ones(1, "float32")).item())


def rerun(run, scratch, caller, monkeypatch):
    scratch.mkdir()
    stage = set_stage(run, find_files(run, caller, False), scratch, caller, False)
    stage.handover.write(scratch / "handover.json")
    monkeypatch.setenv(handover.VARIABLE, str(scratch / "handover.json"))
    return build(stage.working_folder)


@pytest.mark.parametrize("fate", ["deleted", pytest.param("edited", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rerun_has_the_recorded_code(tmp_path, monkeypatch, layout, fate):
    lay_out(layout, project := tmp_path / "home" / "project", monkeypatch)
    first = build(project)
    assert first.result["scale"] == 3 and gaps.warnings(first.provenance) == []
    assert "scripts/unused.py" not in source_of(first)
    for file in list(project.parent.rglob("*")):
        if file.suffix in (".py", ".json", ".yaml") and fate == "edited":
            file.write_text(file.read_text().replace("3", "44"))
        elif file.suffix in (".py", ".json", ".yaml"):
            file.unlink()
    found = explain(first, rerun(first, tmp_path / "again", project, monkeypatch))
    assert (found.verdict, found.differences, found.notes) == ("identical", (), ())


def test_data_is_taken_from_the_callers_clone_and_its_change_is_named(tmp_path, monkeypatch):
    lay_out("data", project := tmp_path / "home" / "project", monkeypatch)
    first = build(project)
    shutil.copytree(project, clone := tmp_path / "clone")
    write(clone, {"scale.txt": "7"})
    found = explain(first, rerun(first, tmp_path / "again", clone, monkeypatch))
    assert [(d.kind, d.name) for d in found.differences] == [
        ("value", "scale"),
        ("data", "scale.txt"),
    ]
