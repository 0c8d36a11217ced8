"""A speech recogniser: an LSTM encoder, additive attention and a GRU decoder run step by step."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = (6, 7, 9, 12)
FEATURES, VOCABULARY, WIDTH = 5, 11, 8


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.linspace(-0.4, 0.6, FEATURES))
        self.register_buffer("gain", torch.linspace(0.7, 1.3, FEATURES), persistent=False)
        self.lstm = nn.LSTM(
            FEATURES, WIDTH // 2, num_layers=2, batch_first=True, dropout=0.2, bidirectional=True
        )
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, frames: Tensor) -> Tensor:
        frames = (frames - self.mean) * self.gain
        memory = self.lstm(frames)[0]
        return self.norm(memory)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.temperature = 0.7
        self.query = nn.Linear(WIDTH, 6, bias=False)
        self.key = nn.Linear(WIDTH, 6)
        self.act = nn.Tanh()
        self.score = nn.Linear(6, 1, bias=False)

    def forward(self, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        energy = self.act(self.query(state)[:, None] + self.key(memory))
        weights = F.softmax(self.score(energy).squeeze(-1) / self.temperature, dim=1)
        context = (weights[:, :, None] * memory).sum(dim=1)
        return context, weights


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.cell = nn.GRUCell(2 * WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.2)

    def forward(self, words: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        states, alignment = [], []
        for word in words.unbind(1):
            context, weights = self.attention(state, memory)
            state = self.cell(torch.cat([word, context], dim=-1), state)
            states.append(state + context)
            alignment.append(weights)
        return self.dropout(torch.stack(states, dim=1)), torch.stack(alignment, dim=1)


class Seq2Seq(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.bridge = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ELU())
        self.embed = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0)
        self.decoder = Decoder()
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, frames: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.encoder(frames)
        state = self.bridge(memory.mean(dim=1))
        states, alignment = self.decoder(self.embed(targets), state, memory)
        scores = F.log_softmax(self.head(states), dim=-1)
        return scores, alignment


def build() -> nn.Module:
    return Seq2Seq()


def inputs(batch: int = 4, size: int = SIZES[0]) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, size, FEATURES), torch.randint(VOCABULARY, (batch, size // 2))
