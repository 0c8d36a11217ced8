"""What is recorded of a process's imports and reads, and what is said of the rest."""

import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from recorded import START, opened_by, python, run, source_of, stored, unrecorded_of, write
from support import git

from toolkit.core.usage import is_users
from toolkit.provenance import gaps, sources
from toolkit.provenance import usage as host
from toolkit.provenance.capture import Capture
from toolkit.provenance.usage import Usage
from toolkit.runs.rerun.explanation import explain
from toolkit.runs.rerun.report import summary_lines

KEY = "-----BEGIN " + "RSA PRIVATE KEY-----"
NOTHING = "Changed    nothing in code"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def reading(*names):
    return f"for name in {names!r}: open(name).read()\n"


def causes(before, after):
    return [(d.kind, d.name) for d in explain(before, after).differences if d.kind != "value"]


def summary(before, after):
    return "\n".join(summary_lines("", explain(before, after)))


@pytest.fixture
def usage(tmp_path_factory):
    with closing(Usage(tmp_path_factory.mktemp("usage"))) as made:
        yield made


def test_only_the_users_paths_are_theirs():
    home = Path.home()
    theirs = ["/tmp/a/net.py", "/usr/src/app/net.py", "/share/me/x.npy", f"{home}/library/a.py"]
    others = [
        *(os.__file__, pytest.__file__, host.__file__, "/proc/1/stat", "/etc/passwd", "/dev/null"),
        *("/usr/share/fonts/a.ttf", f"{home}/.cache/torch/a.pt", f"{home}/.netrc"),
        *("/tmp/torchinductor_me/a.py", "/a/__pycache__/b.pyc", "/a/b.egg-info/PKG-INFO"),
    ]
    assert [path for path in (*theirs, *others) if is_users(path)] == theirs


def test_the_recorder_imports_little_and_runs_on_the_oldest_python(tmp_path):
    old = sorted(Path.home().glob(".pyenv/versions/3.9*/bin/python"))
    write(tmp_path, {"notes/a": "", "net.py": ""})
    code = f"{START}import net; print(*sys.modules)"
    command = [*(old[:1] or [sys.executable]), "-S", "-c", code, "notes"]
    loaded = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert not {"hashlib", "logging", "pathlib", "random", "re", "threading"} & set(loaded)
    assert Usage(tmp_path / "notes").read_paths() == {tmp_path / "net.py"}


def test_a_repository_gives_what_was_used_and_what_is_tracked_and_nothing_else(tmp_path):
    tracked = {
        "net.py": "old",
        "spare.py": "",
        "gone.py": "",
        "conf/secrets.yaml": "",
        "out.json": "1",
    }
    write(tmp_path, {**tracked, "conf/deploy.json": KEY, ".gitignore": "local*.py"})
    git(tmp_path, "init", "add .", "commit -m first")
    (tmp_path / "gone.py").unlink()
    net = "import local, lib.new; URL = 'https://me:hunter2@example.org/w'"
    write(tmp_path, {"net.py": net, "local.py": "", "local2.py": "", "lib/new.py": ""})
    write(tmp_path, {"lib/other.py": "", "run.sh": "", "sizes.yaml": "a: 1", "batch.npy": "abc"})
    found = run(
        tmp_path, "import net; open('out.json', 'w')\n" + reading("sizes.yaml", "batch.npy")
    )
    assert source_of(found) == {
        "net.py": net.replace("me:hunter2", "REDACTED"),
        **{"spare.py": "", "local.py": "", "lib/new.py": "", "sizes.yaml": "a: 1"},
    }
    source = found.provenance["source"]
    used = ["lib/new.py", "local.py", "net.py", "sizes.yaml"]
    assert source["used"] == [f"project/{name}" for name in used]
    assert source["import_roots"] == [str(tmp_path)] and source["git"]["project"]["dirty"]
    assert opened_by(found) == {"batch.npy": sha256("abc")}
    assert gaps.warnings(found.provenance) == [
        "A likely secret is replaced in the stored copy of net.py"
    ]


def test_source_is_stored_as_it_was_first_used_even_from_bytecode_and_after_a_kill(tmp_path):
    write(tmp_path, {"net.py": "SIZE = 1", "late.py": "SIZE = 1", "a.yaml": "1", "spare.py": ""})
    subprocess.run([sys.executable, "-m", "compileall", "-q", "net.py"], cwd=tmp_path, check=True)
    code = f"""import net, os
{reading("a.yaml")}
os.system("echo SIZE = 2 | tee net.py late.py > /dev/null; rm a.yaml")
if not os.fork():
    import late
    os._exit(0)
os.wait(), os.kill(os.getpid(), 9)"""
    assert source_of(run(tmp_path, code)) == {
        **{"net.py": "SIZE = 1", "late.py": "SIZE = 2\n", "a.yaml": "1"}
    }


def test_a_source_that_two_processes_saw_differently_is_said(tmp_path, usage):
    write(tmp_path, {"net.py": "SIZE = 1", "same.py": "A = 1"})
    capture = Capture({}, tmp_path, usage, {})
    python(tmp_path, usage, "import net, same")
    write(tmp_path, {"net.py": "SIZE = 22", "same.py": "A = 1"})
    python(tmp_path, usage, "import net, same")
    found = stored(capture)
    assert source_of(found)["net.py"] == "SIZE = 1"
    assert unrecorded_of(found) == {"net.py": host.CHANGED}


def test_what_the_run_wrote_is_no_input(tmp_path):
    write(tmp_path, {"emptied.json": "1", "kept.bin": "k", "log.txt": ""})
    code = """import os
for name in ("emptied.json", "new.py", "part"): open(name, "w").close()
open("log.txt", "a").write("x"), open("kept.bin", "r+").read(), os.replace("part", "whole.yaml")
os.mkdir("out"), os.system("sleep 0.02; echo > out/a.pt; echo > native.pt")
import new
"""
    found = run(tmp_path, code + reading("emptied.json", "whole.yaml", "out/a.pt", "native.pt"))
    assert (source_of(found), opened_by(found)) == ({}, {"kept.bin": sha256("k")})
    assert unrecorded_of(found) == {"native.pt": host.WRITTEN}
    assert gaps.warnings(found.provenance) == []


def test_data_that_could_not_be_hashed_is_never_guessed(tmp_path, usage, monkeypatch):
    write(tmp_path, dict.fromkeys(("edited", "gone", "fine", ".env"), "1") | {"large": "1234"})
    usage._room = 3
    monkeypatch.setattr(usage, "start", lambda _: None)
    capture = Capture({}, tmp_path, usage, {})
    python(tmp_path, usage, reading("edited", "gone", "fine", "large", ".env"))
    write(tmp_path, {"edited": "22"})
    (tmp_path / "gone").unlink()
    found = stored(capture)
    assert {name for name, digest in opened_by(found).items() if digest} == {"fine"}
    assert sorted(unrecorded_of(found)) == [".env", "edited", "gone", "large"]
    assert len(gaps.warnings(found.provenance)) == 4
    assert NOTHING not in summary(found, found) and "edited (changed" in summary(found, found)


def test_a_large_data_set_is_counted_once_and_code_is_still_stored(tmp_path):
    write(tmp_path, {f"data/{index}.json": str(index) for index in range(300)} | {"net.py": ""})
    code = """import os
usage.MAX_RECORDS.update(settings=40, data=60)
for epoch in range(3):
    if not os.fork():
        for index in range(300): open(f"data/{index}.json").close()
        os._exit(0)
    os.wait()
import net"""
    found = run(tmp_path, code)
    assert (list(source_of(found)), len(opened_by(found))) == (["net.py"], 100)
    assert [group["count"] for group in found.provenance["unrecorded"]] == [200]
    assert "not recorded: about 200 files" in summary(found, found)


def test_what_was_used_comes_first_and_what_does_not_fit_is_hashed_and_said(tmp_path):
    names = [f"a{index}" for index in range(5)]
    write(tmp_path, {f"{name}.py": "#" * 1_000_000 for name in (*names, "spare")})
    git(tmp_path, "init", "add spare.py a0.py")
    found = run(tmp_path, f"import {', '.join(names)}")
    kept, hashed = source_of(found), opened_by(found)
    assert sorted([*kept, *hashed]) == [f"{name}.py" for name in names]
    assert sum(map(len, found.source.values())) < sources.MAX_BYTES and all(hashed.values())
    assert "over the snapshot's limit" in gaps.warnings(found.provenance)[0]


def test_a_used_secret_is_neither_stored_nor_hashed(tmp_path):
    files = {"credentials.py": "A = 'fake'", "token.json": "{}", "deploy.yaml": KEY, ".env": "A=1"}
    write(tmp_path, {**files, "special_tokens_map.json": "{}"})
    found = run(tmp_path, reading(*files, "special_tokens_map.json"))
    assert (list(source_of(found)), opened_by(found)) == (
        ["special_tokens_map.json"],
        dict.fromkeys(files),
    )


def test_another_owners_repository_is_said_to_have_no_commit(tmp_path, monkeypatch):
    write(tmp_path, {"net.py": ""})
    git(tmp_path, "init", "add .", "commit -m first")
    sources.own_tree()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    found = run(tmp_path, "import net")
    assert (
        list(source_of(found)) == ["net.py"] and "project" not in found.provenance["source"]["git"]
    )
    assert f"safe.directory {tmp_path}" in gaps.warnings(found.provenance)[0]


def test_two_clones_compare_and_only_real_changes_are_named(tmp_path):
    ours, theirs, code = tmp_path / "a", tmp_path / "b", "import net\n" + reading("x.npy", "y.npy")
    write(ours, {"net.py": "", "spare.py": "", "x.npy": "1", "y.npy": "2", "z.npy": ""})
    shutil.copytree(ours, theirs)
    git(ours, "init", "add .")
    first, same = run(ours, code), run(theirs, code)
    assert causes(first, same) == causes(same, first) == [] and NOTHING in summary(first, same)
    write(theirs, {"x.npy": "3", "net.py": "import spare"})
    assert causes(first, run(theirs, code + reading("z.npy"))) == [
        *(("code", "project/net.py"), ("data", "x.npy"), ("data", "z.npy"))
    ]
    assert causes(first, run(ours, "import net", status="KILLED")) == []


def test_nothing_changed_is_not_said_of_what_was_not_seen(tmp_path, usage):
    write(tmp_path, {"net.py": "def read():\n    import os, h5py"})
    unwatched, native = stored(Capture({}, tmp_path, usage, {})), run(tmp_path, "import net")
    assert "which files were imported" in summary(unwatched, unwatched)
    assert "read by h5py" in summary(native, native)
    diverged = summary(run(tmp_path, "print(1)"), run(tmp_path, "print(2)"))
    assert "never recorded" in diverged and NOTHING not in diverged


def test_a_run_in_a_mirror_is_recorded_by_the_original_paths(tmp_path, monkeypatch):
    project, mirror = tmp_path / "project", tmp_path / "mirror"
    write(project, {"net.py": "SIZE = 1", "spare.py": "", "x.npy": "1"})
    git(project, "init", "add .", "commit -m first")
    first = run(project, code := "import net\n" + reading("x.npy"))
    write(copy := Path(f"{mirror}{project}"), {"net.py": "SIZE = 1"})
    (copy / "x.npy").symlink_to(project / "x.npy")
    write(project, {"net.py": "SIZE = 2"})
    again = run(copy, code, mirror=mirror)
    assert (source_of(again), opened_by(again)) == ({"net.py": "SIZE = 1"}, {"x.npy": sha256("1")})
    assert again.provenance["folder"] == str(project) and causes(first, again) == []
    assert "project" not in again.provenance["source"]["git"]


def test_the_store_is_no_input_and_a_childs_inputs_are_its_parents(tmp_path, usage):
    write(tmp_path, {"mlruns/a.json": "", "x.npy": "1", "notes/a": ""})
    usage.ignored.append(tmp_path / "mlruns")
    python(tmp_path, child := Usage(tmp_path / "notes"), reading("mlruns/a.json", "x.npy"))
    usage.absorb(child)
    assert [(file.path.name, file.sha256) for file in usage.finish()] == [("x.npy", sha256("1"))]
