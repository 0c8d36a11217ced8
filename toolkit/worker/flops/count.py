"""Counts the MACs of a PyTorch model's forward pass, from the operators that run."""

import importlib
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ...core.errors import InputError
from ..trees import map_tensors
from . import formulas
from .elementwise import Contractions
from .operands import is_irregular, tensors_among

# A module with this method states the cost of its own code: (inputs, output) -> {kind: MACs}.
DECLARATION = "declared_macs"
# Functions that run as plain matrix products on some paths, and the kind that those belong to.
_FUNCTION_KINDS = {
    "linear": "linear",
    "scaled_dot_product_attention": "attention",
    "multi_head_attention_forward": "attention",
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), "recurrent"),
    **dict.fromkeys(("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"), "recurrent"),
}
# PyTorch runs a complex convolution as three real ones. Like any complex product, it counts four.
_COMPLEX_CONVOLUTION = Fraction(4, 3)


@dataclass(frozen=True)
class Counted:
    """What each module holds and does itself, without the modules in it."""

    modules: list[tuple[str, str, int]]  # name, class, parameters
    macs: list[tuple[str, str, int]]  # module, kind, MACs
    uncounted: list[tuple[str, str, int]]  # operator, module, calls


class _Tally:
    """Gives each operator's cost to the innermost module that is running."""

    def __init__(self, model: Any) -> None:
        self._names = {id(module): name for name, module in model.named_modules()}
        self._running = [model]
        self._function = ""  # the outermost one in progress
        self._is_complex_convolution = False
        self._contractions = Contractions()
        self.macs: dict[tuple[str, str], Fraction] = defaultdict(Fraction)  # by module and kind
        self.uncounted: Counter[tuple[str, str]] = Counter()  # calls, by operator and module

    def enter(self, module: Any, _inputs: Any) -> None:
        if id(module) in self._names:
            self._running.append(module)

    def leave(self, module: Any, inputs: Any, output: Any) -> None:
        if id(module) in self._names:
            self._running.pop()
            if hasattr(module, DECLARATION):
                for kind, macs in getattr(module, DECLARATION)(inputs, output).items():
                    self.macs[self._names[id(module)], str(kind)] += int(macs)

    @contextmanager
    def within(self, function: str, arguments: Sequence[Any]) -> Iterator[None]:
        outer = self._function, self._is_complex_convolution
        self._function = function = function.partition(".")[0]  # less an overload's name
        self._is_complex_convolution = bool(re.match(r"conv(_transpose)?\dd", function)) and any(
            tensor.is_complex() for tensor in tensors_among(*arguments)
        )
        if formulas.is_opaque(function):
            self._add(f"aten.{function}", "", None)
        try:
            yield
        finally:
            self._function, self._is_complex_convolution = outer

    def note(self, operator: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        name = str(operator.overloadpacket)
        if formulas.has_formula(operator):
            self._add(name, self._kind(operator), formulas.macs_of(operator, args, kwargs, output))
        elif formulas.is_heavy(operator, args):
            self._add(name, "", None)
        elif terms := self._contractions.completed_by(operator, args, output, self._function):
            self._add(terms.operator, self._kind(operator), terms.macs)

    def _add(self, operator: str, kind: str, macs: int | None) -> None:
        if hasattr(self._running[-1], DECLARATION):
            return
        module = self._names[id(self._running[-1])]
        if macs is None:
            self.uncounted[operator, module] += 1
        else:
            scale = _COMPLEX_CONVOLUTION if self._is_complex_convolution else 1
            self.macs[module, kind] += macs * scale

    def _kind(self, operator: Any) -> str:
        is_projection = str(operator.overloadpacket) in ("aten.mm", "aten.addmm")
        if self._function == "multi_head_attention_forward" and is_projection:
            return "linear"
        return _FUNCTION_KINDS.get(self._function) or formulas.kind_of(operator)


def _watchers(torch: Any, tally: _Tally) -> list[Any]:
    """Return the modes that feed the tally. Their base classes come with PyTorch."""

    def on_operator(mode: Any, operator: Any, _types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A nested tensor has kernels of its own where a dense one has a decomposition.
        if not (formulas.has_formula(operator) or any(map(is_irregular, tensors_among(*args)))):
            with mode:  # in inference mode, `linear` and the like arrive whole
                output = operator.decompose(*args, **kwargs)
            if output is not NotImplemented:
                return output
        output = operator(*args, **kwargs)
        tally.note(operator, args, kwargs, output)
        return output

    def on_function(
        _mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with tally.within(getattr(function, "__name__", ""), [*args, *kwargs.values()]):
            return function(*args, **kwargs)

    dispatch = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
    return [
        type(
            "Functions", (torch.overrides.TorchFunctionMode,), {"__torch_function__": on_function}
        )(),
        type("Operators", (dispatch,), {"__torch_dispatch__": on_operator})(),
    ]


@contextmanager
def _left_unchanged(torch: Any, model: Any) -> Iterator[None]:
    """Let the model run on copies of its tensors, and put its attributes back afterwards."""
    tensors = [*model.parameters(), *model.buffers()]
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise InputError(
            "The model has lazy layers, which counting would initialise. Run it once first."
        )
    holders = [vars(module) for module in model.modules()]
    holders += [h[key] for h in holders for key in ("_parameters", "_buffers") if key in h]
    attributes = [(holder, dict(holder)) for holder in holders if isinstance(holder, dict)]
    modes = [(module, module.training) for module in model.modules()]
    originals = [(tensor, tensor.data) for tensor in tensors]
    gpus = sorted({tensor.device.index for tensor in tensors if tensor.is_cuda})
    try:
        for tensor, data in originals:
            tensor.data = data.clone()
        with torch.random.fork_rng(gpus):
            yield
    finally:
        for tensor, data in originals:
            tensor.data = data
        for holder, saved in attributes:
            holder.clear()
            holder.update(saved)
        for module, training in modes:
            module.training = training


def count_macs(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Counted:
    """Run the model once in evaluation mode."""
    torch = importlib.import_module("torch")
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"Only a torch.nn.Module can be counted, not a {type(model).__name__}.")
    tally, hooks = _Tally(model), torch.nn.modules.module
    args, kwargs = map_tensors(torch, (tuple(args), dict(kwargs)), lambda t: t.detach().clone())
    with ExitStack() as stack:
        stack.enter_context(_left_unchanged(torch, model))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(warnings.catch_warnings())
        # That the hooks also fire for a compiled model's wrapper, which is what we want.
        warnings.filterwarnings("ignore", "Using `torch.compile.* global hooks")
        stack.enter_context(hooks.register_module_forward_pre_hook(tally.enter))
        stack.enter_context(hooks.register_module_forward_hook(tally.leave))
        model.eval()
        for watcher in _watchers(torch, tally):
            stack.enter_context(watcher)
        model(*args, **kwargs)
    params: Counter[str] = Counter()
    for name, parameter in model.named_parameters():
        params[name.rpartition(".")[0]] += parameter.numel()
    return Counted(
        [(name, type(module).__name__, params[name]) for name, module in model.named_modules()],
        [(*key, int(macs)) for key, macs in tally.macs.items()],
        [(*key, calls) for key, calls in tally.uncounted.items()],
    )
