"""The checks of `pointcloud`: the base model on a GPU, and a tiny one on a CPU."""

import json
from pathlib import Path

from .rig import MODELS, check, expect

_TINY = Path(__file__).parents[1] / "golden" / "ptv3" / "tiny_config.json"
_NEEDS = "safetensors", "scipy"


def measured(rig, is_tiny=False, **options):
    """Return the measurement of its one size."""
    import numpy as np

    from recipes.pointcloud import pointcloud
    from toolkit.features.pointcloud.config import cloud_config
    from toolkit.features.pointcloud.inputs import prepare_inputs
    from toolkit.features.pointcloud.job import Measuring

    given = {"num_points": 50_000, "processes": 1, "time_budget": 5}
    if is_tiny or rig.device == "cpu":
        (file := rig.folder / "tiny.py").write_text(f"model = {json.loads(_TINY.read_text())}")
        given |= {"config_file": file, "num_points": 500, "runs": 3, "warmup": 1}
    with rig.parsed(pointcloud, **given | options) as (context, parsed):
        config = cloud_config(context, parsed)
        result = Measuring(config, prepare_inputs(config, rig.pool), rig.pool).run()
    (size,) = result.sizes
    expect("whether all logits are finite", bool(np.isfinite(size.logits).all()), True)
    return size


def figures(size):
    kept = "num_points", "flops", "bops", "latency_ms", "memory", "matmul_share", "against_float"
    return {name: getattr(size, name) for name in kept}


@check(*_NEEDS)
def cloud_against_the_cpu(rig):
    """A CPU and a GPU take other kernels, which must give the same logits and counts."""
    ours = measured(rig, is_tiny=True, device="cpu", kernels="torch")
    theirs = measured(rig, is_tiny=True)
    error = float(abs(theirs.logits - ours.logits).max() / abs(ours.logits).max())
    expect(f"whether an error of {error:.1e} is rounding", error < 1e-4, True)
    expect("the FLOPs", theirs.flops, ours.flops)
    return {"relative_error": error}


@check(*_NEEDS, is_timed=True)
def cloud_float(rig):
    size = measured(rig)
    expect("whether it was timed against a product", size.matmul_share is not None, True)
    return figures(size)


@check(*_NEEDS, is_timed=True)
def cloud_bfloat16(rig):
    size = measured(rig, dtype="bfloat16")
    agreement = size.against_float.label_agreement
    expect(f"whether {agreement:.0%} of float32's labels is enough", agreement > 0.8, True)
    return figures(size)


@check(*_NEEDS, is_timed=True, is_slow=True)
def cloud_binary(rig):
    size = measured(rig, binarize="yes")
    expect("its FLOPs and BOPs", size.flops + size.bops, size.against_float.float_flops)
    expect("whether it has binary operations", size.bops > 0, True)
    return figures(size)


@check(*_NEEDS, is_timed=True)
def cloud_own_model(rig):
    """Its layout is found, although the wrong ones index out of range."""
    size = measured(rig, is_tiny=True, model=f"{MODELS}:neighbourly")
    expect("the FLOPs", size.flops, 2 * size.num_points * 3 * 5)
    return figures(size)
