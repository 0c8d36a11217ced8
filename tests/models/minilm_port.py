"""all-MiniLM-L6-v2 for inference in plain PyTorch: other names, fused q, k and v, and SDPA."""

import re

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

WORDS, POSITIONS, WIDTH, HEADS, DEPTH, EPS = 30522, 512, 384, 12, 6, 1e-12


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.scale = (WIDTH // HEADS) ** -0.5

    def forward(self, x, keep):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)  # (B, H, T, D)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=keep, scale=self.scale)
        return mixed.transpose(1, 2).flatten(2)  # (B, T, WIDTH)


class UnmaskedAttention(Attention):
    """A planted bug: it attends to the padding too."""

    def forward(self, x, keep):
        return super().forward(x, None)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = Attention()
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.norm1 = nn.LayerNorm(WIDTH, EPS)
        self.ffn = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.norm2 = nn.LayerNorm(WIDTH, EPS)

    def forward(self, x, keep):
        x = self.norm1(x + self.merge(self.attend(x, keep)))
        return self.norm2(x + self.ffn(x))


class MiniLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        self.places = nn.Embedding(POSITIONS, WIDTH)
        self.segments = nn.Embedding(2, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, EPS)
        self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))
        self.pool = nn.Linear(WIDTH, WIDTH)

    def forward(self, input_ids, attention_mask):
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        x = self.words(input_ids) + self.places(places) + self.segments(torch.zeros_like(input_ids))
        x = self.norm(x)
        keep = attention_mask.bool()[:, None, None, :]  # (B, 1, 1, T)
        for block in self.blocks:
            x = block(x, keep)
        return x, self.pool(x[:, 0]).tanh()


def with_four_bugs():
    model = MiniLM()
    model.blocks[0].ffn[1] = nn.GELU(approximate="tanh")
    model.blocks[1].norm2.eps = 1e-5
    model.blocks[3].attend.scale = WIDTH**-0.5
    model.blocks[4].attend = UnmaskedAttention()
    return model


RENAMED = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "places",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "blocks",
    "attention.output.dense": "merge",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "ffn.0",
    "output.dense": "ffn.2",
    "output.LayerNorm": "norm2",
    "pooler.dense": "pool",
}


def convert(arrays):
    """Turn the arrays of Hugging Face's state dict into the port's."""
    converted = {}
    for name, values in arrays.items():
        if ".self.query." in name:
            pieces = [arrays[name.replace("query", part)] for part in ("query", "key", "value")]
            name, values = (
                name.replace("attention.self.query", "attend.qkv"),
                np.concatenate(pieces),
            )
        elif re.search(r"\.self\.(key|value)\.", name):
            continue
        for theirs, ours in RENAMED.items():
            name = name.replace(theirs, ours)
        converted[name] = values
    return converted
