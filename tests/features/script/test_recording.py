"""A recorded script stays as it is, and its run is true however it ends."""

import gzip
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from in_process import entry_point, samerun
from planted import PYTHON, as_json, record, twice, write_script
from support import BIN, Stored, finish, patched_python, read_until, start, survivors

thorough = pytest.mark.thorough


def only_run(project):
    stored = Stored(project)
    (run,) = stored.parents()
    return stored, run


def rows_of(stored, run):
    (path,) = stored.artifact(run, "recording").glob("*.gz")
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()][1:]


def test_a_clean_script_is_identical_and_trains_as_without_samerun(project):
    update = "optimizer.zero_grad(); loss.backward(); optimizer.step(); losses.append(loss.item())"
    epoch = "optimizer.param_groups[0]['lr'] /= 2\n"
    epoch += "open('log.txt', 'w').write(f'{time.time()} {losses}')"
    # Python's and NumPy's generators have no seed, and nothing draws from them.
    write_script(project, seeds="torch.manual_seed(0); losses = []", update=update, epoch=epoch)
    subprocess.run([PYTHON, "train.py"], cwd=project, check=True)
    alone = (project / "model.pt").read_bytes()
    result = twice(project)
    assert (result["verdict"], result["divergence"], result["steps"]) == ("identical", None, 12)
    assert result["notes"] == ["written files differ, though the training does not: log.txt"]
    assert (project / "model.pt").read_bytes() == alone
    stored, run = only_run(project)
    history = {
        key: [point.value for point in stored.client.get_metric_history(run.info.run_id, key)]
        for key in ("train/loss", "train/lr")
    }
    assert history["train/loss"] == json.loads((project / "log.txt").read_text().partition(" ")[2])
    assert history["train/lr"] == [0.1] * 4 + [0.05] * 4 + [0.025] * 4
    assert (
        run.info.status == "FINISHED"
        and "identical" in stored.artifact(run, "report.html").read_text()
    )


def test_streams_terminal_and_exit_code_are_the_scripts(project):
    (project / "talk.py").write_text(
        "import os, sys\nis_ours = 'MLFLOW_LOGGING_LEVEL' in os.environ\n"
        "print(input().upper(), os.isatty(0), sys.argv[1:], is_ours)\n"
        "print('to stderr', file=sys.stderr)\nsys.exit(7)"
    )
    ours, theirs = pty.openpty()
    os.write(ours, b"hello\n")
    command = [BIN / "samerun", "run", PYTHON, "talk.py", "--json", "a b"]
    clean = {name: value for name, value in os.environ.items() if "MLFLOW" not in name}
    done = subprocess.run(
        command, cwd=project, stdin=theirs, capture_output=True, text=True, env=clean
    )
    assert (done.returncode, done.stdout) == (7, "HELLO True ['--json', 'a b'] False\n")
    assert done.stderr.startswith("to stderr\n")
    stored, run = only_run(project)
    assert (run.info.status, stored.result(run)["exit_code"]) == ("FAILED", 7)


_WAITING = """
    if step == 5:
        import signal
        got = []
        signal.signal(signal.SIGTERM, lambda *_: got.append(1))
        print("ready", os.getpid(), flush=True)
        while not got: time.sleep(0.01)
        time.sleep(0.5)
        sys.exit(100 + len(got))
"""


@pytest.mark.parametrize(
    ("target", "number", "code"),
    [
        ("everything", signal.SIGKILL, -9),
        ("samerun", signal.SIGTERM, 101),
        pytest.param("script", signal.SIGKILL, -9, marks=thorough),
        pytest.param("samerun", signal.SIGKILL, -9, marks=thorough),
        pytest.param("everything", signal.SIGTERM, 101, marks=thorough),
        pytest.param("everything", signal.SIGINT, -2, marks=thorough),
    ],
)
def test_a_killed_script_leaves_a_true_status_and_all_its_steps(project, target, number, code):
    """Its exit code counts the SIGTERMs that it got."""
    write_script(project, batch=_WAITING)
    process = start(project, "samerun", "run", "--", PYTHON, "train.py")
    script = int(read_until(process.stdout, "ready").split()[1])
    family = psutil.Process(process.pid).children(recursive=True)
    os.kill({"script": script, "samerun": process.pid, "everything": -process.pid}[target], number)
    assert finish(process).returncode == code
    assert not survivors(family)
    stored, run = only_run(project)
    assert (run.info.status, stored.result(run)["steps"]) == ("KILLED", 5)
    assert [row["step"] for row in rows_of(stored, run)] == [0, 1, 2, 3, 4]
    assert len(stored.client.get_metric_history(run.info.run_id, "train/loss")) == 5


def test_a_fault_in_the_watcher_does_not_stop_the_training(project):
    data = "class Odd(dict):\n    def __iter__(self): raise OSError"
    before = "next(iter(DataLoader([1], collate_fn=lambda _: Odd())))"
    write_script(project, data=data, before=before)
    result = record(project, options=["--every", 5])
    assert (result["exit_code"], result["steps"]) == (0, 12)
    assert "the watcher failed" in result["notes"][0]
    rows = rows_of(*only_run(project))
    assert [row["step"] for row in rows if "weights" in row] == [0, 4, 9]
    assert result["weights"] == rows[-1]["final"]["weights"]


def test_the_users_sitecustomize_still_runs_and_sys_path_is_as_without_samerun(project):
    (project / "own").mkdir()
    (project / "own" / "sitecustomize.py").write_text("MARK = 'mine'")
    (project / "show.py").write_text(
        "import sys, sitecustomize\n"
        "print(sitecustomize.MARK, sys.path, file=open(sys.argv[1], 'w'))"
    )
    variables = {"PYTHONPATH": str(project / "own")}
    subprocess.run(
        [PYTHON, "show.py", "alone"], cwd=project, env=os.environ | variables, check=True
    )
    result = as_json(
        project, "run", "--", "env", f"PYTHONPATH={project}/own", PYTHON, "show.py", "watched"
    )
    assert (project / "watched").read_text() == (project / "alone").read_text()
    assert "no PyTorch optimizer" in result["notes"][0]


def test_a_python_that_shuts_the_watcher_out_gets_no_verdict(project):
    result = twice(project, "-I", "-c", "pass")
    assert result["verdict"] is None and "no Python process was watched" in result["notes"][0]


@thorough
def test_another_interpreter_without_samerun_or_xxhash(project, tmp_path):
    python = (
        patched_python(tmp_path / "env", "import sys; sys.modules['xxhash'] = None") / "bin/python"
    )
    write_script(
        project, data="import importlib.util; assert not importlib.util.find_spec('toolkit')"
    )
    result = as_json(project, "run", "--twice", "--", python, "train.py")
    assert (result["verdict"], len(result["weights"])) == ("identical", 8)
    write_script(project)
    across = as_json(project, "diff", result["run_id"], record(project)["run_id"])
    assert across["verdict"] == "close" and "xxhash" in across["reason"]


def test_secrets_stay_out_and_the_second_run_still_has_them(project):
    (project / "train.py").write_text(
        "import os, sys\n"
        "print(len(os.environ['WANDB_API_KEY']), len(sys.argv[2]), file=open('out.txt', 'w'))"
    )
    result = twice(
        project, "train.py", "--hf-token", "FAKE1a2b3c4d5e6f", WANDB_API_KEY="FAKE9z8y7x6w5v"
    )
    assert result["verdict"] == "identical"
    stored = [project / "mlflow.db", *filter(Path.is_file, (project / "mlruns").rglob("*"))]
    assert not [
        path
        for path in stored
        if b"FAKE1a2b" in path.read_bytes() or b"FAKE9z8y" in path.read_bytes()
    ]


def test_the_entry_point_takes_the_command_as_one_parameter(project):
    (project / "my train.py").write_text("import sys\nopen('out.txt', 'w').write(sys.argv[1])")
    parameters = {"command": f"{PYTHON} 'my train.py' --twice", "twice": "yes", "check": "true"}
    done = entry_point(project, "run", parameters)
    assert done.returncode == 0 and "identical" in done.stderr
    assert (project / "out.txt").read_text() == "--twice"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train.py"], "python train.py"),
        (["A=1"], "Give the command"),
        (["python 'x"], "cannot be split"),
    ],
)
def test_a_command_that_cannot_run_makes_no_run(project, words, message):
    (project / "train.py").touch()
    done = samerun(project, "run", "--", *words)
    assert done.returncode == 2 and message in done.stderr and not Stored(project).runs()
