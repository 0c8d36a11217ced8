"""Training, resuming, registering and serving a CRNN, with the real commands."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import psutil
import pytest
from in_process import entry_point, samerun
from support import (
    Stored,
    finish,
    flags,
    key_paths,
    on_loopback_only,
    read_until,
    released_keys,
    served_champion,
    start,
    strict_json,
    survivors,
    with_store,
)

from toolkit.features.crnn.fonts import shipped_fonts
from toolkit.features.crnn.generator import Generator
from toolkit.features.crnn.samerun_crnn.decoding import best_path
from toolkit.features.crnn.samerun_crnn.lines import Design

FONT = shipped_fonts()[0]
OPTIONS = {
    "alphabet": "0123",
    "fonts": FONT,
    "lengths": "2,5",
    "degradation": "none",
    "samples": 640,
    "val_samples": 50,
    "batch_size": 8,
    "epochs": 3,
    "threads": 1,
}
SHORT = {**OPTIONS, "samples": 64, "epochs": 1, "register": "none"}


def drawn(alphabet, length, index=0):
    return Generator(alphabet, "horizontal", [str(FONT)], [], [length] * 2, "none", 99).sample(
        index
    )


def result_of(done):
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = with_store(tmp_path_factory.mktemp("crnn"))
    done = entry_point(folder, "train-crnn", {**OPTIONS, "output_dir": "kept 字"}, spawn=["trial"])
    assert done.returncode == 0, done.stderr
    store = Stored(folder)
    (run,) = store.parents()
    return SimpleNamespace(folder=folder, store=store, run=run, result=store.result(run))


def test_it_learns_logs_and_registers_the_first_champion(first):
    result, client = first.result, first.store.client
    assert released_keys("train-crnn") <= key_paths(result)
    assert result["exact_match"] >= 0.9
    champion = client.get_model_version_by_alias("crnn", "champion")
    assert (champion.source, champion.run_id) == (result["model_uri"], result["run_id"])
    assert "It reads only 0-3, and no space" in champion.description
    steps = [metric.step for metric in client.get_metric_history(result["run_id"], "train/loss")]
    assert sorted(steps) == list(range(20, 241, 20))
    assert sum(result["epochs"][0]["weights"]["transcript.weight"]["counts"]) == 5 * 192
    for name in (
        "checkpoints/last.safetensors",
        "checkpoints/best.safetensors",
        "predictions.png",
        "weights.png",
    ):
        assert first.store.artifact(first.run, name).stat().st_size


def test_killed_and_resumed_it_ends_bit_identical_and_reproduces(first):
    process = start(first.folder, "samerun", "train-crnn", *flags(OPTIONS), "--run-name=killed")
    read_until(process.stderr, "Epoch 1 of 3")
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    finish(process)
    assert not survivors(family)
    (killed,) = [run for run in first.store.parents() if run.info.run_name == "killed"]

    resumed = result_of(
        samerun(first.folder, "train-crnn", "--resume", killed.info.run_id, "--json")
    )
    assert resumed["weights_sha256"] == first.result["weights_sha256"]
    assert [e["loss"] for e in resumed["epochs"]] == [e["loss"] for e in first.result["epochs"]]
    assert (resumed["registration"]["version"], resumed["registration"]["is_champion"]) == (
        "2",
        False,
    )
    again = result_of(samerun(first.folder, "reproduce", resumed["run_id"], "--json"))
    assert again["verdict"] == "identical"
    assert len(first.store.client.search_model_versions("name = 'crnn'")) == 2


def test_init_epoch_goes_on_from_the_output_folder(first):
    options = {
        **OPTIONS,
        "output_dir": "kept 字",
        "init_epoch": 2,
        "register": "none",
        "workers": 0,
    }
    result = result_of(samerun(first.folder, "train-crnn", *flags(options), "--json"))
    assert result["weights_sha256"] == first.result["weights_sha256"]


def test_it_is_served_over_http_where_samerun_is_not_installed(first, tmp_path):
    texts, files = [], []
    for length, ending in ((2, "png"), (5, "jpg")):
        image, text = drawn("0123", length)
        image.save(tmp_path / f"line.{ending}")
        texts.append(text), files.append((tmp_path / f"line.{ending}").read_bytes())
    with served_champion(first.folder, tmp_path) as post:
        for key in ("dataframe_records", "inputs", "instances"):
            assert [row["text"] for row in post(*files, key=key).json()["predictions"]] == texts
        broken = post(files[0], b"no image")
    assert (broken.status_code, "Image 2 cannot be read" in broken.text) == (400, True)


def test_fine_tuning_on_real_lines_extends_the_alphabet_and_wins_the_alias(first):
    (data := first.folder / "my lines").mkdir()
    rows = ["gone.png\t01", "0.png\t" + "0" * 50]
    for index in range(200):
        image, text = drawn("0123X", 4, index)
        image.save(data / f"{index}.png")
        rows.append(f"{index}.png\t{text}")
    (data / "labels.txt").write_text("\r\n".join(rows))
    options = {"weights": "models:/crnn@champion", "data": "my lines", "epochs": 4, "batch_size": 8}
    result = result_of(samerun(first.folder, "train-crnn", *flags(options), "--json"))
    assert result["design"]["alphabet"] == "0123X"
    assert result["skipped_counts"] == {"unreadable image": 1, "too long to align": 1}
    assert result["registration"]["is_champion"] and result["registration"]["holder_cer"] > 0.1

    scored = result_of(samerun(first.folder, "eval-crnn", "--data=my lines", "--json"))
    assert released_keys("eval-crnn") <= key_paths(scored)
    assert (scored["samples"], scored["characters"], len(scored["skipped"])) == (201, 850, 1)
    assert scored["worst"][0]["text"] == "0" * 50 and scored["exact_match"] > 0.8

    done = samerun(first.folder, "ocr", "--model=models:/crnn/1", data / "labels.txt", "line.png")
    assert (done.returncode, done.stdout, "is not an image" in done.stderr) == (2, "\n\n", True)
    image, text = drawn("0123", 5)
    image.save(first.folder / "line.png")
    done = samerun(first.folder, "ocr", "line.png")
    assert (done.stdout, "reads only 0-3 X" in done.stderr) == (f"{text}\n", True)


def test_with_nothing_registered_a_folder_is_read_by_the_built_in_model(tmp_path):
    (tmp_path / "scans").mkdir()
    samples = [drawn("234567", 5, index) for index in range(2)]
    for number, (image, _) in zip((2, 10), samples, strict=True):
        image.save(tmp_path / "scans" / f"page{number}.png")
    done = samerun(tmp_path, "ocr", "scans", "--json")
    assert [row["text"] for row in result_of(done)] == [text for _, text in samples]
    assert "the built-in one" in done.stderr and [p.name for p in tmp_path.iterdir()] == ["scans"]


def test_the_built_in_model_is_exported_for_any_width(first):
    result = result_of(samerun(first.folder, "export-crnn", "--model=builtin", "--json"))
    assert result["parity"]["verdict"] == "match"
    session = onnxruntime.InferenceSession(first.folder / "crnn.onnx")
    design = Design(**strict_json(session.get_modelmeta().custom_metadata_map["design"]))
    image, text = drawn("234567", 17)
    line = design.prepare(image)
    ((logits,),) = session.run(None, {"lines": design.stack([line], len(line) + 3)})
    assert "".join(design.alphabet[n - 1] for n in best_path(np.exp(logits)).classes) == text


@pytest.mark.thorough
def test_the_built_in_model_learns_hebrew_in_reading_order(first, tmp_path):
    letters, rows = "".join(map(chr, range(0x5D0, 0x5D8))), []
    for index in range(300):
        image, text = drawn(letters, 6, index)
        image.save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png\t{text[::-1]}")
    (tmp_path / "labels.txt").write_text("\n".join(rows))
    options = {"weights": "builtin", "alphabet": "hebrew", "data": tmp_path, "register": "hebrew"}
    done = samerun(first.folder, "train-crnn", *flags(options), "--batch-size=8", "--json")
    assert result_of(done)["cer"] < 0.05 and "The alphabet loses 'A'" in done.stderr
    done = samerun(first.folder, "ocr", "--model=models:/hebrew/1", tmp_path / f"{index}.png")
    assert done.stdout == f"{text[::-1]}\n"


@pytest.mark.thorough
def test_two_ranks_give_one_run_and_the_same_weights_however_they_are_started(first):
    runs, options = len(first.store.runs()), flags({**SHORT, "workers": 0})
    ours = result_of(samerun(first.folder, "train-crnn", *options, "--world-size=2", "--json"))
    launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", "-m", "recipes", "train-crnn"]
    theirs = result_of(on_loopback_only(first.folder, "torchrun", *launcher, *options, "--json"))
    assert ours["weights_sha256"] == theirs["weights_sha256"] != ours["start_sha256"]
    assert ours["epochs"][0]["step"] == 64 / (2 * 8)
    assert len(first.store.runs()) == runs + 2


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["--optimizer=sgd", "--lr=1e38"], "is not finite at step"),
        (["--sync-bn", "--world-size=2", "--device=cpu"], "--sync-bn needs CUDA"),
    ],
)
def test_a_training_that_cannot_go_on_says_why(first, more, words):
    done = samerun(first.folder, "train-crnn", *flags(SHORT), *more)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (
        2,
        True,
        False,
    ), done.stderr
