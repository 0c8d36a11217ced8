"""`pointcloud` end to end, on a small model."""

import hashlib
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import plyfile
import pytest
import torch
from click.testing import CliRunner
from in_process import entry_point, samerun
from safetensors.torch import load_file
from support import (
    PTV3,
    Stored,
    key_paths,
    ptv3_model,
    released_keys,
    strict_json,
    with_store,
)

from recipes.cli import main
from toolkit.features.pointcloud.room import generate_room

# As a trainer of early 2024 saves it: under DDP, with NumPy's numbers and a bound method.
TRAINER = """
import sys, numpy, torch, safetensors.torch
class Scheduler:
    def anneal(self): pass
state = {"module." + k: v for k, v in safetensors.torch.load_file(sys.argv[1]).items()}
scheduler = {"anneal_func": Scheduler().anneal}
torch.save({"state_dict": state, "scheduler": scheduler, "best": numpy.float64(0.7)}, sys.argv[2])
"""
PINNED = released_keys("pointcloud")


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud") / "my 实验"
    for name in ("_base_", "rooms"):
        (folder / "configs" / name).mkdir(parents=True)
    (folder / "configs/_base_/model.py").write_text(
        f"model = {ptv3_model()!r}\nwandb_key = 'abcdefgh'"
    )
    (folder / "configs/rooms/tiny.py").write_text("_base_ = ['../_base_/model.py']\n")
    weights = [PTV3 / "tiny_weights.safetensors", folder / "model_best.pth"]
    subprocess.run([sys.executable, "-c", TRAINER, *weights], check=True)
    done = samerun(
        with_store(folder),
        *("pointcloud", "--config-file", "configs/rooms/tiny.py", "--weight", "model_best.pth"),
        *("--options", "model.backbone.enable_flash=True", "model.backbone.drop_path=0"),
        *("--revision", "1.5.1", "--input", PTV3 / "tiny_case.npz", "--warmup", 1, "--runs", 4),
        *("--save-logits", "out.npy", "--threads", 1, "--json", "--check"),
    )
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(folder=folder, result=strict_json(done.stdout))


def test_a_pointcept_config_and_checkpoint_give_pointcepts_logits_and_flops(golden):
    expected = np.load(PTV3 / "tiny_case.npz")["logits_v151_flash"]
    assert np.load(golden.folder / "out.npy") == pytest.approx(expected, abs=1e-4)
    result, (size,) = golden.result, golden.result["sizes"]
    assert (result["flops"], result["params"]) == (22_407_416 + 5_532_416 + 13_532_192, 162_929)
    assert sum(stage["flops"] for stage in size["stages"]) == result["flops"]
    assert size["voxels_by_level"] == [473, 206, 64]
    times = [1000 * sample["candidate"]["phases_s"]["forward"] for sample in size["samples"]]
    assert [sample["round"] for sample in size["samples"]] == [0, 0, 1, 1]
    assert result["latency_ms"]["processes"] == 2 and result["kernels"].startswith("compiled")
    assert (len(times), result["latency_ms"]["median"]) == (4, pytest.approx(np.median(times)))


def test_the_run_has_the_config_the_checkpoints_hash_and_the_picture(golden):
    store = Stored(golden.folder)
    run = store.client.get_run(golden.result["run_id"])
    digest = hashlib.sha256((golden.folder / "model_best.pth").read_bytes()).hexdigest()
    assert run.data.params["resolved.weights_sha256"] == digest
    assert run.data.params["resolved.revision"] == "v1.5.1"
    assert run.data.metrics["latency_ms/median"] == golden.result["latency_ms"]["median"]
    config = json.loads(store.artifact(run, "config.json").read_text())
    assert (config["model"]["backbone"]["enable_flash"], config["wandb_key"]) == (True, "REDACTED")
    assert store.artifact(run, "cloud.png").read_bytes().startswith(b"\x89PNG")


def test_it_reproduces_without_its_config_files(golden):
    shutil.rmtree(golden.folder / "configs")
    done = samerun(golden.folder, "reproduce", golden.result["run_id"], "--json")
    assert (done.returncode, strict_json(done.stdout)["verdict"]) == (0, "identical"), done.stderr


def test_the_entry_point_measures_a_binary_checkpoint_on_the_validation_set_at_two_sizes(golden):
    folder, scan = golden.folder, generate_room(900, 0.02, 0)
    (folder / "data" / "val").mkdir(parents=True)
    torch.save(scan.arrays, folder / "data" / "val" / "scene0.pth")
    state = load_file(PTV3 / "tiny_weights.safetensors")
    layer = "backbone.enc.enc0.block0.attn.qkv"
    del state[f"{layer}.bias"]
    torch.save(state | {f"{layer}.scale": torch.tensor(0.1)}, folder / "binary.pth")
    (folder / "b.py").write_text(f"model = {ptv3_model()!r}\ndata = dict(val=dict(data_root='x'))")
    options = {"config_file": "b.py", "options": "data.val.data_root=data weight=binary.pth"}
    options |= {"num_points": "600,200", "runs": 3, "threads": 1, "save_input": "in.npz"}
    done = entry_point(folder, "pointcloud", options)
    assert done.returncode == 0, done.stderr
    store = Stored(folder)
    result = store.result(store.parents()[-1])
    assert [size["num_points"] for size in result["sizes"]] == [200, 600]
    assert (result["bops"], result["binary"]["calibrated_layers"]) == (2 * 600 * 8 * 24, 0)
    assert result["sizes"][1]["against_float"]["float_flops"] == result["flops"] + result["bops"]
    assert result["binary"]["float_bytes"] - result["binary"]["packed_bytes"] == 192 * 4 - 24 - 4
    assert [row["layer"] for row in result["binary"]["layer_alone"]] == [
        "float",
        "simulated",
        "packed",
    ]
    saved = np.load(folder / "in.npz")
    assert saved["feat"][:, 3:] == pytest.approx(scan.arrays["normal"][saved["index"]])
    assert not PINNED - key_paths(result) - key_paths(golden.result)


def measure(golden, *options, **variables):
    quick = "--warmup=0", "--runs=2", "--threads=1", "--json"
    done = samerun(golden.folder, "pointcloud", *quick, *options, **variables)
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def test_utonia_gives_pointcepts_logits_without_a_compiler_and_says_so(golden):
    (golden.folder / "m3.py").write_text(f"model = {ptv3_model('m3_decoder')!r}")
    files = f"--weight={PTV3}/m3_decoder_weights.safetensors", f"--input={PTV3}/m3_decoder_case.npz"
    result = measure(golden, "--config-file=m3.py", *files, "--save-logits=m3.npy", CC="false")
    with np.load(PTV3 / "m3_decoder_case.npz") as case:
        assert np.load(golden.folder / "m3.npy") == pytest.approx(case["logits"], abs=1e-4)
    assert (result["flops"], result["random_classes"]) == (
        13_992_984 + 10_025_784 + 2_927_616,
        None,
    )
    assert result["kernels"] == "PyTorch's" and "no C compiler" in result["notes"][0]


def test_a_lone_encoder_is_timed_in_bfloat16_and_its_classes_are_disowned(golden):
    (golden.folder / "m2.py").write_text(f"model = {ptv3_model('m2_linear')!r}")
    state = load_file(PTV3 / "m2_linear_weights.safetensors")
    encoder = {n.removeprefix("backbone."): t for n, t in state.items() if "seg_head" not in n}
    torch.save({"config": {}, "state_dict": encoder}, golden.folder / "sonata.pth")
    options = "--weight=sonata.pth", "--dtype=bfloat16", "--num-points=500", "--kernels=torch"
    result = measure(golden, "--config-file=m2.py", *options)
    assert result["random_classes"] == "sonata.pth has only an encoder"
    assert result["sizes"][0]["against_float"]["label_agreement"] > 0.9


HEIGHT = """
import torch
def build():
    layer = torch.nn.Conv1d(3, 2, 1)  # class 1 from 0.5 up
    layer.weight.data = torch.tensor([[0.0, 0, 0], [0, 0, 1]])[:, :, None]
    layer.bias.data = torch.tensor([0.5, 0])
    return layer
"""


def test_a_users_model_is_paired_labels_each_point_and_is_scored(golden):
    folder = golden.folder
    (folder / "height.py").write_text(HEIGHT)
    (folder / "tiny.py").write_text(f"model = {ptv3_model()!r}")
    rows = ["7,0,0,0", "7.001,0,0,0", "nan,0,0,0", "8,0,0,1", "7,0,1,1", "8,1,1,1", "8,2,1,-1"]
    (folder / "scan.csv").write_text("x,y,z,label\n" + "\n".join(rows))
    options = "--model=height.py:build", "--input=scan.csv", "--save-labels=out.PLY"
    result = measure(golden, "--config-file=tiny.py", "--kernels=torch", *options)
    points = plyfile.PlyData.read(folder / "out.PLY", mmap=False)["vertex"]
    assert points["label"].tolist() == [0, 0, -1, 0, 1, 1, 1]
    np.testing.assert_equal(points["x"], [7, 7.001, np.nan, 8, 7, 8, 8])
    assert result["miou"] == pytest.approx(2 / 3) and result["accuracy"]["points"] == 5
    assert (result["flops"], result["params"]) == (2 * 5 * 3 * 2, 8)
    assert result["feeding"]["layout"] == "BCN"
    assert result["sizes"][0]["against_ptv3"]["params"] == 162_929


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"--weight {PTV3}/tiny_weights.safetensors", "--revision v1.5.1"),
        ("--weight absent.pth", "Cannot read the checkpoint"),
        ("--input absent.ply", "Cannot read"),
        (f"--input {PTV3}/tiny_case.npz --num-points 9", "crops one cloud"),
        (f"--input {PTV3}/tiny_case.npz --options model.backbone.in_channels=4", "has 6 channels"),
        ("--save-labels a.pcd", "ends in .ply, .las"),
        ("--binarize --dtype bfloat16", "Choose one"),
        ("--model-layout NC", "need a --model"),
        ("--runs 2 --processes 3", "give 3 or more"),
        ("--options model.backbone.type=PT-v3m2 --revision v1.5.1", "came after v1.5.1"),
        ("--options oops", "a.b=c"),
        ("--options", "it is empty"),
        ("--save-logits absent/a.npy", "--save-logits"),
    ],
)
def test_a_mistake_is_told_before_a_run_is_made(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, ["pointcloud", *arguments.split()])
    assert done.exit_code == 2 and message in done.stderr
    assert not list(tmp_path.iterdir())
