"""What the runners of graphs share."""

import re
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path

from ....core.arrays import Inputs, Output, Tensors
from ....core.errors import InputError
from ...failures import model_failure
from ...protocols import Converter, Graph, Layout, ModelSpec, Ran, Scene
from ...stopwatch import Block, time_block
from .binding import Declared, Refused, bind

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_NOT_THE_USERS = re.compile(r"/(site|dist)-packages/torch/|^<|/toolkit/worker/")


def users_line(trace: str) -> str | None:
    """Return the innermost file:line of a stack trace that is not PyTorch's own."""
    frames = [found for found in _FRAME.findall(trace) if not _NOT_THE_USERS.search(found[0])]
    return ":".join(frames[-1]) if frames else None


class GraphRunner(Graph, Converter):
    _declared: list[Declared]
    _step: Callable[[], object]

    def __init__(self, threads: int) -> None:
        self.threads, self.device = threads, "cpu"

    @abstractmethod
    def _open(self, path: Path) -> None:
        """Make the file ready to run, and note what it declares."""

    @abstractmethod
    def _outputs(self, level: str, feed: Tensors) -> Tensors: ...

    def synchronize(self) -> None:
        return

    def _reset(self) -> None:
        """Put back what a call has changed in the model."""
        return

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        assert model.path
        self._path, self._order = model.path, model.arguments.get("inputs")
        self._renamed: dict[str, str] = model.arguments.get("outputs", {})
        self._open(model.path)
        return Layout({}, [])

    def _feed(self, inputs: Inputs) -> Tensors:
        return bind(self._declared, inputs, self._order)

    def infer(self, inputs: Inputs) -> Output:
        arrays = list(self._outputs(self.levels()[-1], self._feed(inputs)).values())
        return arrays[0] if len(arrays) == 1 else arrays

    def run(self, scene: Scene, trained: list[str] | None = None) -> Ran:
        return self.run_level(self.levels()[-1], scene)

    def run_level(self, level: str, scene: Scene) -> Ran:
        try:
            self._reset()
            if scene.before is not None:
                self._outputs(level, self._feed(scene.before))
            return Ran(self._outputs(level, self._feed(scene.inputs)))
        except Refused as refusal:
            return Ran(failure=str(refusal), is_refused=True)
        except InputError:
            raise
        except Exception as error:
            return Ran(failure=self._worded(error))

    def _worded(self, error: Exception) -> str:
        return model_failure(error)

    def time_block(self, calls: int) -> Block:
        return time_block({"forward": self._step}, self.synchronize, calls)
