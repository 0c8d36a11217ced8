"""The rule that is left when a side has no float64: float32, within the reference's own noise."""

from dataclasses import replace
from typing import Any

from ..worker.wire import Inputs
from .batches import Stream
from .blame import LAYER_TOLERANCES
from .float64 import Float64Test
from .replay import replay
from .steps import Step
from .tensors import Gap, group_errors, output_gaps
from .verdict import Check, summarise

_JITTER = 2.0**-23  # one step between neighbouring float32 numbers
# Sound kernels that sum in another order differ by several times the noise of one of them.
_HEADROOM = 30
_MIN_TOLERANCE = 1e-4
# One value that rounds to the other side of a ReLU's corner moves a gradient of ResNet-18 by 6%,
# and it comes by chance, so the noise may not show it. The layers' gradients are the sharp test.
_MIN_GRADIENT_TOLERANCE = 0.5
# An update is the difference of two weights that are a thousand times larger.
_UPDATE_TOLERANCE = 1e-2


class Float32Test(Float64Test):
    """The same steps. Each tolerance follows how far rounding-sized changes move the reference."""

    rule = "float32"
    update_tolerance = _UPDATE_TOLERANCE

    def _step(self, index: int) -> tuple[Step, list[Check]]:
        step, checks = super()._step(index)
        output = next(check for check in checks if check.quantity == "output")
        if index == 0 and output.passed:
            checks += self._layer_gradients(output.tolerance)
        return step, checks

    def _layer_gradients(self, output_tolerance: float) -> list[Check]:
        """Test each layer's backward pass on the reference's input, where no corner differs."""
        self._pair.copy_state()
        passes = replay(self._pair, {}, self._batches.inputs(Stream.TRAINING), training=True)
        if not (seen := [observation for observation in passes if observation.phase == "backward"]):
            return []
        tolerance = max(LAYER_TOLERANCES["float32"]["backward"], output_tolerance)
        worst = max(seen, key=lambda observation: observation.error)
        over = sum(observation.error > tolerance for observation in seen)
        name, error, defect = worst.layer or "the model itself", worst.error, worst.defect
        return [
            Check("layer_gradients", 0, len(seen), over, name, error, defect, True, None, tolerance)
        ]

    def _judge_evaluation(self, inputs: Inputs, output: Any, gaps: dict[str, Gap]) -> Check:
        with self._jittered(inputs, _JITTER, weights_too=True) as moved:
            other = self._pair.reference.call("trainer.predict", inputs=moved)
        noise = max(group_errors(output_gaps("eval_output", output, other)).values())
        return _within(noise, "eval_output", 0, gaps)

    def _judge_step(
        self,
        index: int,
        groups: dict[str, dict[str, Gap]],
        batch: dict[str, Any],
        answer: dict[str, Any],
    ) -> list[Check]:
        noise = self._response(batch, answer, _JITTER, weights_too=True)
        return [
            _within(noise[quantity], quantity, index, gaps) for quantity, gaps in groups.items()
        ]


def _within(noise: float, quantity: str, step: int, gaps: dict[str, Gap]) -> Check:
    least = _MIN_GRADIENT_TOLERANCE if quantity == "gradients" else _MIN_TOLERANCE
    tolerance = max(_HEADROOM * noise, least)
    return replace(summarise(quantity, step, gaps, tolerance), rounding_noise=noise)
