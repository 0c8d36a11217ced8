"""`compare --base`: each side runs its own code, and the user's tree is only read."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from history import MODEL, QUICK, commit, fingerprint, layers, write
from in_process import samerun
from support import BIN, ROOT, git

from toolkit.core.errors import InputError
from toolkit.provenance.revisions import Repository
from toolkit.worker.overlay import overlay_variables

thorough = pytest.mark.thorough


def compare(project, *options, **variables):
    done = samerun(project, "compare", *QUICK, "--time-budget=0", "--json", *options, **variables)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def test_the_example_workflow_fails_a_slowdown_and_names_its_module(project, tmp_path):
    commit(project, {"net.py": MODEL, "lib/layers.py": layers()})
    commit(project, {"lib/layers.py": layers(sleep=0.02)})
    workflow = yaml.safe_load((ROOT / "examples/github/pull-request.yml").read_text())
    variables = {name: str(value) for name, value in workflow["env"].items()} | {
        "INPUT_SHAPE": "8",
        "TIME_BUDGET": "4",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
        "PATH": f"{BIN}:{os.environ['PATH']}",
    }
    before = fingerprint(project)
    compared, written = (
        subprocess.run(["bash", "-ec", step["run"]], cwd=project, env=os.environ | variables)
        for step in workflow["jobs"]["compare"]["steps"][-2:]
    )
    assert (compared.returncode, written.returncode) == (1, 0)
    assert fingerprint(project) == before
    summary = (tmp_path / "summary.md").read_text()
    assert "✅ match" in summary and "❌ slower" in summary and "lib/layers.py" in summary
    modules, operators = (summary.partition(f"| {kind} ")[2] for kind in ("module", "operator"))
    assert modules.splitlines()[2].startswith("| 1 ")
    assert operators.splitlines()[2].startswith("| (Python, between operators)")


@pytest.mark.thorough
def test_an_uncommitted_change_under_pythonpath_is_found_and_can_be_rerun(project):
    base = commit(project, {"net.py": MODEL, "src/lib/layers.py": layers()})
    write(project, {"src/lib/layers.py": layers(eps=1e-2)})
    result = compare(project, "--base=main", "--markdown=c.md", PYTHONPATH=f"{project}/src")
    assert " (src/lib/layers.py:" in (project / "c.md").read_text()
    (fault,) = result["parity"]["faults"]
    assert (fault["layer"], fault["settings"].keys()) == ("1.norm", {"eps"})
    assert (result["config"]["base"]["id"], result["changed_files"]) == (
        base,
        ["src/lib/layers.py"],
    )
    commit(project, {"src/lib/layers.py": layers(eps=1)})
    rerun = samerun(project, "reproduce", result["run_id"], "--json")
    assert json.loads(rerun.stdout)["verdict"] == "identical", rerun.stderr


def test_the_comment_of_a_failed_run_says_so(project):
    commit(project, {"net.py": MODEL, "lib/layers.py": layers()})
    write(project, {"lib/layers.py": "raise ValueError('<b>')"})
    done = samerun(project, "compare", *QUICK, "--base=HEAD", "--markdown=comment.md")
    first = (project / "comment.md").read_text().splitlines()[0]
    assert done.returncode and first.startswith("**FAILED: ") and "&lt;b>" in first


@thorough
def test_a_cost_in_few_steps_fails_the_check(project):
    commit(project, {"net.py": MODEL, "lib/layers.py": layers(sleep=0.02)})
    rare = "0.2 if (n := globals().update(N=globals().get('N', 0) + 1) or N) % 8 == 0 else 0.02"
    write(project, {"lib/layers.py": layers(sleep=rare)})
    done = samerun(project, "compare", *QUICK, "--base=HEAD", "--time-budget=30", "--check")
    assert done.returncode == 1 and "rare steps" in done.stdout


@thorough
def test_other_weights_are_a_verdict_and_not_an_error(project):
    commit(project, {"net.py": MODEL, "lib/layers.py": layers()})
    write(project, {"net.py": MODEL.replace("Block())", "Block(), nn.Linear(8, 8))")})
    result = compare(project, "--base=HEAD", "--time-budget=1")
    assert result["parity"]["verdict"] == "mismatch"
    assert "160 parameters, then 232" in result["parity"]["reason"]
    assert result["speed"]["verdict"] == "void" and result["speed"]["ratio"]


@thorough
def test_an_untracked_model_file_serves_both_sides(project):
    commit(project, {"lib/layers.py": layers()})
    write(project, {"net.py": MODEL})
    result = compare(project, "--base=HEAD")
    assert result["parity"]["verdict"] == "match" and "no file that" in result["caveats"][-1]
    write(project, {"lib/layers.py": layers(eps=1e-2)})
    assert compare(project, "--base=HEAD")["parity"]["verdict"] == "mismatch"


@thorough
def test_an_installed_copy_is_not_taken_for_the_repositorys(project, tmp_path):
    package = {"lib/__init__.py": "", "lib/layers.py": layers()}
    commit(project, {"net.py": MODEL} | {f"src/{name}": text for name, text in package.items()})
    write(project, {"src/lib/layers.py": layers(eps=1e-2)})
    write(installed := tmp_path / "site-packages", package)
    done = samerun(project, "compare", *QUICK, "--base=HEAD", PYTHONPATH=str(installed))
    assert done.returncode == 2 and "installed copy of lib" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--base=nope"], "'nope' is no commit"),
        (["--base=--output=x"], "is no commit"),
        (["--base=HEAD:net.py"], "is no commit"),
        (["--base=HEAD~1"], "net.py is not in commit"),
        (["--base=HEAD", "--model=resnet18"], "FILE.py:FUNC"),
        (["--base=HEAD", "--candidate=onnxruntime"], "without an export"),
        (["--base=HEAD", "--markdown=no/where.md"], "can be written"),
    ],
)
def test_a_mistake_is_told_before_any_run(project, options, message):
    commit(project, {})
    commit(project, {"net.py": MODEL})
    done = samerun(project, "compare", *QUICK, *options)
    assert done.returncode == 2 and message in done.stderr and not (project / "mlruns").exists()


def test_a_shallow_clone_gets_its_remedy(project, tmp_path):
    for _ in range(2):
        commit(project, {})
    subprocess.run(["git", "clone", "-q", "--depth=1", project.as_uri(), tmp_path / "clone"])
    with pytest.raises(InputError, match="fetch-depth"):
        Repository(tmp_path / "clone").commit("HEAD~1")


_EDITABLE = """
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        if name == "lib":
            return importlib.util.spec_from_file_location(name, TOP + "/src/lib/__init__.py")
sys.meta_path.append(Finder)
"""
# The code that a worker runs, and what it then says.
WAYS = {
    "an absolute path": ("sys.path.append(TOP + '/src'); from lib import a; say(a.X)", "old"),
    "a relative path": ("sys.path.append('src'); from lib import a; say(a.X)", "old"),
    "an editable install": (f"{_EDITABLE}from lib import a; say(a.X)", "old"),
    "a deleted module": ("sys.path.append(TOP + '/src'); import gone; say(gone.X)", "gone"),
    "a new module": ("sys.path.append(TOP + '/src'); import new", "ModuleNotFoundError"),
    "a submodule": ("sys.path.append(TOP); from inner import b; say(b.X)", "old"),
    "a file of settings": ("say(open('net.yaml').read())", "old"),
    "one that git would not export": ("say(open('kept.txt').read())", "kept"),
    "ignored weights": ("say(open('data/w.bin').read())", "weights"),
    "untracked weights": ("say(open('w.bin').read())", "weights"),
    "an unchanged absolute file": ("say(open(TOP + '/kept.txt').read())", "kept"),
    "a changed absolute file": ("say(open(TOP + '/net.yaml').read())", "by its absolute path"),
}


@pytest.fixture(scope="module")
def laid_out(tmp_path_factory):
    top, inner, folder = (tmp_path_factory.mktemp(name) for name in ("top", "inner", "commit"))
    commit(inner, {"b.py": "X = 'old'"})
    files = {"src/lib/__init__.py": "", "src/lib/a.py": "X = 'old'", "src/gone.py": "X = 'gone'"}
    files |= {"net.yaml": "old", "kept.txt": "kept", ".gitattributes": "kept.txt export-ignore"}
    commit(top, files | {".gitignore": "data"})
    git(top, f"-c protocol.file.allow=always submodule add {inner} inner")
    commit(top, {})
    (top / "src/gone.py").unlink()
    write(top, {"src/lib/a.py": "X = 'new'", "inner/b.py": "X = 'new'", "src/new.py": ""})
    write(top, {"net.yaml": "new", "data/w.bin": "weights", "w.bin": "weights"})
    before, repository = fingerprint(top), Repository(top)
    repository.export(repository.commit("HEAD"), folder)
    assert fingerprint(top) == before
    return top, folder


@pytest.mark.parametrize("way", WAYS)
def test_a_commits_worker_meets_only_the_commits_files(laid_out, way):
    (top, folder), (code, expected) = laid_out, WAYS[way]
    start = "import sys; from toolkit.worker.overlay import use_overlay; use_overlay(); say = print"
    done = subprocess.run(
        [sys.executable, "-Bc", f"{start}\nTOP = '{top}'\n{code}"],
        cwd=top,
        env=os.environ | overlay_variables(folder, [top]),
        capture_output=True,
        text=True,
    )
    assert expected in (done.stdout or done.stderr.splitlines()[-1])
