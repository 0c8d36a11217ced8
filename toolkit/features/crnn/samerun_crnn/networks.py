"""The two networks. Both take (B, 1, L, 32) and give logits of (B, frames, classes)."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from .lines import Design


def build_network(design: Design) -> nn.Module:
    classes = len(design.alphabet) + 1
    return Compact(classes) if design.arch == "compact" else Classic(classes, design.direction)


class Compact(nn.Module):
    """Four convolutions and a BiLSTM, shaped for a CPU: no layer works at full resolution."""

    def __init__(self, classes: int) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, pool: tuple[int, int]) -> nn.Sequential:
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(
                convolution, nn.MaxPool2d(pool), nn.BatchNorm2d(outputs), nn.ReLU()
            )

        self.cnn = nn.Sequential(
            nn.Sequential(nn.Conv2d(1, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
            block(16, 48, (2, 2)),  # (B, 48, L/4, 8)
            block(48, 64, (1, 2)),
            block(64, 96, (1, 2)),  # (B, 96, L/4, 2)
        ).to(memory_format=torch.channels_last)
        self.rnn = nn.LSTM(192, 96, batch_first=True, bidirectional=True)
        self.transcript = nn.Linear(192, classes)

    def forward(self, lines: Tensor) -> Tensor:
        frames = self.cnn(lines).permute(0, 2, 3, 1).flatten(2)  # (B, L/4, 192)
        # The way around the LSTM lets the convolutions learn from the first step.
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
