"""The models on which a runtime's conformance is tested. A worker builds them from this file."""

import torch
from torch import Tensor, nn


def images(padding: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=padding),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 5),
    )


def other_images() -> nn.Module:
    return images(padding=0)


class Tokens(nn.Module):
    """It has two inputs and two outputs of equal shapes, which only their order tells apart."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(20, 16), nn.LayerNorm(16)
        self.mix = nn.Linear(16, 16)

    def forward(self, words: Tensor, hints: Tensor) -> dict[str, Tensor]:
        x = self.norm(self.embedding(words) - 2 * self.embedding(hints))
        return {"mixed": torch.softmax(x @ x.transpose(1, 2), -1) @ x, "linear": self.mix(x)}
