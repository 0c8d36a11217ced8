"""Runtimes from other packages: the OpenVINO example, and plug-ins that are broken."""

import json
import shutil
import subprocess
import sys

import pytest
from in_process import samerun
from support import ROOT, spawned

from toolkit.backends import registry

thorough = pytest.mark.thorough
EXAMPLE = ROOT / "examples" / "openvino"
_BROKEN = """
import os
from samerun_openvino import OpenVino

class Dies:
    def __init__(self, threads):
        os.abort()

class Empty:
    def __init__(self, threads): ...

class Swaps(OpenVino):
    def load(self, path):
        run = super().load(path)
        return lambda arrays: run(arrays[::-1])
"""


def install(folder, package, **runtimes):
    (info := folder / f"{package}-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    lines = (f"{name} = {target}" for name, target in runtimes.items())
    (info / "entry_points.txt").write_text("\n".join(["[samerun.runtimes]", *lines]))


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    install(folder, "good", openvino="samerun_openvino:OpenVino")
    targets = {name: f"broken:{name.title()}" for name in ("dies", "empty", "swaps")}
    install(folder, "bad", absent="no_module:Runtime", torch="broken:Dies", **targets)
    shutil.copy(EXAMPLE / "samerun_openvino.py", folder)
    (folder / "broken.py").write_text(_BROKEN)
    return folder


def test_a_broken_plug_in_spoils_only_its_own_side(tmp_path, site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    for _, backend in registry.plugins():
        if backend.name not in registry.BACKENDS:
            monkeypatch.setitem(registry.BACKENDS, backend.name, backend)
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(6, 3)")
    done = samerun(
        tmp_path,
        "compare",
        *("--model=net.py:build", "--input-shape=6", "--threads=1", "--time-budget=0", "--json"),
        *("--candidate=dies,empty,openvino", f"--candidate-python={sys.executable}"),
        PYTHONPATH=str(site),
    )
    rows = json.loads(done.stdout)["models"]
    assert rows[2]["parity"]["verdict"] == "match", rows
    assert "signal 6" in rows[0]["error"] and "has no version" in rows[1]["error"]


@thorough
def test_doctor_tries_each_plug_in_and_none_takes_a_name_of_ours(tmp_path, site):
    lines = spawned(tmp_path, "doctor", PYTHONPATH=str(site)).stdout.splitlines()
    states = [tuple(line.split()[:2]) for line in lines]
    assert {("ok", name) for name in ("torch", "jax", "openvino")} <= set(states)
    assert {("broken", name) for name in ("torch", "dies", "empty", "absent")} <= set(states)


@thorough
def test_conformance_finds_inputs_in_the_wrong_order(tmp_path, site):
    done = spawned(tmp_path, "conformance", "swaps", PYTHONPATH=str(site))
    assert done.returncode == 1
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ok", "ok", "FAILED", "ok"]


@thorough
def test_the_example_installs_conforms_and_times_resnet18(tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    pip = ["-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target"]
    subprocess.run([sys.executable, *pip, site := tmp_path / "site", source], check=True)
    assert spawned(tmp_path, "conformance", "openvino", PYTHONPATH=str(site)).returncode == 0
    options = ["--model=resnet18", "--candidate=openvino", "--time-budget=2", "--check", "--json"]
    done = spawned(tmp_path, "compare", *options, PYTHONPATH=str(site))
    assert done.returncode == 0 and json.loads(done.stdout)["speed"]["ratio"] > 0


def test_the_manual_shows_the_example_as_it_is():
    code = (EXAMPLE / "samerun_openvino.py").read_text()
    assert code.count("\n") < 100
    assert code[code.index("class OpenVino") :] in (ROOT / "docs" / "plugins.md").read_text()
