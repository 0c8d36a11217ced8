"""The README from a wheel, and then its runs in a browser, on a real MLflow server."""

import os
import re
import shutil
from pathlib import Path

import psutil
import pytest
from installed import GIT_URL, Installed, faults_of
from playwright.sync_api import expect, sync_playwright
from support import ROOT, Stored, finish, free_port, read_until, survivors

REPORTS = {
    "compare": "Do they agree?",
    "reproduce": "identical",
    "flops": "What does a forward pass cost?",
    "profile-ops": "Edge",
    "speed": "Is the candidate fast enough?",
    "train-crnn": "the first champion",
    "eval-crnn": "The first lines",
    "pointcloud": "How long does a forward pass take?",
}
_QUIET = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = Installed(tmp_path_factory.mktemp("product"))
    user.ended = user.follow("README.md", quickly={*REPORTS, "doctor", "ocr"} - {"flops"})
    return user


def test_every_command_of_the_readme_runs(user):
    assert len(user.ended) >= 12 and not faults_of(user.ended)
    store = Stored(user.folder)
    assert {run.info.status for run in store.runs()} == {"FINISHED"}
    assert store.result(user.last_run("reproduce"))["verdict"] == "identical"
    from_git = user.last_run("compare")
    assert from_git.info.run_name == "resnet18: torch vs oneflow"
    assert from_git.data.tags["mlflow.source.name"] == GIT_URL
    assert store.result(from_git)["sides"]["candidate"]["backend"] == "oneflow"
    provenance = store.artifact(user.last_run("flops"), "provenance.json").read_text()
    assert f'"samerun": "{user.env}/lib/' in provenance


def test_the_wheel_has_every_file_of_the_packages_and_of_the_image(user):
    listing = (
        "from toolkit.runs.rerun.containers import build_context\n"
        "with build_context() as folder: print(*(p.relative_to(folder) for p in folder.rglob('*')))"
    )
    shipped = set(user.run("python", "-c", listing).stdout.split())
    allowed = re.findall("(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    wanted = [user.source / name for name in (*allowed, "Dockerfile")]
    wanted += [path for folder in wanted for path in folder.rglob("*") if path.name != "dev.txt"]
    assert not {str(path.relative_to(user.source)) for path in wanted} - shipped


@pytest.fixture(scope="module")
def server(user):
    port = free_port()
    ui = user.start("samerun", "ui", "--port", port)
    try:
        link = read_until(ui.stdout, "Open").split()[-1]
        family = psutil.Process(ui.pid).children(recursive=True)
        yield link, port, family
    finally:
        ui.terminate()
        finish(ui)
    assert not survivors(family)


def test_the_server_listens_on_loopback_only_and_keeps_its_port(user, server):
    _, port, family = server
    listening = {c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"}
    assert listening == {("127.0.0.1", port)}
    busy = user.run("samerun", "ui", "--port", port)
    assert (busy.returncode, "Give another --port" in busy.stderr) == (2, True)


@pytest.fixture(scope="module")
def tab(server):
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _QUIET.split())]
        browser = playwright.chromium.launch(executable_path=next(found, None), args=flags)
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        expect.set_options(timeout=60_000)
        page.goto(server[0])
        page.get_by_role("button", name="Close").click(timeout=60_000)  # MLflow's assistant
        yield page
        browser.close()


@pytest.fixture
def page(tab, request):
    """SAMERUN_TEST_SHOTS names a folder for a picture of where each test ends."""
    yield tab
    if folder := os.environ.get("SAMERUN_TEST_SHOTS"):
        tab.wait_for_timeout(1500)
        tab.screenshot(path=Path(folder, f"{request.node.name}.png"))


def address(server, place):
    return f"http://127.0.0.1:{server[1]}/#{place}?workflowType=machine_learning"


def test_the_runs_table_says_what_each_run_did_and_found(user, server, page):
    page.goto(server[0])
    for run in Stored(user.folder).parents():
        assert not re.fullmatch(r"[a-z]+-[a-z]+-\d+", run.info.run_name)  # as MLflow makes them up
        expect(page.get_by_role("link", name=run.info.run_name, exact=True).first).to_be_visible()
    for finding in ("Parity match", "Verdict identical", "Latency median"):
        expect(page.get_by_role("gridcell").filter(has_text=finding).first).to_be_visible()


def test_two_sides_line_up_in_the_compare_view(user, server, page):
    sides = Stored(user.folder).children(user.last_run("compare"))
    ids = ",".join(f'"{run.info.run_id}"' for run in sides)
    page.goto(address(server, "/compare-runs").replace("?", f'?runs=[{ids}]&experiments=["0"]&'))
    # The grid's text is all of its names, then its values row by row. Scrolling drops rows.
    grid = re.compile(r"Metrics\s+Show diff only\s+(loss/float32[\s\S]*\d)\s+Artifacts")
    expect(page.locator("body")).to_contain_text(grid, use_inner_text=True)
    cells, names = grid.search(page.inner_text("body"))[1].split(), sorted(sides[0].data.metrics)
    assert cells[: len(names)] == names
    assert "memory/peak_resident_mb" in names
    page.get_by_text("loss/float64", exact=True).scroll_into_view_if_needed()
    logged = [run.data.metrics[name] for name in names for run in sides]
    assert list(map(float, cells[len(names) :])) == pytest.approx(logged, rel=0.01, abs=1e-3)


@pytest.mark.parametrize("recipe", REPORTS)
def test_each_recipes_report_shows_inside_the_ui(user, server, page, recipe):
    run = user.last_run(recipe).info
    page.goto(address(server, f"/experiments/0/runs/{run.run_id}/artifacts/report.html"))
    report = page.frame_locator("iframe")
    expect(report.locator("footer")).to_contain_text(f"{recipe} run {run.run_id}")
    expect(report.get_by_text(REPORTS[recipe]).first).to_be_visible()
    assert all(report.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)"))


def test_a_runs_page_opens_with_its_verdicts(user, server, page):
    page.goto(address(server, f"/experiments/0/runs/{user.last_run('compare').info.run_id}"))
    expect(page.get_by_text(re.compile("Parity.* match")).first).to_be_visible()


def test_a_runs_charts_are_grouped_by_subject(user, server, page):
    run_id = user.last_run("pointcloud").info.run_id
    page.goto(address(server, f"/experiments/0/runs/{run_id}/model-metrics"))
    expect(page.get_by_text("gflops_by_kind").first).to_be_visible()


def test_the_registered_model_has_its_alias(server, page):
    page.goto(address(server, "/models/crnn"))
    row = page.get_by_role("row").filter(has_text="Version 1")
    expect(row).to_contain_text(re.compile("champion.*CER"))
