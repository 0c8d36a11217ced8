"""Rewrites that apply to any architecture that has the right kind of layer."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mutation.architecture import Architecture
from mutation.port import Port
from mutation.rewrites import layers, layouts


def rewrites(architecture: Architecture) -> Iterator[Port]:
    model = architecture.copy()
    port = partial(Port, architecture, "rewrite")

    def where(test: Callable[[nn.Module], bool]) -> list[str]:
        return [name for name, layer in model.named_modules() if test(layer)]

    def swap(names: list[str], make: Callable[..., nn.Module]) -> Callable[[], nn.Module]:
        return partial(_swapped, architecture, names, make)

    yield port("copy", "the same code", architecture.copy)
    yield _renamed(architecture)
    embeddings = [layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)]
    if names := where(
        lambda layer: (
            type(layer) is nn.Linear and not any(layer.weight is weight for weight in embeddings)
        )
    ):
        yield port(
            "transposed_linear",
            "each Linear holds its matrix transposed, as `kernel`",
            swap(names, layers.TransposedLinear),
            convert=layouts.reshaped(names, "kernel", torch.t),
        )
    if names := where(_is_pointwise):
        yield port(
            "pointwise_linear",
            "each 1×1 convolution is a Linear",
            swap(names, layers.PointwiseLinear),
            convert=layouts.reshaped(names, "weight", lambda weight: weight.flatten(1)),
        )
    if names := where(lambda layer: isinstance(layer, nn.LayerNorm)):
        yield port("written_norm", "LayerNorm by hand", swap(names, layers.WrittenLayerNorm))
    if names := where(lambda layer: isinstance(layer, nn.Dropout)):
        build = swap(names, layers.WrittenDropout)
        yield port("written_dropout", "dropout by hand, with other draws", build, same_draws=False)
    if names := where(lambda layer: isinstance(layer, nn.Conv2d) and any(layer.padding)):
        yield port("explicit_padding", "F.pad before convolutions", swap(names, layers.PaddedConv))
    if where(lambda layer: isinstance(layer, nn.Conv2d)):
        yield port(
            "channels_last",
            "weights and activations are channels_last",
            lambda: architecture.copy().to(memory_format=torch.channels_last),
            same_draws=False,
        )
    # A checkpoint runs its layer twice, which would update running statistics twice.
    if names := [name for name in where(partial(_can_checkpoint, model)) if name.count(".") < 2]:
        yield port("checkpoint", "gradient checkpointing", swap(names, _checkpointed))


def _swapped(
    architecture: Architecture, names: list[str], make: Callable[..., nn.Module]
) -> nn.Module:
    model = architecture.copy()
    for name in names:
        model.set_submodule(name, make(model.get_submodule(name)))
    return model.eval()


def _renamed(architecture: Architecture) -> Port:
    paths = [name for name, _ in architecture.copy().named_modules()]
    parts = sorted({part for path in paths for part in path.split(".") if part.isidentifier()})
    known = [part for part in parts if f"self.{part} =" in architecture.source]
    names = {part: f"layer_{index}" for index, part in enumerate(known)}
    source = re.sub(
        r"(?<=self\.)\w+", lambda name: names.get(name[0], name[0]), architecture.source
    )
    build = partial(architecture.edited, "renamed", source)
    description = "every layer has another name"
    return Port(
        architecture, "rewrite", "renamed", description, build, convert=layouts.renamed(names)
    )


def _is_pointwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv1d | nn.Conv2d) and {*layer.kernel_size, *layer.stride} == {1}


def _can_checkpoint(model: nn.Module, layer: nn.Module) -> bool:
    is_own_block = layer is not model and type(layer).__module__ == type(model).__module__
    return is_own_block and not any(hasattr(inner, "running_mean") for inner in layer.modules())


def _checkpointed(layer: nn.Module) -> nn.Module:
    class Checkpointed(type(layer)):
        def forward(self, *args: Tensor) -> Tensor | tuple[Tensor, ...]:
            if self.training and torch.is_grad_enabled():
                return checkpoint(super().forward, *args, use_reentrant=False)
            return super().forward(*args)

    layer.__class__ = Checkpointed
    return layer
