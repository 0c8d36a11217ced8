"""twins.ViT in NNX, under other names."""

import jax.numpy as jnp
from flax import nnx


class Mixer(nnx.Module):
    def __init__(self, width, rngs):
        self.kernel = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), (width, width)))
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(self, x):
        return x @ self.kernel + self.bias


class Mlp(nnx.Module):
    def __init__(self, rngs):
        self.fc1 = nnx.Linear(16, 24, rngs=rngs)
        self.fc2 = nnx.Linear(24, 16, rngs=rngs)

    def __call__(self, x):
        x = nnx.gelu(self.fc1(x), approximate=False)
        return self.fc2(x)


class Layer(nnx.Module):
    def __init__(self, rngs):
        self.ln1 = nnx.LayerNorm(16, epsilon=1e-5, rngs=rngs)
        self.attn = nnx.MultiHeadAttention(2, 16, decode=False, rngs=rngs)
        self.ln2 = nnx.LayerNorm(16, epsilon=1e-5, rngs=rngs)
        self.mlp = Mlp(rngs)

    def __call__(self, x):
        x = x + self.attn(self.ln1(x))
        return x + self.mlp(self.ln2(x))


class ViT(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Conv(3, 16, (4, 4), strides=4, padding="VALID", rngs=rngs)
        self.cls = nnx.Param(jnp.zeros((1, 1, 16)))
        self.pos = nnx.Param(rngs.params.normal((1, 10, 16)) / 50)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.encoder = nnx.Sequential(Layer(rngs), Layer(rngs))
        self.ln = nnx.LayerNorm(16, epsilon=1e-5, rngs=rngs)
        self.pre_logits = Mixer(16, rngs)
        self.classifier = nnx.Linear(16, 5, rngs=rngs)

    def __call__(self, x):
        x = self.embed(x).reshape(len(x), -1, 16)
        x = jnp.concatenate([jnp.tile(self.cls, (len(x), 1, 1)), x], axis=1) + self.pos
        x = self.ln(self.encoder(self.drop(x)))
        return self.classifier(jnp.tanh(self.pre_logits(x[:, 0])))


def build():
    return ViT(nnx.Rngs(0))
