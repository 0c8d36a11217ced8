"""The checks of `flops`, `profile-ops` and `speed`, and of the watcher's digests."""

from dataclasses import replace

from .rig import MODELS, check, expect


@check()
def flops(rig):
    """cuDNN's RNN and the fused attention kernels count as their arithmetic does."""
    from recipes.flops import flops as recipe
    from toolkit.features.flops.config import flops_config
    from toolkit.features.flops.job import Counting

    with rig.parsed(recipe, model=f"{MODELS}:sequence", input_shape="6,8") as (context, options):
        result = Counting(flops_config(options, context.locate), rig.pool).run()
    convolution, lstm, attention, head = 8 * 8 * 6 * 3, 8 * 4 * 8 * (8 + 8), 2 * 8 * 8 * 8, 8 * 5
    expect("the MACs", result.macs, convolution + lstm + attention + head)
    expect("what went uncounted", result.uncounted, ())
    return {"macs": result.macs, "kinds": result.kinds}


def profiled(rig, names, is_wanted, budget_s):
    from recipes.profile_ops import profile_ops
    from toolkit.features.ops.config import ops_config
    from toolkit.features.ops.job import Profiling

    given = {"ops": names, "candidate": "torch", "time_budget": budget_s}
    with rig.parsed(profile_ops, **given) as (context, options):
        config = ops_config(options, context.locate)
    cases = [list(filter(is_wanted, group)) for group in config.cases]
    return Profiling(replace(config, cases=cases), rig.pool).run()


@check()
def operator_after_a_failed_kernel(rig):
    """An index out of range is refused, and spoils a CUDA context. The next case must not tell."""
    result = profiled(rig, "gather,relu", lambda case: case.name in ("tiny", "index 3 of 3"), 0)
    found = [(case.op, case.parity) for case in result.cases]
    expect("the cases", found, [("gather", "match"), ("gather", "refused"), ("relu", "match")])
    return {"refusal": result.cases[1].note}


@check(is_timed=True)
def operator_times(rig):
    """An optimizer's step has an annotation around its kernels, which must not count too."""
    result = profiled(rig, "matmul,Adam", lambda case: case.name == "realistic", rig.seconds(10))
    expect("the cases' verdicts", [case.parity for case in result.cases], ["match", "match"])
    times = {f"{one.op} {one.phase}": one.sides.get("candidate") for one in result.timings}
    expect("whether anything was timed", bool(times), True)
    lacking = [name for name, side in times.items() if not (side and side.kernel_us)]
    expect("the timings without a kernel time", lacking, [])
    if rig.device == "cuda":  # where the profiler does not stretch a kernel
        longer = [name for name, side in times.items() if side.kernel_us > 1.5 * side.time_us]
        expect("the calls whose kernels take longer than the whole", longer, [])
    return times


@check(is_timed=True)
def speed(rig):
    from recipes.speed import speed as recipe
    from toolkit.features.speed.config import speed_config
    from toolkit.features.speed.job import SpeedTable

    given = {"model": f"{MODELS}:linear", "candidate_model": f"{MODELS}:slowed"}
    given |= {"candidate": "torch", "input_shape": "6,8", "batch_sizes": "64,2"}
    given |= {"loader_workers": "none", "time_budget": max(1, rig.seconds(15))}
    with rig.parsed(recipe, **given) as (context, options):
        result = SpeedTable(speed_config(options, context.locate), rig.pool).run()
    expect(f"the parity ({result.parity_reason})", result.parity, "match")
    ratios = [row.ratio for row in result.rows]
    expect(f"which of the ratios {ratios} show the slowdown", [r > 2 for r in ratios], [True] * 2)
    kept = "reference_ms", "candidate_ms", "ratio", "interval"
    return {row.name: {name: getattr(row, name) for name in kept} for row in result.rows}


@check()
def digests(rig):
    """They are the same for equal tensors, and change with one bit, an order or a draw."""
    import torch

    from toolkit.features.script.watcher.digests import Digester, device_sums

    digester, kinds = Digester(torch, None), (torch.float32, torch.bfloat16, torch.uint8)
    for dtype in kinds:
        tensor = (torch.arange(1_200_001, device=rig.device) % 251).to(dtype)  # two chunks
        sums = [list(map(int, device_sums(torch, one))) for one in (tensor, tensor.cpu())]
        expect(f"the sums of {dtype} on the device", sums[0], sums[1])
        (flipped := tensor.clone()).view(torch.uint8)[-1] ^= 1
        for digest in (digester.of, digester.of_values):
            found = [digest([one]) for one in (tensor, tensor.clone(), flipped, tensor.flip(0))]
            expect(
                f"which digests of {dtype} are alike", list(map(found.index, found)), [0, 0, 2, 3]
            )
    before = digester.generators()
    torch.rand(1, device=rig.device)
    moved = [name for name, state in digester.generators().items() if state != before[name]]
    expect("the generators that a draw moved", moved, ["torch_random"])
    return {"algorithm": digester.algorithm}
