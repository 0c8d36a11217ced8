"""The networks. All take (B, 1, L, 32) and give logits of (B, frames, classes)."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from .lines import Design


def build_network(design: Design) -> nn.Module:
    classes = len(design.alphabet) + 1
    if design.arch == "classic":
        return Classic(classes, design.direction)
    return (
        DocumentNet(classes)
        if design.arch == "document"
        else Compact(classes, design.framing == "ink")
    )


def _lying(lines: Tensor) -> Tensor:
    """A CPU's convolutions run along the last axis, and are far quicker if that is long."""
    return lines.squeeze(1).transpose(1, 2).contiguous().unsqueeze(1)


class Compact(nn.Module):
    """Four convolutions and a BiLSTM, shaped for a CPU: no layer works at full resolution.

    The weights of version 1 checkpoints, which all frame the whole image, do not take lines lying.
    """

    def __init__(self, classes: int, is_lying: bool) -> None:
        super().__init__()
        self._is_lying, across = is_lying, (2, 1) if is_lying else (1, 2)

        def block(inputs: int, outputs: int, pool: tuple[int, int]) -> nn.Sequential:
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(
                convolution, nn.MaxPool2d(pool), nn.BatchNorm2d(outputs), nn.ReLU()
            )

        self.cnn = nn.Sequential(
            nn.Sequential(nn.Conv2d(1, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
            block(16, 48, (2, 2)),  # (B, 48, L/4, 8)
            block(48, 64, across),
            block(64, 96, across),  # (B, 96, L/4, 2)
        ).to(memory_format=torch.channels_last)
        self.rnn = nn.LSTM(192, 96, batch_first=True, bidirectional=True)
        self.transcript = nn.Linear(192, classes)

    def forward(self, lines: Tensor) -> Tensor:
        features = self.cnn(_lying(lines)).mT if self._is_lying else self.cnn(lines)
        frames = features.permute(0, 2, 3, 1).flatten(2)  # (B, L/4, 192)
        # The way around the LSTM lets the convolutions learn from the first step.
        logits: Tensor = self.transcript(self.rnn(frames)[0] + frames)
        return logits


class DocumentNet(nn.Module):
    """Deeper than `Compact`, with strides in place of pooling, which costs a CPU less."""

    def __init__(self, classes: int) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, *geometry: tuple[int, int]) -> nn.Sequential:
            kernel, stride, padding = geometry
            convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

        self.cnn = nn.Sequential(
            block(1, 32, (4, 4), (2, 2), (1, 1)),
            block(32, 48, (4, 4), (2, 2), (1, 1)),  # (B, 48, 8, L/4)
            block(48, 96, (4, 3), (2, 1), (1, 1)),
            block(96, 192, (4, 3), (1, 1), (0, 1)),  # (B, 192, 1, L/4)
        )
        self.context = nn.ModuleList(block(192, 192, (1, 3), (1, 1), (0, 1)) for _ in range(2))
        self.rnn = nn.LSTM(192, 96, batch_first=True, bidirectional=True)
        self.transcript = nn.Linear(192, classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, lines: Tensor) -> Tensor:
        features = self.cnn(_lying(lines))
        for block in self.context:
            features = features + block(features)
        frames = features.squeeze(2).transpose(1, 2)
        logits: Tensor = self.transcript(self.rnn(frames)[0] + frames)
        return logits


class Classic(nn.Module):
    """The CRNN of Shi, Bai and Yao (2015), with the keys of github.com/yizt/crnn.pytorch."""

    def __init__(self, classes: int, direction: str) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, size: int = 3, norm: bool = False) -> nn.Sequential:
            layers: OrderedDict[str, nn.Module] = OrderedDict()
            layers["conv"] = nn.Conv2d(inputs, outputs, size, padding=size - 2)
            if norm:
                layers["norm"] = nn.BatchNorm2d(outputs)
            return nn.Sequential(OrderedDict(layers, relu=nn.ReLU()))

        late = ((2, 2), (1, 2)) if direction == "horizontal" else ((1, 2), (2, 2))
        self.cnn = nn.Sequential(
            OrderedDict(
                conv_block_1=block(1, 64),
                pool_1=nn.MaxPool2d(2),
                conv_block_2=block(64, 128),
                pool_2=nn.MaxPool2d(2),
                conv_block_3_1=block(128, 256),
                conv_block_3_2=block(256, 256),
                pool_3=nn.MaxPool2d(*late),
                conv_block_4_1=block(256, 512, norm=True),
                conv_block_4_2=block(512, 512, norm=True),
                pool_4=nn.MaxPool2d(*late),
                conv_block_5=block(512, 512, size=2),  # (B, 512, frames, 1)
            )
        )
        self.rnn1 = nn.GRU(512, 256, batch_first=True, bidirectional=True)
        self.rnn2 = nn.GRU(512, 256, batch_first=True, bidirectional=True)
        self.transcript = nn.Linear(512, classes)

    def forward(self, lines: Tensor) -> Tensor:
        first, state = self.rnn1(self.cnn(lines).squeeze(3).transpose(1, 2))
        logits: Tensor = self.transcript(self.rnn2(first, state)[0])
        return logits
