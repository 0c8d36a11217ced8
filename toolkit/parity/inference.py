"""The verdict that is left when a side cannot train: on outputs alone, in float32."""

from collections.abc import Sequence
from functools import partial

from ..backends.proxy import together
from ..core.arrays import map_inputs
from ..worker.protocols import Runner
from .batches import Batches, Stream, generator
from .rules import FLOAT32
from .tensors import joint_gap, output_error, output_gaps
from .verdict import Parity, parity_of


def compare_inference(sides: Sequence[Runner], batches: Batches, count: int) -> Parity:
    """Give `count` batches to both loaded sides. The noise is that of the reference's output."""
    reference, checks = sides[0], []
    move = partial(FLOAT32.jittered, rng=generator(batches.seed, Stream.JITTER))
    for index in range(count):
        inputs = batches.inputs(Stream.EVALUATION, index)
        ours, theirs = together(side.infer for side in sides)(inputs)
        if index == 0:
            sensitivity = joint_gap(ours, reference.infer(batches.contrast())).relative_l2()
        noise = output_error(ours, reference.infer(map_inputs(inputs, move)))
        gaps = output_gaps("eval_output", ours, theirs)
        checks.append(FLOAT32.within(noise, "eval_output", index, gaps))
    return parity_of(checks, sensitivity, count, count, "float32")
