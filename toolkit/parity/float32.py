"""The rule that is left when a side has no float64: float32, within the reference's own noise."""

from dataclasses import replace
from typing import Any

from toolkit.backends.worker.wire import Inputs
from toolkit.parity.float64 import Float64Test
from toolkit.parity.tensors import Gap, group_errors, output_gaps
from toolkit.parity.verdict import Check, summarise

_JITTER = 2.0**-23  # one step between neighbouring float32 numbers
# Sound kernels that sum in another order differ by several times the noise of one of them.
_HEADROOM = 30
_LEAST_TOLERANCE = 1e-4
# An update is the difference of two weights that are a thousand times larger.
_UPDATE_TOLERANCE = 1e-2


class Float32Test(Float64Test):
    """The same steps. Each tolerance follows how far rounding-sized changes move the reference."""

    rule = "float32"
    update_tolerance = _UPDATE_TOLERANCE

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
    tolerance = max(_HEADROOM * noise, _LEAST_TOLERANCE)
    return replace(summarise(quantity, step, gaps, tolerance), rounding_noise=noise)
