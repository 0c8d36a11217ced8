"""Models for the side of numpy_side.py."""

import numpy as np
from torch import from_numpy, nn

WEIGHT = np.cos(np.arange(12, dtype=np.float32)).reshape(3, 4)


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3), nn.Tanh())


def with_a_hook():
    """A converter that reads only the layers misses what the hook does."""
    net = mlp()
    net[1].register_forward_hook(lambda _layer, _inputs, output: output * 1.01)
    return net


def fixed():
    net = nn.Sequential(nn.Linear(4, 3, bias=False))
    net[0].weight = nn.Parameter(from_numpy(WEIGHT), requires_grad=False)
    return net


def fixed_arrays():
    return {"0.weight": WEIGHT}


def other_arrays():
    return {"0.weight": WEIGHT[::-1]}
