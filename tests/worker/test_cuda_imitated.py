"""What only a GPU does, imitated on a CPU. `make gpu-test` has the real thing."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from examining import examined
from support import spec, tiny
from torch.autograd import DeviceType

from toolkit.backends import devices
from toolkit.backends.pool import Pool
from toolkit.backends.ranks import running_ranks
from toolkit.core.errors import InputError, SamerunError
from toolkit.features.crnn.launch import Launch
from toolkit.features.crnn.worker import CrnnWorker, mixed_precision
from toolkit.features.ops.bench import Benches
from toolkit.features.ops.catalogue import CATALOGUE
from toolkit.features.ops.checking import check_case
from toolkit.parity.zoo import ModelSource
from toolkit.worker.breakdown import Breakdown
from toolkit.worker.protocols import Cut, Scene
from toolkit.worker.runners.pytorch import TorchRunner

ASSERTED = "CUDA error: device-side assert triggered"
SIDES = [spec("torch", "reference"), spec("torch")]


@pytest.fixture
def pool(tmp_path):
    return Pool(tmp_path, in_process=True)


@pytest.fixture
def fail_kernel(monkeypatch):
    """Return a function after which the runner that waits next fails for the rest of its life."""
    queued, spoilt = [], []

    def synchronize(runner):
        spoilt.extend(runner for _ in queued)
        queued.clear()
        if runner in spoilt:
            raise RuntimeError(ASSERTED)

    monkeypatch.setattr(TorchRunner, "synchronize", synchronize)
    return lambda: queued.append(True)


def test_the_case_after_a_failed_kernel_gets_fresh_workers(pool, monkeypatch, fail_kernel):
    bad, good = (next(iter(CATALOGUE[name].cases(0))) for name in ("sin", "cos"))
    monkeypatch.setattr(torch, "sin", lambda x: fail_kernel() or x)
    with Benches(pool, SIDES, "cpu", 60) as sides:
        found = [check_case(sides, case, 0, "cpu") for case in (bad, good)]
    assert [result.parity for result in found] == ["refused", "match"]
    assert ASSERTED in found[0].note


def test_a_probe_that_fails_a_kernel_does_not_hide_the_next_ones_fault(
    pool, tmp_path, monkeypatch, fail_kernel
):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Conv2d):\n"
        "    def forward(self, x):\n"
        "        if len(x) == 1: torch.fail_kernel()\n"
        "        return super().forward(x.clamp(-self.limit, self.limit)).mean((2, 3))\n"
        "def build(limit=1e9):\n"
        "    (net := Net(3, 4, 1)).__class__ = type('Limited', (Net,), {'limit': limit})\n"
        "    return net\n"
        "def clamped(): return build(8)\n"
    )
    monkeypatch.setattr(torch, "fail_kernel", fail_kernel, raising=False)
    monkeypatch.setattr("examining.Pool", lambda _: pool)
    models = [ModelSource(name, tmp_path / "net.py") for name in ("build", "clamped")]
    with pool.running(SIDES) as workers:
        first = workers[0]
        parity = examined(workers, models)
        assert not first.alive
    assert {stage.name: stage.verdict for stage in parity.stages}["probes"] == "mismatch"
    assert ASSERTED not in parity.reason


@pytest.mark.parametrize(
    ("device", "has_bfloat16", "expected"),
    [
        ("cpu", False, (torch.bfloat16, False)),
        ("cuda", True, (torch.bfloat16, True)),
        ("cuda", False, (torch.float16, True)),
    ],
)
def test_any_gpu_scales_the_loss(monkeypatch, device, has_bfloat16, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _: has_bfloat16)
    assert mixed_precision(torch.device(device)) == expected


@pytest.mark.parametrize(
    "line", ["cudnn.allow_tf32 = True", "cudnn.conv.fp32_precision = 'tf32'"], ids=["old", "new"]
)
def test_the_settings_that_a_models_file_makes_are_the_ones_recorded(pool, tmp_path, line):
    (tmp_path / "net.py").write_text(
        "import torch\nfrom torch.backends import cudnn\n"
        f"def build():\n    {line}\n    cudnn.benchmark = True\n    return torch.nn.ReLU()\n"
    )
    for models in ([ModelSource("build", tmp_path / "net.py")], []):  # as a loader's worker has
        with pool.running(SIDES[:1]) as (worker,):
            assert not worker.info.numerics["tf32"]
            for model in models:
                worker.runner.load(model.spec, 0, "float32")
        numerics = pool.described["reference"].numerics
        assert (numerics["tf32"], numerics["cudnn_benchmark"]) == (True, True)


@pytest.mark.parametrize(("supported", "is_blamed"), [(12040, True), (13000, False)])
def test_a_driver_too_old_for_the_build_is_named(pool, monkeypatch, supported, is_blamed):
    driver = SimpleNamespace(nvmlSystemGetCudaDriverVersion=lambda: supported)
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(devices, "ask_driver", lambda ask: ask(driver, []))
    monkeypatch.setattr(torch, "__version__", "2.14.1+cu130")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SamerunError, match="sees no usable GPU") as raised:
        devices.choose_device(pool, "cuda", SIDES[:1])
    assert ("Update the driver to 580" in str(raised.value)) == is_blamed


def test_onnx_runtime_without_its_cuda_provider_names_the_package(pool, monkeypatch):
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(SamerunError, match="needs the package onnxruntime-gpu"):
        devices.choose_device(pool, "cuda", [spec("onnxruntime")])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_crnn_takes_repeatable_kernels_on_a_gpu_only(monkeypatch, device):
    monkeypatch.setattr(torch, "use_deterministic_algorithms", switch := mock.Mock())
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)
    (runner := TorchRunner(1)).device = device
    CrnnWorker(runner)
    assert switch.mock_calls == ([mock.call(True, warn_only=True)] if device == "cuda" else [])


@pytest.fixture
def two_gpus(monkeypatch):
    """Return what notes each rank's steps, in order."""
    steps = mock.Mock(**{"compute.return_value": "a card"})
    monkeypatch.setattr(Pool, "_is_local", lambda *_: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", steps.choose)
    monkeypatch.setattr(TorchRunner, "use_device", steps.compute)
    monkeypatch.setattr(torch.distributed, "init_process_group", steps.join)
    return steps


def test_a_rank_takes_its_gpu_before_it_computes_and_joins_with_the_timeout(pool, two_gpus):
    with running_ranks(pool, spec("torch", timeout_s=7200), "cuda", 2, "file:///meeting", "nccl"):
        pass
    call, patience = mock.call, timedelta(hours=2)
    assert two_gpus.mock_calls == [
        *(call.choose(0), call.compute("cuda"), call.choose(1), call.compute("cuda")),
        *(call.join("nccl", "file:///meeting", patience, 2, rank) for rank in (0, 1)),
    ]


def test_under_a_launcher_even_the_trial_of_the_device_is_on_the_ranks_own(
    pool, two_gpus, monkeypatch
):
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    launch = Launch(4, None, "env://", rank=3, local_rank=1, local_size=2)
    assert devices.choose_device(pool, "auto", [launch.placed(SIDES[0])]).name == "cuda"
    call = mock.call
    assert two_gpus.mock_calls == [call.compute("cpu"), call.choose(1), call.compute("cuda")]
    with pytest.raises(InputError, match=r"GPU of its own.*shows 2.*--device cpu"):
        devices.choose_device(pool, "auto", [replace(launch, local_rank=2).placed(SIDES[0])])


def profiled(monkeypatch, events):
    """Return a runner whose profiler has seen these: a name, where, microseconds on the GPU."""
    listed = [
        SimpleNamespace(
            key=name,
            device_type=where,
            is_user_annotation="#" in name,
            device_time_total=us,
            self_device_time_total=us,
        )
        for name, where, us in events
    ]
    profile = mock.MagicMock()
    profile().__enter__.return_value = SimpleNamespace(
        events=lambda: listed, key_averages=lambda: listed
    )
    monkeypatch.setattr(torch.profiler, "profile", profile)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    (runner := TorchRunner(1)).device = "cuda"
    return runner


STEP = [
    ("Optimizer.step#Adam.step", DeviceType.CUDA, 50),
    ("aten::add_", DeviceType.CPU, 30),
    ("void at::native::vectorized_elementwise_kernel<4>", DeviceType.CUDA, 30),
]


def test_kernel_time_leaves_out_the_annotation_around_the_kernels(monkeypatch):
    assert profiled(monkeypatch, STEP * 5).kernel_s(lambda: None) == pytest.approx(30e-6)


def test_a_kernel_counts_only_under_its_operator(monkeypatch):
    (runner := profiled(monkeypatch, STEP)).phases = {"forward": lambda: None}
    found = Breakdown(runner).operators(1)
    assert {name: s for name, s in found.items() if "::" in name} == {"aten::add_": 30e-6}


def test_a_replay_keeps_each_tensor_on_its_own_device():
    """The runner's device is `meta`, on which nothing has values, and the model's is the CPU."""
    (runner := TorchRunner(1)).load(tiny("clean").spec, 0, "float32")
    scene = Scene(np.ones((2, 3, 8, 8), np.float32))
    stop = runner.replay(scene, [("", 1), ("head", 1)], backward=True, draws=False)
    runner.device, places = "meta", []
    while stop.place:
        places.append(stop.place[:2])
        stop = runner.resume([Cut(0, key=len(places), tracked=True)])
    runner.end_replay()
    assert not stop.failure and ("exit", "head") in places
