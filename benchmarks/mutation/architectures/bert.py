"""A BERT that takes keyword inputs with a padding mask, and returns a dict."""

import torch
from torch import Tensor, nn

SIZES = (8, 11, 17, 32)
VOCABULARY, WIDTH, HEADS, CONTEXT = 23, 16, 2, 32


class Embeddings(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.dropout = nn.Dropout(0.1)
        self.register_buffer("position_ids", torch.arange(CONTEXT), persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.words(ids) + self.positions(self.position_ids[: ids.shape[1]])
        return self.dropout(self.norm(x))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        parts = self.query(x), self.key(x), self.value(x)
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5 + mask
        mixed = self.dropout(scores.softmax(dim=-1)) @ v
        return self.output(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.norm1 = nn.LayerNorm(WIDTH, eps=1e-12)
        self.widen = nn.Linear(WIDTH, 24)
        self.act = nn.GELU()
        self.narrow = nn.Linear(24, WIDTH)
        self.dropout = nn.Dropout(0.1)
        self.norm2 = nn.LayerNorm(WIDTH, eps=1e-12)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.norm1(x + self.attention(x, mask))
        y = self.narrow(self.act(self.widen(x)))
        return self.norm2(x + self.dropout(y))


class Pooler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, attention_mask: Tensor) -> Tensor:
        present = attention_mask[:, :, None].to(x.dtype)
        mean = (x * present).sum(dim=1) / present.sum(dim=1).clamp(min=1.0)
        return torch.tanh(self.dense(mean))


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = Embeddings()
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.pooler = Pooler()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
        x = self.embeddings(input_ids)
        mask = (1 - attention_mask[:, None, None, :].to(x.dtype)) * -1e9
        for layer in self.layers:
            x = layer(x, mask)
        return {"hidden": x, "pooled": self.pooler(x, attention_mask)}


def build() -> nn.Module:
    return Bert()


def inputs(batch: int = 4, size: int = SIZES[0]) -> dict[str, Tensor]:
    lengths = size - torch.arange(batch) % (size - 1)
    present = (torch.arange(size) < lengths[:, None]).long()
    ids = torch.randint(1, VOCABULARY, (batch, size))
    return {"input_ids": ids * present, "attention_mask": present}
