import math
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image
from support import ROOT, SHAPE, spec, survivors, tiny

from toolkit.backends import devices
from toolkit.backends.pool import Pool
from toolkit.core.errors import InputError, SamerunError, WorkerError
from toolkit.features.speed.worker import LoaderBench
from toolkit.measure.counts import count_operations
from toolkit.parity.batches import Batches
from toolkit.parity.zoo import ModelSource, resolve_model
from toolkit.worker import server

BATCH = Batches(0, 2, SHAPE).training(0, classes=5)


def build(worker, model, dtype="float32"):
    worker.runner.load(model.spec, 0, dtype)
    worker.trainable.start_training(1e-3)


def test_loss_and_first_update_follow_their_formulas(workers):
    for worker in workers:
        build(worker, tiny("clean"), "float64")
        answer = worker.trainable.differentiate(BATCH)
        rows = zip(answer.output, BATCH.labels, strict=True)
        losses = [math.log(np.exp(row).sum()) - row[label] for row, label in rows]
        assert answer.loss == pytest.approx(sum(losses) / 2, rel=1e-12)
        gradient = worker.trainable.read("gradient", ["head.bias"])["head.bias"]
        update = worker.trainable.update_some(["head.bias"], remember=False)["head.bias"]
        assert update == pytest.approx(-1e-3 * gradient / (abs(gradient) + 1e-8), rel=1e-6)


def test_a_pytorch_model_on_the_default_candidate_is_told_to_choose_another(workers):
    with pytest.raises(InputError, match="For a PyTorch model, give another --candidate"):
        build(workers[1], ModelSource("build", ROOT / "examples/port/net.py"))


def test_the_wrong_input_shape_is_the_users_mistake(workers):
    for worker in workers:
        build(worker, tiny("clean"))
        with pytest.raises(InputError, match=r"shape \(2, 3, 16, 16\).*Check --input-shape"):
            worker.trainable.check_input(np.ones((2, 3, 16, 16), np.float32), "steady")


@pytest.mark.parametrize(
    ("model", "message", "logged"),
    [
        ("hangs", "hung.*raise --timeout", "tiny.py"),
        ("is_killed", "died.*memory ran out", ""),
        ("aborts_in_float32", "died.*signal 6", "last words"),
        ("asks_for_too_much", "ran out of memory", "allocate"),
    ],
)
def test_a_failed_worker_is_explained_and_gone(tmp_path, model, message, logged):
    backend = "torch" if model == "asks_for_too_much" else "oneflow"  # which starts sooner
    with Pool(tmp_path).running([spec(backend)]) as (worker,):
        build(worker, tiny(model))
        worker.spec = spec(backend, timeout_s=1 if model == "hangs" else 120)
        with pytest.raises(WorkerError, match=message):
            worker.trainable.differentiate(BATCH)
    assert not psutil.pid_exists(worker.pid)
    assert logged in (tmp_path / "candidate.log").read_text()


def test_a_process_that_a_model_started_ends_with_its_worker(tmp_path):
    (tmp_path / "net.py").write_text(
        "import subprocess, oneflow\n"
        "def build():\n"
        "    subprocess.Popen(['sleep', '60'])\n"
        "    return oneflow.nn.Linear(2, 2)\n"
    )
    with Pool(tmp_path).running([spec("oneflow")]) as (worker,):
        worker.runner.load(ModelSource("build", tmp_path / "net.py").spec, 0, "float32")
        children = psutil.Process(worker.pid).children()
    assert children and not survivors(children)


@pytest.mark.parametrize(
    ("backend", "method"),
    [
        ("oneflow", "spawn"),  # which starts sooner
        pytest.param("torch", "spawn", marks=pytest.mark.thorough),
        pytest.param("torch", "forkserver", marks=pytest.mark.thorough),
    ],
)
def test_a_loader_works_where_python_does_not_fork(tmp_path, backend, method):
    (tmp_path / "net.py").write_text(
        f"import multiprocessing, {backend}\n"
        f"multiprocessing.set_start_method({method!r}, force=True)\n"
        f"build = {backend}.nn.ReLU\n"
    )
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    with Pool(tmp_path).running([spec(backend)]) as (worker,):
        worker.runner.load(ModelSource("build", tmp_path / "net.py").spec, 0, "float32")
        (bench := worker.attach(LoaderBench)).stage([tmp_path / "a.png"] * 2, 2, workers=1)
        assert bench.time_block(1).total_s > 0
        children = psutil.Process(worker.pid).children(recursive=True)
        assert any(f"multiprocessing.{method}" in " ".join(one.cmdline()) for one in children)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc/self/status")
def test_peak_memory_is_the_high_water_mark_whose_kb_are_1024_bytes(tmp_path, monkeypatch):
    (tmp_path / "status").write_text("VmPeak:\t 9000 kB\nVmHWM:\t 3072 kB\nVmRSS:\t 2000 kB\n")
    monkeypatch.setattr(server, "Path", lambda _: tmp_path / "status")
    assert server.Session().peak_resident_bytes() == 3 * 2**20


def test_a_busy_worker_dies_with_a_host_that_gets_sigkill(tmp_path):
    script = f"""
import pathlib, support
from toolkit.backends import pool, proxy
from toolkit.parity.batches import Batches
with pool.Pool(pathlib.Path({str(tmp_path)!r})).running([support.spec("oneflow")]) as (worker,):
    worker.runner.load(support.tiny("hangs").spec, 0, "float32")
    wait = proxy.begin(worker.runner.infer, Batches(0, 2, support.SHAPE).training(0, 5).inputs)
    print(worker.pid, flush=True)
    wait()
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT / "tests", stdout=-1) as host:
        worker = psutil.Process(int(host.stdout.readline()))
        host.kill()
    assert not survivors([worker])


@pytest.mark.parametrize("backend", ["torch", "oneflow"])
def test_counters_agree_with_the_published_figures_of_resnet18(tmp_path, backend):
    with (pool := Pool(tmp_path, in_process=True)).running([spec(backend)]) as (worker,):
        counts = list(count_operations(pool, worker, resolve_model("resnet18").spec, (3, 224, 224)))
    assert len(counts) == {"torch": 1, "oneflow": 2}[backend]
    for count in counts:  # torchvision publishes 1.814 GMACs, without BatchNorm and pooling
        assert count.macs == pytest.approx(1.814e9, rel=0.01)
        assert (count.flops, count.params) == (2 * count.macs, 11_689_512)


@pytest.mark.parametrize(
    ("model", "statuses"),
    [
        (resolve_model("mobilenet_v3_large"), ["ok", "failed"]),  # a KeyError in graph mode
        (tiny("aborts_on_one_sample"), ["failed", "failed"]),
    ],
)
def test_a_counter_that_fails_gives_no_number(tmp_path, model, statuses):
    with (pool := Pool(tmp_path, in_process=True)).running([spec("oneflow")]) as (worker,):
        counts = list(count_operations(pool, worker, model.spec, (3, 64, 64)))
    assert [count.status for count in counts] == statuses
    assert (counts[1].flops, counts[1].params) == (None, None)
    assert counts[1].error


@pytest.mark.parametrize("driver", [False, True])
def test_without_a_gpu_auto_says_why_and_cuda_is_refused(tmp_path, monkeypatch, driver):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: driver)
    why = "sees no usable GPU" if driver else "no NVIDIA driver"
    choice = devices.choose_device(Pool(tmp_path), "auto", [spec("oneflow")])
    assert (choice.name, why in choice.reason) == ("cpu", True)
    with pytest.raises(SamerunError, match=why):
        devices.choose_device(Pool(tmp_path), "cuda", [spec("oneflow")])
