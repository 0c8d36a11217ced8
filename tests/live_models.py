"""Small modules, written in a line each, for comparisons in the tests' own process."""

from collections import OrderedDict

import torch
from torch import nn

from toolkit import api


def layer(function, buffers=(), saved=True, **attributes):
    """Return a module whose `forward` is the function, which takes the module first."""
    module = type("Layer", (nn.Module,), {"forward": function})()
    for name, value in dict(buffers).items():
        module.register_buffer(name, value.clone(), persistent=saved)
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def op(function):
    return layer(lambda _, x: function(x))


def named(**layers):
    return nn.Sequential(OrderedDict(layers))


def around(middle):
    """Put a module or a function between two seeded Linear layers of width 6."""
    torch.manual_seed(0)
    middle = middle if isinstance(middle, nn.Module) else op(middle)
    return named(first=nn.Linear(6, 6), middle=middle, last=nn.Linear(6, 3))


def noise(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def compare(reference, candidate, inputs=None, **options):
    inputs = noise(4, 5, 6) if inputs is None else inputs
    return api.compare(reference, candidate, inputs=inputs, **{"steps": 2, **options})


def blamed(result):
    assert result.parity.verdict == "mismatch", result
    return {fault.layer for fault in result.parity.faults}


def assert_match(result):
    assert (result.parity.verdict, result.parity.faults) == ("match", ()), result
