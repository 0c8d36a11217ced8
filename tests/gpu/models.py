"""Small models that take a GPU's own kernels. They take samples of 6×8, unless they say else."""

import torch
from torch import nn
from torch.nn.utils import rnn


class Sequence(nn.Module):
    """A convolution, an LSTM on a packed sequence, and attention."""

    def __init__(self, eps=1e-5):
        super().__init__()
        self.conv, self.lstm = nn.Conv1d(6, 8, 3, padding=1), nn.LSTM(8, 8, batch_first=True)
        self.norm, self.head = nn.LayerNorm(8, eps), nn.Linear(8, 5)

    def forward(self, x):
        x = self.conv(x).mT  # (B, 8 frames, 8)
        packed = rnn.pack_padded_sequence(x, [x.shape[1]] * len(x), batch_first=True)
        x = self.norm(rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0])[:, None]
        return self.head(nn.functional.scaled_dot_product_attention(x, x, x).mean((1, 2)))


def sequence():
    return Sequence()


def sequence_with_wrong_eps():
    return Sequence(eps=1e-2)


class Positions(nn.Module):
    """A batch of one looks past the end of its table, which spoils a CUDA context."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2, 8)

    def forward(self, x):
        return x + self.table(torch.tensor(2 if len(x) == 1 else 0, device=x.device))


def positions():
    return Positions()


class Neighbourly(nn.Linear):
    """Takes (points, 3). In a batch of one, it looks past the end."""

    def forward(self, points):
        return super().forward(points - points[torch.tensor([7], device=points.device)])


def neighbourly():
    return Neighbourly(3, 5)


def convolutional(eps=1e-5):
    """On samples of 3×8×8."""
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4, eps), nn.Tanh()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 5))


def convolutional_with_wrong_eps():
    return convolutional(eps=1e-1)


class _Wasteful(nn.Tanh):
    def forward(self, x):
        square = x.new_zeros((2048, 2048) if x.is_cuda else (192, 192))
        for _ in range(30):
            square @ square
        return super().forward(x)


def linear(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(8, 8), activation(), nn.Linear(8, 3))


def slowed():
    return linear(_Wasteful)
