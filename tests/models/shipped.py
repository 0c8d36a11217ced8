"""Small models to export, cast and quantise. A comment marks each line that a test looks for."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(8)
        self.act = nn.ReLU()

    def forward(self, x):
        return x + self.act(self.norm(self.conv(x)))


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.blocks = nn.Sequential(Block(), Block())
        self.pool = nn.AvgPool2d(3, 2, padding=1)
        self.smooth = nn.GELU()
        self.head = nn.Linear(8, 5)
        for block in self.blocks:
            block.norm.running_mean.normal_(std=0.2)
            block.norm.running_var.uniform_(0.5, 1.5)

    def forward(self, image):
        return self.head(self.smooth(self.pool(self.blocks(self.stem(image)))).mean((2, 3)))


def convolutional():
    torch.manual_seed(0)
    return Convolutional().eval()


class Down(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)

    def forward(self, x):
        x = F.relu(self.conv(x))
        x = F.avg_pool2d(x, 2, divisor_override=3)  # the exporter drops the divisor
        return x * 2 + 1


def with_a_divisor():
    return nn.Sequential(Down(), nn.Conv2d(8, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Gate(nn.Module):
    def forward(self, x):
        if x.sum() > 0:  # no export can follow this
            return x
        return -x


def with_a_branch():
    return nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.ReLU(), Gate()))


class Heads(nn.Module):
    def forward(self, x):
        return x.reshape(len(x), -1).softmax(-1).reshape(x.shape)  # tracing freezes `len`


class Mean(nn.Module):
    def forward(self, x):
        return x.sum(1) / int(x.shape[1])


class Tagger(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.embed, self.mix = nn.Embedding(20, 16), nn.Linear(16, 16)
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(16, 3)

    def forward(self, ids, mask):
        hidden = self.layers(self.mix(self.embed(ids)) * mask[..., None])
        return {"scores": self.head(hidden), "hidden": hidden}


def tagger(*layers):
    torch.manual_seed(0)
    return Tagger(*layers).eval()


def mlp():
    torch.manual_seed(0)
    layers = [nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)]
    return nn.Sequential(*layers).eval()


def with_an_outlier():
    """One huge feature, which the next layer ignores, leaves its other inputs few steps."""
    model = mlp()
    with torch.no_grad():
        model[0].bias[0], model[2].weight[:, 0] = 40, 0
    return model


class RmsNorm(nn.Module):
    def __init__(self, widens):
        super().__init__()
        self.widens = widens

    def forward(self, x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32)) if self.widens else x
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def with_large_values(widens):
    """Squares of 300 overflow float16. The norm then gives zeros, and the output stays finite."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 16), RmsNorm(widens), nn.Linear(16, 4))
    with torch.no_grad():
        model[0].weight *= 500
    return model.eval()


class Rotary(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.register_buffer("rates", self.made(), persistent=False)

    def made(self):
        return 100 ** -torch.linspace(0.02, 1, 16)

    def forward(self, x):
        rates = self.made() if self.kind == "sound" else self.rates.float()
        places = torch.arange(x.shape[1]).float()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.kind == "autocast"):
            angles = places[:, None] @ rates[None]
        return x * angles.cos().to(x.dtype)


def with_rotary(kind):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 16), Rotary(kind), nn.Linear(16, 4)).eval()


def line_of(comment):
    with open(__file__) as source:  # noqa: PTH123
        number = next(at for at, line in enumerate(source, 1) if f"# {comment}" in line)
    return f"{__file__}:{number}"
