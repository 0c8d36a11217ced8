"""A Flax port of `models.linear`."""

import jax.numpy as jnp
from flax import nnx


class Port(nnx.Module):
    def __init__(self):
        self.first = nnx.Linear(8, 8, rngs=nnx.Rngs(0))
        self.last = nnx.Linear(8, 3, rngs=nnx.Rngs(1))

    def __call__(self, x):
        return self.last(jnp.tanh(self.first(x)))
