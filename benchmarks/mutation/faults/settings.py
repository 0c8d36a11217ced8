"""Settings mutants: one module gets another attribute, class or frozen parameter."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import nn

from mutation.architecture import Architecture
from mutation.port import Change, Port

# For each attribute, the wrong values that a port might give it.
ALTERNATIVES: dict[str, Callable[[Any], list[Any]]] = {
    "align_corners": lambda value: [not value],
    "alpha": lambda value: [value / 2],
    "approximate": lambda value: ["none" if value == "tanh" else "tanh"],
    "ceil_mode": lambda value: [not value],
    "count_include_pad": lambda value: [not value],
    "dropout": lambda value: [0.0, 2 * value],
    "eps": lambda value: [1e-6, 1e-3] if value == 1e-5 else [1e-5],
    "gain": lambda value: [1.05 * value],
    "mode": lambda value: ["bicubic"] if value == "bilinear" else [],
    "momentum": lambda value: [1 - value, value / 2],
    "negative_slope": lambda value: [0.01, 2 * value],
    "num_groups": lambda value: [1],
    "p": lambda value: [0.0, 2 * value],
    "padding_idx": lambda value: [1 if value is None else None],
    "scale": lambda value: [value**2, 1.05 * value],
    "scale_grad_by_freq": lambda value: [not value],
    "temperature": lambda value: [1.0, 1.05 * value],
    "track_running_stats": lambda value: [not value],
    "window": lambda value: [value - 1, 4096],
}
CLASSES: dict[type[nn.Module], list[type[nn.Module]]] = {
    nn.ELU: [nn.ReLU, nn.SELU],
    nn.GELU: [nn.SiLU, nn.ReLU],
    nn.Hardswish: [nn.SiLU],
    nn.LeakyReLU: [nn.ReLU],
    nn.ReLU: [nn.ReLU6, nn.LeakyReLU],
    nn.ReLU6: [nn.ReLU],
    nn.SiLU: [nn.Hardswish, nn.GELU, nn.Mish],
    nn.Tanh: [nn.Hardtanh, nn.Softsign],
}


def mutants(architecture: Architecture) -> Iterator[Port]:
    model = architecture.copy()
    uses = Counter(id(tensor) for _, tensor in model.named_parameters(remove_duplicate=False))
    for name, layer in model.named_modules():
        changes = [*_attributes(layer), *_geometry(layer), *_classes(layer), *_frozen(layer, uses)]
        for change in changes:
            yield change.port(architecture, "settings", name)


def _attributes(layer: nn.Module) -> Iterator[Change]:
    for name, alternatives in ALTERNATIVES.items():
        if name in vars(layer):
            for value in alternatives(vars(layer)[name]):
                yield _setting(layer, name, value)


def _geometry(layer: nn.Module) -> Iterator[Change]:
    if not isinstance(layer, nn.Conv1d | nn.Conv2d):
        return
    axes = len(layer.stride)
    yield _setting(layer, "stride", (2 if layer.stride[0] == 1 else 1,) * axes)
    if any(layer.padding):
        for mode in ("zeros", "reflect", "replicate"):
            if mode != layer.padding_mode:
                yield _setting(layer, "padding_mode", mode)
        yield _setting(
            layer,
            "dilation",
            (2,) * axes,
            padding=tuple(2 * side for side in layer.padding),
            _reversed_padding_repeated_twice=[2 * layer.padding[0]] * 2 * axes,
        )


def _classes(layer: nn.Module) -> Iterator[Change]:
    for other in CLASSES.get(type(layer), []):
        description = f"{type(layer).__name__} -> {other.__name__}"
        yield Change("activation", other.__name__, description, lambda _, other=other: other())


def _frozen(layer: nn.Module, uses: Counter[int]) -> Iterator[Change]:
    for name, parameter in layer.named_parameters(recurse=False):
        if uses[id(parameter)] == 1:  # a tied parameter has no one true layer
            description = f"{type(layer).__name__}.{name} is frozen"
            yield Change("requires_grad", name, description, partial(_freeze, name))


def _freeze(name: str, layer: nn.Module) -> None:
    layer.get_parameter(name).requires_grad_(False)


def _setting(layer: nn.Module, name: str, value: Any, **dependents: Any) -> Change:
    shown = value[0] if isinstance(value, tuple) else value
    variant = f"{shown:.4g}" if isinstance(shown, float) else str(shown)
    description = f"{type(layer).__name__}.{name}: {vars(layer)[name]!r} -> {value!r}"
    return Change(
        name, variant, description, lambda target: vars(target).update({name: value}, **dependents)
    )
