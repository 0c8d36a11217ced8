"""A model with awkward parts, and ports of it with one fault or more, in either framework.

It has an in-place layer that is called twice, a skip, dict and tuple outputs, and keyword inputs.
"""

import math
import os

from tiny import lib, nn


class Gelu(nn.Module):
    approximate = "none"

    def forward(self, x):
        if self.approximate == "tanh":
            return x * (1 + lib.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
        return x * (1 + lib.erf(x / math.sqrt(2))) / 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.norm(self.relu(self.conv(x)))
        out += x
        return self.relu(out)


class Split(nn.Module):
    def forward(self, x):
        return {"wide": (x, x * x), "mean": x.mean(1, keepdim=True), "nothing": None}


class Join(nn.Module):
    def forward(self, pair, *, mean):
        return pair[0] + pair[1] * 0.5 - mean


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.MaxPool2d(3, 2), nn.Tanh())
        self.block = Block()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.square = nn.Linear(4, 4)
        self.gelu = Gelu()
        self.split, self.join = Split(), Join()
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        x = self.pool(self.block(self.stem(x))).flatten(1)
        parts = self.split(self.gelu(self.square(x)))
        return self.head(self.join(parts["wide"], mean=parts["mean"]))


def port(*changes):
    """Return a model function that makes these changes: (dotted attribute, function of the net)."""

    def build():
        net = Net()
        for path, make in changes:
            layer, _, name = path.rpartition(".")
            setattr(dict(net.named_modules())[layer], name, make(net))
        return net

    return build


def _steeper(net):
    return lambda x: lib.tanh(x + (x - x.detach()) / 1024)


def _block(net, skip=1, relu=None):
    block, relu = net.block, relu or net.block.relu
    return lambda x: relu(block.norm(relu(block.conv(x))) + skip * x)


def _relu_first(net):
    block = net.block
    return lambda x: block.norm(block.conv(block.relu(x))) + x


def _root(net):
    def forward(x):
        x = net.pool(net.block(net.stem(x))).flatten(1)
        parts = net.split(net.gelu(net.square(x)))
        return net.head(net.join(parts["wide"], mean=-parts["mean"]))

    return forward


def _frozen(net):
    return nn.Parameter(net.head.bias.detach(), requires_grad=False)


def _aborts_when_cut(net):
    """Its input comes from a clone only in a replay."""
    return lambda x: os.abort() if "clone" in repr(x.grad_fn).lower() else lib.tanh(x)


EPS = "block.norm.eps", lambda net: 1e-3
PADDING = "stem.0.padding", lambda net: (0, 0)
GRADIENT = "stem.2.forward", _steeper
FUNCTIONAL_RELU = "block.forward", lambda net: _block(net, relu=lib.relu)

clean = port()
eps = port(EPS)
padding = port(PADDING)
ceil_mode = port(("stem.1.ceil_mode", lambda net: True))
gelu_form = port(("gelu.approximate", lambda net: "tanh"))
momentum = port(("block.norm.momentum", lambda net: 0.01))
other_activation = port(("stem.2", lambda net: nn.Sigmoid()))
called_twice = port(("block.relu", lambda net: nn.LeakyReLU(0.01)))
transposed = port(("square.forward", lambda net: lambda x: x @ net.square.weight + net.square.bias))
gradient_only = port(GRADIENT)
frozen = port(("head.bias", _frozen))
between_layers = port(("block.forward", lambda net: _block(net, skip=0.5)))
in_the_root = port(("forward", _root))
in_a_dict = port(("split.forward", lambda net: lambda x: {**Split.forward(net, x), "wide": (x, x)}))
three_at_once = port(PADDING, EPS, GRADIENT)
setting_and_code = port(
    ("gelu.approximate", lambda net: "tanh"), ("gelu.forward", lambda n: lib.relu)
)
functional_relu = port(FUNCTIONAL_RELU)
eps_and_functional_relu = port(EPS, FUNCTIONAL_RELU)
intact_skip = port(("block.forward", _relu_first), ("block.relu", lambda net: nn.ReLU()))
clobbered_skip = port(("block.forward", _relu_first))
padding_then_abort = port(PADDING, ("stem.2.forward", _aborts_when_cut))
