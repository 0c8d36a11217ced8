"""`speed`: its marks by arithmetic, and the command on real frameworks."""

import math
from types import SimpleNamespace

import pytest
from in_process import samerun
from PIL import Image
from support import (
    TINY,
    Stored,
    flags,
    key_paths,
    on_loopback_only,
    released_keys,
    strict_json,
    with_store,
)

from toolkit.core.errors import InputError
from toolkit.features.speed.images import EPOCH_IMAGES, pick_images
from toolkit.features.speed.result import mark_of, quotient
from toolkit.measure.ratios import Ratio
from toolkit.report import markdown

OPTIONS = {
    "model": f"{TINY}:clean",
    "input_shape": "3,8,8",
    "batch_sizes": "4,2",
    "loader_workers": "none",
    "time_budget": 0.5,
    "threads": 1,
}
SLOWED = """
import time, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        time.sleep(self.pause_s)
        return super().forward(x.flatten(1))
def build(pause_s=0.002):
    net = Net(192, 5)
    net.pause_s = pause_s
    return net
def slow():
    return build(0.02)
"""


@pytest.mark.parametrize(
    ("speed", "mark"),
    [
        (Ratio(1, (0.5, 2)), "pass"),
        (Ratio(0.8, (0.7, 0.95)), "unsure"),
        (Ratio(0.8, (0.7, 0.89)), "fail"),
    ],
)
def test_a_row_fails_only_when_its_whole_interval_misses(speed, mark):
    assert mark_of(speed, 0.9) == mark


def test_the_errors_of_a_run_and_its_baseline_add_in_squares():
    def ratio(value, error):
        return Ratio(value, (value * math.exp(-error), value * math.exp(error)))

    found, expected = quotient(ratio(3, 0.3), ratio(2, 0.4)), ratio(1.5, 0.5)
    assert (found.ratio, *found.interval) == pytest.approx((expected.ratio, *expected.interval))


def test_a_users_text_is_no_markup_in_a_comment():
    assert markdown.escaped("a|b *c* @me <i>\nd_e") == r"a\|b \*c\* &#64;me &lt;i> d_e"


def test_a_tables_names_are_aligned_left_and_its_figures_right():
    assert markdown.table_lines([["row", "ms", "ratio"], ["train", "1250", "2"]]) == [
        "| row   |   ms | ratio |",
        "| ----- | ---: | ----: |",
        "| train | 1250 |     2 |",
    ]


def test_an_image_folder_is_searched_deep_and_a_broken_file_is_named(tmp_path):
    (tmp_path / "cats").mkdir()
    with pytest.raises(InputError, match="holds no image"):
        pick_images(tmp_path, 0)
    Image.new("P", (9, 9)).save(tmp_path / "cats" / "a.PNG")
    (tmp_path / "cats" / "._a.png").write_text("what macOS leaves")
    assert pick_images(tmp_path, 0) == [tmp_path / "cats" / "a.PNG"] * EPOCH_IMAGES
    (tmp_path / "b.jpg").write_text("no image")
    with pytest.raises(InputError, match=r"b\.jpg"):
        pick_images(tmp_path, 0)


@pytest.mark.thorough
def test_steps_ddp_and_loaders_run_in_both_frameworks(tmp_path):
    (tmp_path / "my images").mkdir()
    Image.new("L", (40, 30)).save(tmp_path / "my images" / "a.jpg")
    more = {"world_size": 2, "loader_workers": 2, "images": "my images", "markdown": "comment.md"}
    options = flags({**OPTIONS, **more, "least_speed": "0.001,loader=1000"})
    done = on_loopback_only(with_store(tmp_path), "samerun", "speed", *options, "--check", "--json")
    assert (done.returncode, "too slow: loader, 2 workers." in done.stderr) == (1, True), (
        done.stderr
    )
    result = strict_json(done.stdout)
    assert released_keys("speed") <= key_paths(result)
    assert [(row["name"], row["mark"]) for row in result["rows"]] == [
        ("train, batch 4", "pass"),
        ("train, batch 2", "pass"),
        ("DDP on 2, batch 4 each", "pass"),
        ("DDP on 2, batch 2 each", "pass"),
        ("loader, 2 workers", "fail"),
    ]
    assert all(math.isclose(row["relative_speed"] * row["ratio"], 1) for row in result["rows"])
    comment = (tmp_path / "comment.md").read_text()
    assert (comment.count("✅ pass"), comment.count("❌ fail")) == (4, 1)
    store = Stored(tmp_path)
    assert store.artifact(store.parents()[0], "speed.md").read_text() == comment


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    folder = with_store(tmp_path_factory.mktemp("speed"))
    (folder / "net.py").write_text(SLOWED)
    options = {**OPTIONS, "model": "net.py:build", "candidate": "torch", "backward": "no"}
    done = samerun(folder, "speed", *flags(options), "--json")
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(folder=folder, options=options, id=strict_json(done.stdout)["run_id"])


def test_a_tenfold_regression_against_a_baseline_fails_the_check(baseline):
    options = {**baseline.options, "baseline": baseline.id, "candidate_model": "net.py:slow"}
    done = samerun(baseline.folder, "speed", *flags(options), "--check")
    assert (done.returncode, "against baseline" in done.stdout) == (1, True), done.stderr
    assert "too slow: forward, batch 4; forward, batch 2" in done.stderr

    other = samerun(baseline.folder, "speed", *flags({**options, "input_shape": "3,4,16"}))
    assert (other.returncode, "has --input-shape [3, 8, 8]" in other.stderr) == (2, True)


def test_it_reproduces_whatever_the_times(baseline):
    done = samerun(baseline.folder, "reproduce", baseline.id, "--json")
    assert (done.returncode, strict_json(done.stdout)["verdict"]) == (0, "identical"), done.stderr
