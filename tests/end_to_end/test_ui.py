"""`samerun ui` and `samerun doctor`. test_product.py has the server itself."""

from in_process import samerun

from toolkit.tracking.store import Store


def test_ui_without_a_store_says_so(tmp_path):
    done = samerun(tmp_path, "ui")
    assert (done.returncode, "There is no store" in done.stderr) == (2, True)


def test_a_stores_password_is_never_shown():
    store = Store("https://ann:secret@example.invalid/mlflow", None)
    assert store.link("7", "a").startswith("https://example.invalid/mlflow/#/experiments/7/runs/a?")


def test_doctor_starts_both_frameworks_and_creates_nothing(tmp_path):
    done = samerun(tmp_path, "doctor", "--build", "--check")
    rows = {line.split()[1]: line for line in done.stdout.splitlines() if line[0] != " "}
    assert done.returncode == 0, done.stdout
    assert rows["oneflow"].split()[:5] == ["ok", "oneflow", "0.9.0", "with", "flowvision"]
    assert (rows["torch"].split()[0], rows["store"].split()[0]) == ("ok", "absent")
    assert not list(tmp_path.iterdir())
