"""Flax ports against their PyTorch twins, with real JAX in a worker of its own."""

import json
import linecache
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from examining import examined
from hypothesis import given
from hypothesis import strategies as st
from in_process import samerun
from support import ROOT, spec

from toolkit.backends.pool import Pool
from toolkit.core.errors import InputError
from toolkit.parity.input_files import inputs_of
from toolkit.parity.orders import best_axes
from toolkit.parity.zoo import ModelSource

thorough = pytest.mark.thorough
PORTS = ROOT / "benchmarks" / "mutation" / "flax_ports"
SMALL = ROOT / "tests" / "models" / "flax_ports.py"
_CATALOGUE = runpy.run_path(PORTS / "catalogue.py")
TWINS, MUTANTS = _CATALOGUE["TWINS"], _CATALOGUE["MUTANTS"]


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """JAX's threads would make it unsafe for later tests to fork this process."""
    apart = replace(spec("jax"), python=Path(sys.executable))
    pool = Pool(tmp_path_factory.mktemp("logs"), in_process=True)
    with pool.running([spec("torch", "reference"), apart]) as workers:
        yield workers


def against_twin(sides, port, file, step=1, **options):
    twin, function, taken = TWINS[port]
    if not isinstance(taken, tuple):
        taken, options = taken.shape[1:], options | {"inputs": inputs_of({"arr_0": taken})}
    models = [ModelSource(function, twin), ModelSource("build", file)]
    return examined(sides[::step], models[::step], taken, **options)


def pair(sides, twin, port, shape, **options):
    models = [ModelSource(twin, SMALL.with_name("flax_twins.py")), ModelSource(port, SMALL)]
    return examined(sides, models, shape, **{"probes": "none", "steps": 1} | options)


def marked(names, quick):
    return [pytest.param(name, marks=[] if name in quick else thorough) for name in names]


@pytest.mark.parametrize("port", marked(TWINS, ["decoder"]))
def test_a_port_matches_with_no_map(sides, port):
    parity = against_twin(sides, port, PORTS / f"{port}.py")
    assert (parity.verdict, len(parity.stages)) == ("match", 6), parity.reason
    assert {"gradients", "update"} <= {check.quantity for check in parity.checks}


_QUICK = "a flatten with the channels last", "BatchNorm's default momentum"


@pytest.mark.parametrize("name", marked(MUTANTS, _QUICK))
def test_a_fault_gets_its_layer_its_line_and_its_setting(sides, name, tmp_path):
    mutant = MUTANTS[name]
    parity = against_twin(sides, mutant.port, mutant.write(tmp_path), probes="none", steps=1)
    assert {fault.layer for fault in parity.faults} == set(mutant.layers), parity.reason
    for fault in parity.faults:
        file, _, line = fault.source.rpartition(":")
        assert mutant.line in linecache.getline(file, int(line))
        assert not mutant.setting or (fault.cured and list(fault.settings) == [mutant.setting])


@thorough
def test_flax_may_be_the_reference(sides, tmp_path):
    assert against_twin(sides, "decoder", PORTS / "decoder.py", -1).verdict == "match"
    mutant = MUTANTS["SAME padding at stride 2"].write(tmp_path)
    (fault,) = against_twin(sides, "resnet", mutant, -1, probes="none").faults
    assert (fault.layer, fault.settings) == ("Block_1.Conv_0", {"padding": ("SAME", 1)})
    assert fault.cured is None


@pytest.mark.parametrize(
    ("twin", "port", "shape"),
    [
        ("cube", "channels_first_port", (4, 4, 4)),
        *(
            pytest.param(*case, marks=thorough)
            for case in [
                ("cube", "cube_port", (4, 4, 4)),
                ("cube", "channels_first_port", (4, 5, 6)),
                ("sound", "sound_port", (2, 9)),
                ("square", "jitted_port", (6,)),
                ("square", "untraceable_port", (6,)),
                ("encoder", "rematerialised_port", (5, 8)),
            ]
        ),
    ],
)
def test_other_ways_to_write_a_port_match(sides, twin, port, shape):
    parity = pair(sides, twin, port, shape)
    assert parity.verdict == "match", parity.reason


def test_a_conversion_is_taken_in_flaxs_own_layout(sides):
    def converted(function):
        return pair(sides, "square", "square_port", (6,), convert=ModelSource(function, SMALL))

    assert converted("converted").verdict == "match"
    (fault,) = converted("converted_without_transposing").faults
    assert fault.layer == "0" and "another weight" in fault.cause
    with pytest.raises(InputError, match=r"last.kernel, of shape \(3, 6\).* shape \(6, 3\)"):
        converted("converted_wrongly")


@thorough
def test_linen_keeps_the_variables_that_it_comes_with(sides):
    assert pair(sides, "square", "loaded_port", (6,), own_weights=True).verdict == "match"
    assert pair(sides, "square", "square_port", (6,), own_weights=True).verdict == "mismatch"


@thorough
def test_bfloat16_must_be_declared(sides):
    (fault,) = pair(sides, "square", "hidden_bfloat16_port", (6,)).faults
    assert fault.layer == "0" and "computes in bfloat16" in fault.cause
    assert pair(sides, "square", "square_port", (6,), candidate_dtype="bfloat16").verdict == "match"


def test_what_is_no_flax_model_or_cannot_run_is_the_users_mistake(sides):
    with pytest.raises(InputError, match=r"returned a builtins.dict.* nnx.Module"):
        pair(sides, "square", "no_model", (6,))
    with pytest.raises(InputError, match=r"Candidate \(jax\): The model cannot run"):
        pair(sides, "square", "failing_port", (6,))


def test_the_command_knows_a_flax_file_and_times_it_compiled(tmp_path):
    port = "from flax import linen\ndef build(): return linen.Sequential([linen.Dense(3)])"
    (tmp_path / "port.py").write_text(port)
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(6, 3)")
    done = samerun(
        tmp_path,
        *["compare", "--model=net.py:build", "--candidate-model=port.py:build", "--input-shape=6"],
        *["--threads=1", "--steps=1", "--probes=none", "--time-budget=0.2", "--check", "--json"],
        f"--candidate-python={sys.executable}",
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    side, timed = result["sides"]["candidate"], result["speed"]["sides"]["candidate"]
    assert (side["backend"], result["mode"], list(timed["phases_ms"])) == ("jax", "train", ["step"])
    assert side["compile_s"] > 0 and timed["step_ms"] > 0


@given(st.lists(st.integers(2, 4), min_size=3, max_size=5), st.booleans())
def test_the_channels_are_found_by_the_values_where_shapes_say_nothing(shape, is_last):
    ours = np.random.default_rng(0).normal(size=shape)
    theirs = np.moveaxis(ours, 1, -1) if is_last else ours
    axes = best_axes(theirs, [ours])
    assert np.array_equal(theirs.transpose(axes) if axes else theirs, ours)
