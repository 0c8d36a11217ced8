import io
import math
import subprocess
import sys

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from support import ROOT, SHAPE, spec, survivors, tiny

from toolkit.backends import devices
from toolkit.backends.pool import running
from toolkit.core.errors import InputError, SamerunError, WorkerError
from toolkit.measure.counts import count_operations
from toolkit.parity.batches import Batches
from toolkit.parity.zoo import resolve_model
from toolkit.worker import wire

BATCH = Batches(0, 2, SHAPE).training(0, classes=5)


def build(worker, model, dtype="float32"):
    worker.call("build", source=model.for_worker(), seed=0, dtype=dtype, learning_rate=1e-3)


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_an_array_crosses_the_wire_bit_for_bit(array):
    stream = io.BytesIO()
    wire.send(stream.write, {"nested": [array.T, "text"]})
    stream.seek(0)
    found, text = wire.receive(stream.readinto)["nested"]
    assert (found.dtype, found.shape, text) == (array.dtype, array.T.shape, "text")
    assert found.tobytes() == array.T.tobytes()


def test_objects_are_not_sent():
    with pytest.raises(TypeError):
        wire.send(io.BytesIO().write, np.array([object()]))


def test_loss_and_first_update_follow_their_formulas(workers):
    for worker in workers:
        build(worker, tiny("clean"), "float64")
        answer = worker.call("trainer.differentiate", **BATCH)
        rows = zip(answer["output"], BATCH["labels"], strict=True)
        losses = [math.log(np.exp(row).sum()) - row[label] for row, label in rows]
        assert answer["loss"] == pytest.approx(sum(losses) / 2, rel=1e-12)
        gradient = worker.call("trainer.read", kind="gradient", names=["head.bias"])["head.bias"]
        worker.call("trainer.update", keep=True)
        update = worker.call("trainer.read", kind="update", names=["head.bias"])["head.bias"]
        assert update == pytest.approx(-1e-3 * gradient / (abs(gradient) + 1e-8), rel=1e-6)


def test_the_wrong_input_shape_is_the_users_mistake(workers):
    for worker in workers:
        build(worker, tiny("clean"))
        with pytest.raises(InputError, match=r"shape \(2, 3, 16, 16\).*Check --input-shape"):
            worker.call("trainer.check_input", inputs=np.ones((2, 3, 16, 16), np.float32))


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
    with running([spec("torch", tmp_path)]) as (worker,):
        build(worker, tiny(model))
        worker.spec = spec("torch", tmp_path, timeout_s=1 if model == "hangs" else 120)
        with pytest.raises(WorkerError, match=message):
            worker.call("trainer.differentiate", **BATCH)
    assert not psutil.pid_exists(worker.pid)
    assert logged in worker.spec.log_path.read_text()


def test_a_busy_worker_dies_with_a_host_that_gets_sigkill(tmp_path):
    script = f"""
import pathlib, test_workers as t
with t.running([t.spec("torch", pathlib.Path({str(tmp_path)!r}))]) as (worker,):
    t.build(worker, t.tiny("hangs"))
    worker.submit("trainer.differentiate", **t.BATCH)
    print(worker.pid, flush=True)
    worker.result()
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT / "tests", stdout=-1) as host:
        worker = psutil.Process(int(host.stdout.readline()))
        host.kill()
    assert not survivors([worker])


@pytest.mark.parametrize("backend", ["torch", "oneflow"])
def test_counters_agree_with_the_published_figures_of_resnet18(tmp_path, backend):
    with running([spec(backend, tmp_path)]) as (worker,):
        counts = count_operations(worker, resolve_model("resnet18").for_worker(), (3, 224, 224))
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
    with running([spec("oneflow", tmp_path)]) as (worker,):
        counts = count_operations(worker, model.for_worker(), (3, 64, 64))
    assert [count.status for count in counts] == statuses
    assert (counts[1].flops, counts[1].params) == (None, None)
    assert counts[1].error


@pytest.mark.parametrize("driver", [False, True])
def test_without_a_gpu_auto_says_why_and_cuda_is_refused(tmp_path, monkeypatch, driver):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: driver)
    why = "sees no usable GPU" if driver else "no NVIDIA driver"
    choice = devices.choose_device("auto", [spec("oneflow", tmp_path)])
    assert (choice.name, why in choice.reason) == ("cpu", True)
    with pytest.raises(SamerunError, match=why):
        devices.choose_device("cuda", [spec("oneflow", tmp_path)])
