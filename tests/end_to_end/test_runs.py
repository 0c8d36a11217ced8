"""`samerun runs`, and names and starts of ids wherever a run is asked for."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace
from unittest import mock
from uuid import UUID

import pytest
from in_process import entry_point, samerun
from support import TINY, Stored, finish, free_port, read_until, start, strict_json, with_store

from toolkit.core.errors import InputError
from toolkit.features.crnn.fonts import shipped_fonts
from toolkit.features.crnn.generator import Generator
from toolkit.tracking.lookup import find_run, with_whole_id
from toolkit.tracking.store import Store

AWKWARD = [
    "it's",
    'say "hi" and \'bye`',
    "100%",
    "100x",
    "a_b",
    "a-b",
    "A-B",
    "模型",
    "训练",
    "🙂 \\",
    "x' OR attributes.status != '",
    "two\nlines\x1b[31m",
    "nightly/v2",
    " padded ",
    "long " * 48,
]
CROWD = 3000


def whole(start):
    return start.ljust(32, "0")


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = with_store(tmp_path_factory.mktemp("runs"))
    client, ids = Stored(folder).client, {}
    other, dropped, crowded = map(client.create_experiment, ("other's", "dropped", "crowded"))

    def add(start, name, experiment="0", **tags):
        with mock.patch("uuid.uuid4", return_value=UUID(whole(start))):
            made = client.create_run(experiment, 1_800_000_000_000 + 60_000 * len(ids), tags, name)
        ids[start] = made.info.run_id

    for index, name in enumerate(AWKWARD):
        add(f"1{index:03}", name)
    add("aaaa1", "twin")
    add("aaaa2", "twin", other, **{"samerun.recipe": "speed"})
    add("aaaa3", "child", **{"mlflow.parentRunId": whole("aaaa1")})
    add("bbbb1", "reused")
    add("bbbb2", "reused")
    add("cccc", "gone")
    add("c1c1", "with its experiment", dropped)
    add("dddd", "aaaa1")
    add("d1d1", "b")
    add("d2d2", whole("dddd"))
    add("eeee", "newest", **{"samerun.recipe": "flops", "samerun.finding": "Cost 8 FLOPs"})
    client.set_terminated(whole("eeee"), "FAILED")
    client.delete_run(whole("bbbb1")), client.delete_run(whole("cccc"))
    client.delete_experiment(dropped)
    rows = [(f"f{n:031}", n, crowded) for n in range(CROWD)]
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        database.executemany(
            "INSERT INTO runs (run_uuid, start_time, experiment_id, name, status, lifecycle_stage,"
            " artifact_uri, user_id) VALUES (?, ?, ?, 'crowd', 'FINISHED', 'active', '', '')",
            rows,
        )
        database.executemany(
            "INSERT INTO tags (key, value, run_uuid) VALUES ('mlflow.runName', 'crowd', ?)",
            [row[:1] for row in rows],
        )
    return folder


@pytest.fixture(scope="module", params=["file", "server"])
def store(team, request):
    if request.param == "file":
        yield Store.locate(team)
        return
    ui = start(team, "samerun", "ui", "--port", port := free_port())
    try:
        read_until(ui.stdout, "Open")
        yield Store.named(f"http://127.0.0.1:{port}")
    finally:
        ui.terminate()
        finish(ui)


def answer(folder, *arguments, **variables):
    done = samerun(folder, *arguments, "--json", **variables)
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def test_a_name_is_text_whatever_it_holds(store):
    assert [find_run(store, name) for name in AWKWARD] == [
        whole(f"1{index:03}") for index in range(len(AWKWARD))
    ]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("eeee", "eeee"),
        (" EEEE0 ", "eeee"),
        ("child", "aaaa3"),
        ("reused", "bbbb2"),
        ("b", "d1d1"),
        (whole("cccc"), "cccc"),
        (whole("dddd"), "dddd"),  # although it is another run's name
    ],
)
def test_a_text_that_fits_one_run(store, text, meant):
    assert find_run(store, text) == whole(meant)


@pytest.mark.parametrize(
    ("text", "words", "listed"),
    [
        ("twin", "several", ["aaaa1", "aaaa2"]),
        ("aaaa", "several", ["aaaa1", "aaaa2", "aaaa3"]),
        ("aaaa1", "several", ["aaaa1", "dddd"]),  # a start, and a name
        ("bbbb", "several", ["bbbb1", "bbbb2"]),
        ("crowd", "and more", [f"f{CROWD - 1:031}"]),
        ("gone", "deleted", ["cccc"]),
        ("cccc", "deleted", ["cccc"]),
        ("with its experiment", "deleted", ["c1c1"]),
        ("e", "too short", ["eeee"]),
        ("%", "has no run", []),
        ("newes_", "has no run", []),
        (whole("9"), "has no run", []),
        (" ", "empty", []),
    ],
)
def test_any_other_is_refused_with_the_candidates(store, text, words, listed):
    with pytest.raises(InputError, match=words) as raised:
        find_run(store, text)
    assert all(whole(start) in str(raised.value) for start in listed)
    assert len(str(raised.value).splitlines()) <= 12


def test_a_uri_gets_the_whole_id(store):
    uris = ["runs:/newest/a/b", "runs:/eeee", "runs:/nightly/v2/model", "models:/crnn/1"]
    assert [with_whole_id(store, uri) for uri in uris] == [
        f"runs:/{whole('eeee')}/a/b",
        f"runs:/{whole('eeee')}",
        f"runs:/{whole('1012')}/model",
        "models:/crnn/1",
    ]


def test_the_run_that_mlflow_run_has_made_for_us_is_no_candidate(team, monkeypatch):
    monkeypatch.setenv("MLFLOW_RUN_ID", whole("aaaa2"))
    assert find_run(Store.locate(team), "twin") == whole("aaaa1")


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        (["--limit=5"], ["eeee", "d2d2", "d1d1", "dddd", "bbbb2"]),
        (["--experiment=other's"], ["aaaa2"]),
        (["--recipe=flops"], ["eeee"]),
        (["--recipe=%"], []),
        (["--status=failed"], ["eeee"]),
        (["--name=twin", "--recipe=speed"], ["aaaa2"]),
        (["--name=child"], []),
        (["--name=child", "--children"], ["aaaa3"]),
        (["--deleted"], ["c1c1", "cccc", "bbbb1"]),
        (["--experiment=crowded", "--limit=all"], [f"f{n:031}" for n in reversed(range(CROWD))]),
    ],
)
def test_the_list_is_filtered_and_newest_first(store, tmp_path, options, starts):
    listed = answer(tmp_path, "runs", *options, MLFLOW_TRACKING_URI=store.uri)
    assert [run["run_id"] for run in listed] == list(map(whole, starts))


def test_the_table_has_one_line_for_each_run(team):
    done = samerun(team, "runs")
    _, first, *others = done.stdout.splitlines()
    words = first.split()
    assert words[:4] + words[6:] == ["eeee0000", "newest", "flops", "FAILED", "Cost", "8", "FLOPs"]
    assert (len(others), "\x1b" in done.stdout, "--limit all" in done.stderr) == (19, False, True)
    assert answer(team, "runs", "--name=it's")[0]["started"] == "2027-01-15T08:00:00+00:00"
    assert "Did you mean crowded" in samerun(team, "runs", "--experiment=crowde").stderr


@pytest.mark.parametrize("uri", ["", "sqlite:///new/runs.db", "file:mlruns", "mlruns"])
def test_listing_creates_no_store(tmp_path, uri):
    done = samerun(tmp_path, "runs", MLFLOW_TRACKING_URI=uri)
    assert (done.returncode, "no store" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def rerun_after_the_name_is_taken(folder, result, name):
    Stored(folder).client.create_run("0", run_name=name)
    again = answer(folder, "reproduce", result["run_id"][:8])
    assert (again["verdict"], again["before_run_id"]) == ("identical", result["run_id"])


def test_a_baseline_by_name_is_stored_by_its_id(tmp_path):
    given = {"model": f"{TINY}:clean", "input_shape": "3,8,8", "candidate": "torch", "threads": 1}
    given |= {"batch_sizes": 2, "loader_workers": "none", "time_budget": 0.2, "backward": "no"}
    options = [f"--{name}={value}" for name, value in given.items()]
    first = answer(with_store(tmp_path), "speed", *options, "--run-name=main's 基线")
    second = answer(tmp_path, "speed", *options, "--baseline=main's 基线", "--run-name=pr")
    run = Stored(tmp_path).client.get_run(second["run_id"])
    assert second["config"]["baseline"] == run.data.params["baseline"] == first["run_id"]
    assert answer(tmp_path, "diff", "main's 基线", "pr")["after_run_id"] == second["run_id"]
    rerun_after_the_name_is_taken(tmp_path, second, "main's 基线")
    assert entry_point(tmp_path, "reproduce", {"run_id": "pr"}).returncode == 0


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, font = with_store(tmp_path_factory.mktemp("crnn")), shipped_fonts()[0]
    image, text = Generator("01", "horizontal", [str(font)], [], [2, 2], "none", 1).sample(0)
    image.save(folder / "line.png")
    (folder / "labels.txt").write_text(f"line.png\t{text}\n")
    options = "--alphabet=01 --samples=8 --val-samples=2 --epochs=1 --workers=0 --register=none"
    train = ["train-crnn", *options.split(), f"--fonts={font}", "--lengths=2,2", "--threads=1"]
    return SimpleNamespace(folder=folder, train=train, id=answer(folder, *train)["run_id"])


@pytest.mark.parametrize("option", ["resume", "weights", "model"])
def test_a_training_by_name_is_stored_by_its_id(trained, option):
    store, name = Stored(trained.folder), f"100% für {option}"
    store.client.update_run(trained.id, name=name)
    form = "{}" if option == "resume" else "runs:/{}/checkpoints/best.safetensors"
    command = {
        "resume": ["train-crnn", "--epochs=2"],
        "weights": trained.train,
        "model": ["eval-crnn", "--data=labels.txt", "--threads=1"],
    }[option]
    result = answer(trained.folder, *command, f"--{option}={form.format(name)}")
    run = store.client.get_run(result["run_id"])
    provenance = strict_json(store.artifact(run, "provenance.json").read_text())
    assert provenance["settings"][option] == run.data.params[option] == form.format(trained.id)
    assert "100%" not in str([result, run.data.tags])
    if option == "model":
        assert answer(trained.folder, "ocr", "line.png", f"--model={form.format(name)}")
    rerun_after_the_name_is_taken(trained.folder, result, name)
