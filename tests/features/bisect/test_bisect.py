"""The search on made-up histories, and the command on real ones."""

import json
import os
import signal

import psutil
import pytest
from history import MODEL, QUICK, commit, fingerprint, layers
from hypothesis import given
from hypothesis import strategies as st
from in_process import samerun
from support import Stored, finish, git, read_until, start, survivors

from toolkit.features.bisect.result import CommitTrial
from toolkit.features.bisect.search import find_change
from toolkit.provenance.revisions import Commit

thorough = pytest.mark.thorough


def search(count, state_of, attempts=1):
    """`state_of` gets both commits' numbers and the attempt. Return the suspects and the trials."""
    made = []

    def test(against, tested, purpose, attempt, ends):
        state = state_of(int(against.id), int(tested.id), attempt)
        made.append(
            CommitTrial(
                commit=tested.id, subject="", against=against.id, purpose=purpose, state=state
            )
        )
        return made[-1]

    found = find_change(
        [Commit(str(n), "") for n in range(count + 1)], test, lambda *_: [], attempts
    )
    return [int(suspect.id) for suspect in found.suspects], made


@given(st.integers(1, 60), st.data())
def test_the_suspects_are_the_culprit_and_the_broken_commits_around_it(count, data):
    culprit = data.draw(st.integers(1, count))
    broken = data.draw(st.sets(st.integers(1, count))) - {count}
    suspects, trials = search(
        count, lambda a, b, _: "skipped" if b in broken else "bad" if a < culprit <= b else "good"
    )
    first = max(n for n in range(culprit) if n not in broken) + 1
    last = min(n for n in range(culprit, count + 1) if n not in broken)
    assert suspects == list(range(first, last + 1))
    assert broken or len(trials) <= 2 + count.bit_length()


def test_no_change_and_a_gradual_one_have_no_culprit():
    assert search(30, lambda *_: "good")[0] == []
    assert search(30, lambda a, b, _: "bad" if b - a > 10 else "good", attempts=2)[0] == []


def test_a_wrong_turn_is_caught_by_the_retest_and_mended_by_a_second_search():
    def state(a, b, attempt):
        return "bad" if a < 25 <= b or (a, b, attempt) == (0, 15, 0) else "good"

    assert (search(30, state)[0], search(30, state, attempts=2)[0]) == ([], [25])


def history(project, *versions):
    texts = (f"{text}# {number}" for number, text in enumerate(versions))
    return [commit(project, {"net.py": MODEL, "lib/layers.py": text}) for text in texts]


def bisect(project, good, *options):
    done = samerun(project, "bisect", *QUICK, f"--good={good}", "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_killed_search_goes_on_and_names_commit_layer_and_line(project):
    old, new = layers(), layers(eps=1e-2)
    commits = history(project, old, old, new, "import missing", new, new)
    before = fingerprint(project)
    process = start(project, "samerun", "bisect", *QUICK, "--good=HEAD~5")
    read_until(process.stderr, "is skipped")
    family = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid, signal.SIGKILL)
    finish(process)
    assert not survivors(family)
    done = samerun(project, "bisect", *QUICK, "--good=HEAD~5", "--json", "--check")
    result = json.loads(done.stdout)
    assert (done.returncode, result["culprit"]) == (0, commits[2])
    assert (result["layer"], result["source"]) == ("1.norm", "lib/layers.py:7")
    assert result["resumes"] == Stored(project).runs()[0].info.run_id
    assert f"{commits[5][:10]} against" not in done.stderr
    (skipped,) = (trial for trial in result["trials"] if trial["state"] == "skipped")
    assert skipped["commit"] == commits[3] and "missing" in skipped["reason"]
    assert fingerprint(project) == before


@thorough
def test_a_slowdown_behind_a_broken_commit_gives_a_range(project):
    commits = history(project, layers(), layers(), "def", layers(sleep=0.004), layers(sleep=0.004))
    result = bisect(project, commits[0], "--on=speed", "--time-budget=5")
    assert (result["culprit"], result["suspects"], result["layer"]) == (None, commits[2:4], "1")


@thorough
def test_a_commit_that_adds_a_layer_is_found_on_speed(project):
    commits = history(project, layers(), layers())
    more = "Block(), nn.Sequential(nn.Linear(8, 99999), nn.Linear(99999, 8)))"
    culprit = commit(project, {"net.py": MODEL.replace("Block())", more)})
    commit(project, {})
    result = bisect(project, commits[0], "--on=speed", "--time-budget=5")
    assert result["culprit"] == culprit


@thorough
def test_the_culprit_is_followed_into_a_merged_branch(project):
    (good,) = history(project, layers())
    git(project, "switch -c side")
    _, culprit, _ = history(project, layers(), layers(eps=1e-2), layers(eps=1e-2))
    git(project, "switch main")
    commit(project, {"README": "more"})
    git(project, "merge --no-edit side")
    result = bisect(project, good)
    assert result["culprit"] == culprit and result["merged_by"] == result["commits"][-1]
    rerun = samerun(project, "reproduce", result["run_id"], "--json")
    assert json.loads(rerun.stdout)["verdict"] == "identical", rerun.stderr


@thorough
@pytest.mark.parametrize("on", ["parity", "speed"])
def test_without_a_change_there_is_no_culprit(project, on):
    commits = history(project, *[layers()] * 3)
    result = bisect(project, commits[0], f"--on={on}", "--time-budget=3")
    assert (result["culprit"], result["suspects"], len(result["trials"])) == (None, [], 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Give --good"),
        (["--good=HEAD"], "same commit"),
        (["--good=HEAD", "--bad=HEAD~1"], "no ancestor"),
        (["--good=HEAD~1", "--on=speed", "--time-budget=0"], "above 0"),
    ],
)
def test_a_mistake_is_told_before_any_run(project, options, message):
    history(project, layers(), layers())
    done = samerun(project, "bisect", *QUICK, *options)
    assert done.returncode == 2 and message in done.stderr and not Stored(project).runs()
