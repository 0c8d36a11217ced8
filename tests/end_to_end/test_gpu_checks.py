"""The checks of `make gpu-test`, with the device set to the CPU."""

import json
import os
import subprocess

import pytest
from gpu.rig import CHECKS
from support import ROOT, patched_python

# What samerun installs, and a machine with only the frameworks lacks.
ABSENT = "laspy lzf docker lmdb mlflow platformdirs rapidfuzz thop uv"


def gpu_test(folder, *arguments, absent=ABSENT):
    """Return how `make gpu-test` ended in a Python without those packages, and what it wrote."""
    hiding = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))"
    python = patched_python(folder / "env", hiding) / "bin" / "python"
    words = " ".join([*arguments, f"--output={folder}"])
    command = ["make", "gpu-test", f"PYTHON={python}", f"ARGS={words}"]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    file = folder / "figures.json"
    return done, json.loads(file.read_text()) if file.exists() else None


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_the_checks_pass_without_mlflow(tmp_path, is_whole):
    names = [name for name, check in CHECKS.items() if is_whole or not check.is_slow]
    how = "--limit=3000" if is_whole else "--in-process"
    done, written = gpu_test(tmp_path, "--device=cpu", how, *names)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert (written["gpu_test_version"], written["device"], written["card"]) == (1, "cpu", None)
    assert [name for name, found in written["checks"].items() if found["figures"]] == names


def test_each_check_names_the_package_that_it_lacks_and_fails(tmp_path):
    done, written = gpu_test(tmp_path, "--device=cpu", "flax_port", "flops", absent="flax click")
    assert done.returncode and "0 of 2 passed" in done.stdout and "lacks flax" in done.stdout
    assert [found["lacks"] for found in written["checks"].values()] == [["flax"], ["click"]]


def test_a_check_that_is_late_fails(tmp_path):
    done, written = gpu_test(tmp_path, "--device=cpu", "--limit=0", "flops")
    assert done.returncode and "had not ended" in written["checks"]["flops"]["error"]


def test_without_a_gpu_it_does_not_take_the_cpu(tmp_path):
    done, written = gpu_test(tmp_path, absent="torch")
    assert done.returncode and "cannot use a GPU" in done.stderr and written is None
