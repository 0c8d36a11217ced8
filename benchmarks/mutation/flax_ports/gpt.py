"""architectures/gpt.py in Linen, with Flax's own attention in place of the fused one."""

import jax.numpy as jnp
from flax import linen as nn

VOCABULARY, WIDTH, HEADS, CONTEXT = 23, 16, 2, 32


class Mlp(nn.Module):
    def setup(self):
        self.up = nn.Dense(32)
        self.down = nn.Dense(WIDTH)
        self.drop = nn.Dropout(0.1)

    def __call__(self, x, deterministic):
        x = nn.gelu(self.up(x))
        return self.drop(self.down(x), deterministic=deterministic)


class Block(nn.Module):
    def setup(self):
        self.ln1 = nn.LayerNorm(epsilon=1e-5)
        self.attn = nn.MultiHeadAttention(HEADS, dropout_rate=0.1, broadcast_dropout=False)
        self.ln2 = nn.LayerNorm(epsilon=1e-5)
        self.mlp = Mlp()

    def __call__(self, x, deterministic):
        mask = nn.make_causal_mask(x[..., 0])
        x = x + self.attn(self.ln1(x), mask=mask, deterministic=deterministic)
        return x + self.mlp(self.ln2(x), deterministic)


class Gpt(nn.Module):
    def setup(self):
        self.wte = nn.Embed(VOCABULARY, WIDTH)
        self.wpe = nn.Embed(CONTEXT, WIDTH)
        self.h = [Block(), Block()]
        self.ln_f = nn.LayerNorm(epsilon=1e-5)

    def __call__(self, ids, deterministic=True):
        x = self.wte(ids) + self.wpe(jnp.arange(ids.shape[1]))
        for block in self.h:
            x = block(x, deterministic)
        return self.wte.attend(self.ln_f(x))


def build():
    return Gpt()
