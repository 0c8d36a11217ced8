"""An extra run starts from what the first one found, and leaves what the first one wrote."""

import hashlib
import os
import signal
import time

import psutil
import pytest
from planted import PYTHON, as_json, causes, twice
from support import Stored, finish, start, survivors

# It would refuse its own folder, go on from its own checkpoint, and differ in every run.
_SCRIPT = """
import os, pathlib, shutil, subprocess, sys
out = pathlib.Path({out})
(out / "new").mkdir()
count = int((out / "count.txt").read_text()) + 1
(out / "count.txt").write_text(str(count))
(out / "new" / "part").write_text(f"{{count}} {value}")
os.replace(out / "new" / "part", out / "new" / "model")
subprocess.run(["cp", out / "new" / "model", out / "new" / "copy"], check=True)
with (out / "log.txt").open("a") as log: log.write("once\\n")
shutil.rmtree(out / "old")
"""


def contents(folder):
    skipped = ("mlflow.db", "mlruns")
    found = (p for p in folder.rglob("*") if not str(p.relative_to(folder)).startswith(skipped))
    return {str(p.relative_to(folder)): p.is_file() and p.read_text() for p in found}


def prepare(out):
    (out / "old").mkdir(parents=True)
    (out / "old" / "model").write_text("old")
    (out / "count.txt").write_text("4")
    (out / "log.txt").write_text("before\n")


@pytest.mark.parametrize("way", ["relative", "beside the script", "an argument", "absolute"])
@pytest.mark.parametrize("varies", [False, True])
def test_extra_runs_leave_the_first_runs_outputs(project, tmp_path, way, varies):
    out = project / "out" if way in ("relative", "beside the script") else tmp_path / "else where"
    prepare(out)
    place = {
        "relative": "'out'",
        "beside the script": "pathlib.Path(__file__).resolve().with_name('out')",
        "an argument": "sys.argv[1].partition('=')[2]",
        "absolute": repr(str(out)),
    }[way]
    value = "{__import__('random').random()}" if varies else "fixed"
    (project / "train.py").write_text(_SCRIPT.format(out=place, value=value))
    result = twice(project, "train.py", f"--out={out}")
    assert result["verdict"] == ("diverged" if varies else "identical"), result
    (run,) = Stored(project).parents()
    assert not varies or causes(result) == [("python_random", True)]
    found = contents(out)
    assert "old/model" not in Stored(project).artifact(run, "provenance.json").read_text()
    assert found.keys() == {"count.txt", "log.txt", "new", "new/model", "new/copy"}
    assert (found["count.txt"], found["log.txt"]) == ("5", "before\nonce\n")
    assert found["new/model"] == found["new/copy"]
    facts = Stored(project).artifact(run, "recording/recording.json")
    assert hashlib.sha256(found["new/model"].encode()).hexdigest() in facts.read_text()


def test_a_script_that_skips_finished_work_is_run_again_all_the_same(project, tmp_path):
    done = tmp_path / "done.txt"
    (project / "train.py").write_text(
        f"import os\nif not os.path.exists('{done}'): open('{done}', 'w').write('1')"
    )
    assert twice(project)["verdict"] == "identical" and done.read_text() == "1"


def test_what_a_shell_writes_to_an_absolute_path_is_kept_as_a_copy(project):
    (project / "run.sh").write_text(f"echo $$ > {project}/pid.txt; cp pid.txt first.txt")
    result = as_json(project, "run", "--twice", "--", "sh", "run.sh")
    (kept,) = (project / "samerun-kept").rglob("pid.txt")
    assert kept.read_text() == (project / "first.txt").read_text()
    assert any("samerun-kept" in note for note in result["notes"])


def test_a_second_run_that_fails_gives_no_verdict(project):
    (project / "train.py").write_text(
        f"import os\nassert os.getcwd() == '{project}', 'not at home'"
    )
    result = twice(project)
    assert result["verdict"] is None and "not at home" in result["reason"]


def test_a_script_that_only_fails_gives_no_verdict(project):
    (project / "train.py").write_text("import no_such_module")
    result = twice(project)
    assert (result["verdict"], result["exit_code"]) == (None, 1)


def test_a_deleted_project_is_reproduced_from_its_stored_source(project):
    (project / "src" / "lib").mkdir(parents=True)
    (project / "src" / "lib" / "__init__.py").write_text("SCALE = 1")
    (project / "train.py").write_text("import lib\nprint(lib.SCALE, file=open('out.txt', 'w'))")
    (project / "run.sh").write_text(f"{PYTHON} train.py")
    first = as_json(project, "run", "--", "sh", "run.sh", PYTHONPATH=f"{project}/src")
    (project / "src" / "lib" / "__init__.py").write_text("SCALE = 2")
    for name in ("train.py", "run.sh", "out.txt"):
        (project / name).unlink()
    result = as_json(project, "reproduce", first["run_id"])
    assert (result["verdict"], result["differences"]) == ("identical", [])
    assert not (project / "out.txt").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_outputs_come_back_when_samerun_is_stopped_in_an_extra_run(project, tmp_path, number):
    prepare(out := tmp_path / "out")
    flag = tmp_path / "flag"
    wait = (
        f"if os.getcwd() != '{project}':\n"
        f"    subprocess.run(['touch', '{flag}']); __import__('time').sleep(600)"
    )
    (project / "train.py").write_text(
        _SCRIPT.format(out=repr(str(out)), value="{os.getcwd()}") + wait
    )
    process = start(project, "samerun", "run", "--twice", "--", PYTHON, "train.py")
    while not flag.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, number)
    finish(process)
    assert not survivors(family)
    assert contents(out).keys() == {"count.txt", "log.txt", "new", "new/model", "new/copy"}
    assert contents(out)["new/copy"] == f"5 {project}"
    assert Stored(project).parents()[0].info.status == "KILLED"
