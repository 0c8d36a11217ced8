"""`profile-ops` end to end: its result, tables, report and rerun."""

import csv
import math
from types import SimpleNamespace

import pytest
from in_process import entry_point, samerun
from support import Stored, key_paths, released_keys, strict_json, with_store

SPEC = """\
- op: matmul
  name: =1+1 <script>
  inputs: [{shape: [64, 32]}, {shape: [32, 16]}]
"""


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = with_store(tmp_path_factory.mktemp("ops"))
    (folder / "my ops.yaml").write_text(SPEC)
    given = {"ops": "mish,Adamax", "spec": "my ops.yaml", "time_budget": 1, "threads": 1}
    done = entry_point(folder, "profile-ops", {**given, "check": "true"})
    assert "--check failed" in done.stderr, done.stderr
    store = Stored(folder)
    (run,) = store.parents()
    return SimpleNamespace(folder=folder, store=store, run=run, result=store.result(run))


def test_the_result_has_the_released_keys_and_each_parity(first):
    assert released_keys("profile-ops") <= key_paths(first.result)
    parities = {(case["op"], case["case"]): case["parity"] for case in first.result["cases"]}
    assert (parities["mish", "realistic"], parities["mish", "large"]) == ("match", "mismatch")
    assert parities["Adamax", "tiny"] == "unsupported"
    assert first.run.data.metrics["ordinary_cases/mismatch"] == 0


def test_rates_follow_from_the_work_and_the_time(first):
    timings = {(t["op"], t["case"], t["phase"]): t["sides"] for t in first.result["timings"]}
    assert len(timings) == 6
    for phase, products in (("forward", 1), ("backward", 2)):
        side = timings["matmul", "=1+1 <script>", phase]["candidate"]
        flops = products * 2 * 64 * 32 * 16
        assert side["gflop_per_s"] * side["time_us"] * 1e3 == pytest.approx(flops)
    sides = timings["mish", "realistic", "forward"]
    read_and_written = sides["reference"]["gb_per_s"] * sides["reference"]["time_us"] * 1e3
    assert read_and_written == pytest.approx(2 * 256 * 1024 * 4)
    assert sides["reference"]["kernel_us"] > 0 and sides["candidate"]["kernel_us"] is None


def test_coverage_counts_only_what_ran(first):
    rows = {row["api"]: row for row in first.result["coverage"]}
    keys = ("present", "parity_checked", "errors_checked", "profiled")
    assert [rows["nn.functional.mish"][key] for key in keys] == [True, True, False, True]
    assert [rows["optim.Adamax"][key] for key in keys] == [False] * 4
    assert [rows["nn.Conv2d"][key] for key in (*keys, "doc_example")] == [
        True,
        False,
        False,
        False,
        True,
    ]
    share = 100 * sum(row["present"] for row in rows.values()) / len(rows)
    assert math.isclose(first.run.data.metrics["coverage_percent/present"], share)
    assert "| nn.functional.mish " in first.store.artifact(first.run, "coverage.md").read_text()


def test_tables_open_in_mlflow_and_a_users_text_stays_text(first):
    info = first.run.info
    table = first.store.client.load_table(info.experiment_id, "tables/cases.json", [info.run_id])
    assert list(table["case"]) == [case["case"] for case in first.result["cases"]]
    with first.store.artifact(first.run, "cases.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows[-1]["case"] == "'=1+1 <script>"
    scripts = [first.store.artifact(first.run, row["script"]) for row in rows if row["script"]]
    assert scripts and all("mish(x1)" in path.read_text() for path in scripts)
    page = first.store.artifact(first.run, "report.html").read_text()
    assert (page.count("<script>"), "=1+1 &lt;script&gt;" in page) == (1, True)


def test_it_reproduces_after_its_spec_is_deleted(first):
    (first.folder / "my ops.yaml").unlink()
    done = samerun(first.folder, "reproduce", first.run.info.run_id, "--json")
    assert done.returncode == 0, done.stderr
    assert strict_json(done.stdout)["verdict"] == "identical"


def checked(folder, entries, candidate="torch"):
    (with_store(folder) / "ops.yaml").write_text(entries)
    options = "--spec=ops.yaml", "--time-budget=0", "--threads=1", f"--candidate={candidate}"
    done = samerun(folder, "profile-ops", *options, "--check", "--json")
    result = strict_json(done.stdout)
    rows = {r["api"]: (r["parity_checked"], r["errors_checked"]) for r in result["coverage"]}
    return done, result["cases"], rows


def test_own_inputs_find_that_oneflows_median_loses_a_nan(tmp_path):
    entry = "- {op: median, inputs: [{values: [inf, 0, -1, nan, 5]}]}"
    done, (case,), _ = checked(tmp_path, entry, "oneflow")
    assert (done.returncode, case["parity"], case["reference_refused"]) == (1, "mismatch", False)


def test_a_call_that_both_refuse_tests_nothing_and_nor_do_its_edge_cases(tmp_path):
    entry = "- {op: sum, inputs: [{shape: [2, 3]}], arguments: {dimm: 1}, edges: true}"
    done, cases, rows = checked(tmp_path, entry)
    assert done.returncode == 1 and "tested nothing" in done.stderr
    assert len(cases) > 1 and {case["parity"] for case in cases} == {"untested"}
    assert rows["sum"] == (False, False)
    (run,) = (store := Stored(tmp_path)).parents()
    names = (
        "operators/checked",
        "ordinary_cases/untested",
        "ordinary_cases/match",
        "edge_cases/match",
    )
    assert [run.data.metrics[name] for name in names] == [0, 1, 0, 0]
    assert "inconclusive" in store.artifact(run, "report.html").read_text()


def test_one_refused_dtype_fails_the_check(tmp_path):
    done, cases, _ = checked(tmp_path, "- {op: gelu, shape: [2], dtypes: [float32, int64]}")
    assert (done.returncode, [case["parity"] for case in cases]) == (1, ["match", "untested"])


def test_generated_bad_calls_that_both_refuse_check_errors_and_pass(tmp_path):
    entry = "- {op: matmul, inputs: [{shape: [2, 3]}, {shape: [3, 4]}], edges: true}"
    done, cases, rows = checked(tmp_path, entry)
    parities = {case["case"]: case["parity"] for case in cases}
    assert (parities["spec"], parities["spec, shapes that do not fit"]) == ("match", "refused")
    assert (done.returncode, rows["matmul"]) == (0, (True, True))


@pytest.mark.parametrize(
    ("option", "words"), [("--ops=rellu", "Did you mean relu"), ("--suite=loss", "mean losses")]
)
def test_an_unknown_name_makes_no_run(tmp_path, option, words):
    done = samerun(tmp_path, "profile-ops", option)
    assert (done.returncode, words in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
