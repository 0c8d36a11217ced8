"""A classifier of sequences, each of 64 vectors with 32 features."""

from torch import Tensor, nn


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(32, 5)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x.mean(dim=1))


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.expand = nn.Linear(32, 64)
        self.activation = nn.GELU()
        self.project = nn.Linear(64, 32)
        self.head = Head()

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.project(self.activation(self.expand(self.norm(x))))
        return self.head(x)


def build() -> nn.Module:
    return Net()
