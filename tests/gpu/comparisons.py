"""The checks of `compare`. Each imports what it needs, so a missing package fails only those."""

from .rig import MODELS, check, expect


def compared(rig, model, other=None, **options):
    from recipes.compare import compare
    from recipes.options.comparison import comparisons
    from toolkit.features.compare.job import Comparison

    shape = "3,8,8" if model == "convolutional" else "6,8"
    usual = {"candidate": "torch", "input_shape": shape, "steps": 2, "time_budget": 0}
    usual |= {"model": f"{MODELS}:{model}", "candidate_model": f"{MODELS}:{other or model}"}
    with rig.parsed(compare, **usual | options) as (context, given):
        ((_, config),) = comparisons(context, given, of_commits=False)
    result = Comparison(config, rig.pool, rig.folder).run()
    expect("the candidate's device", result.sides["candidate"].device, rig.device)
    return result


def matching(result):
    parity = result.parity
    expect(f"the verdict ({parity.reason})", parity.verdict, "match")
    expect("why float64 failed", result.float64_error, None)
    return {"rule": parity.rule, "largest_error": parity.largest_error, "untested": parity.untested}


def blaming(result, layer):
    expect("the faulty layers", {fault.layer for fault in result.parity.faults}, {layer})
    return {"error": result.parity.faults[0].error}


def timed_beside_others(rig, *models, **options):
    """Its times are not kept, because other checks share the GPU."""
    result = compared(rig, *models, time_budget=rig.seconds(2), **options)
    expect("the sides that were timed", list(result.speed.sides), ["reference", "candidate"])
    return result


@check()
def training(rig):
    """It matches itself in every stage, and its float32 steps repeat to the last bit."""
    result = compared(rig, "sequence")
    expect("the stages' verdicts", {stage.verdict for stage in result.parity.stages}, {"match"})
    steps = result.precision.steps
    ours, theirs = [s.reference_loss for s in steps], [s.candidate_loss for s in steps]
    expect("the number of float32 steps", len(steps), 2)
    expect("the candidate's float32 losses", theirs, ours)
    numerics = rig.pool.described["candidate"].numerics
    expect("TF32", numerics["tf32"], False)
    expect("determinism", numerics["deterministic_algorithms"], rig.device == "cuda")
    return matching(result) | {"float32_errors": result.precision.reference_errors}


@check()
def against_the_cpu(rig):
    return matching(compared(rig, "sequence", reference_device="cpu"))


@check()
def inference(rig):
    """One probe fails a kernel, and the others must still pass."""
    result = compared(rig, "positions", mode="infer")
    expect("the mode", result.mode, "infer")
    stages = {stage.name: stage for stage in result.parity.stages}
    expect(f"the probes' verdict ({stages['probes'].reason})", stages["probes"].verdict, "match")
    return matching(result)


@check()
def fault_location(rig):
    return blaming(compared(rig, "sequence", "sequence_with_wrong_eps"), "norm")


@check(is_timed=True)
def timing(rig):
    """A planted slowdown is found, with its module and its operator."""
    result = compared(rig, "linear", "slowed", probes="none", time_budget=max(5, rig.seconds(15)))
    speed = result.speed
    expect("the verdict on speed", speed.verdict, "slower")
    expect("the costliest module", [share.name for share in speed.modules[:1]], ["1"])
    expect("the costliest operator", [share.name for share in speed.operators[:1]], ["aten::mm"])
    kept = "ratio", "interval", "sides", "modules", "operators"
    return {name: getattr(speed, name) for name in kept} | {"memory": result.memory}


@check()
def reduced_precision(rig):
    found = {}
    for dtype in ("bfloat16", "float16"):
        result = compared(rig, "convolutional", candidate_dtype=dtype, probes="none")
        expect("the rule", result.parity.rule, dtype)
        found[dtype] = matching(result)
    return found


@check("jax", "flax", "optax")
def flax_port(rig):
    port = f"{MODELS.with_name('ports.py')}:Port"
    options = {"candidate": "jax", "candidate_model": port, "probes": "none", "steps": 1}
    return matching(timed_beside_others(rig, "linear", input_shape="8", **options))


@check("onnx", "onnxruntime", "onnxscript")
def onnx_runtime(rig):
    return matching(timed_beside_others(rig, "convolutional", candidate="onnxruntime"))


@check("onnx", "onnxruntime", "onnxscript", is_slow=True)
def onnx_fault_location(rig):
    models = "convolutional", "convolutional_with_wrong_eps"
    return blaming(compared(rig, *models, candidate="onnxruntime", probes="none"), "1")


@check(is_slow=True)
def torch_export(rig):
    return matching(timed_beside_others(rig, "convolutional", candidate="torch-export"))


@check(is_slow=True)
def aot_inductor(rig):
    return matching(compared(rig, "linear", candidate="aot-inductor", probes="none"))


@check(is_slow=True)
def torch_compile(rig):
    return matching(compared(rig, "linear", candidate="torch-compile", probes="none"))
