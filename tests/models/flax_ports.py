"""Small Flax ports of flax_twins.py, each of which takes some other way."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx


def cube_port():
    return nnx.Sequential(nnx.Conv(4, 4, (1, 1), rngs=nnx.Rngs(0)), jnp.tanh)


class _ChannelsFirst(linen.Module):
    @linen.compact
    def __call__(self, x):
        return jnp.tanh(linen.Conv(4, (1, 1))(x.transpose(0, 2, 3, 1))).transpose(0, 3, 1, 2)


def channels_first_port():
    return _ChannelsFirst()


def sound_port():
    convolution = linen.Conv(4, (3,), kernel_dilation=2)
    return linen.Sequential([convolution, linen.GroupNorm(2, epsilon=1e-5)])


class _Square(nnx.Module):
    def __init__(self, dtype=None):
        self.first = nnx.Linear(6, 6, dtype=dtype, rngs=nnx.Rngs(0))
        self.last = nnx.Linear(6, 3, rngs=nnx.Rngs(1))

    def __call__(self, x):
        return self.last(jnp.tanh(self.first(x)))


def square_port():
    return _Square()


def hidden_bfloat16_port():
    return _Square(jnp.bfloat16)


def converted(state, turn=np.transpose):
    first = {"kernel": turn(state["0.weight"]), "bias": state["0.bias"]}
    return {"first": first, "last": {"kernel": state["2.weight"].T, "bias": state["2.bias"]}}


def converted_without_transposing(state):
    return converted(state, np.asarray)


def loaded_port():
    """Linen, with the variables that a conversion has made."""
    from flax_twins import square

    found = converted({name: one.numpy() for name, one in square().state_dict().items()})
    layers = [linen.Dense(6), jnp.tanh, linen.Dense(3)]
    variables = {"params": {"layers_0": found["first"], "layers_2": found["last"]}}
    return linen.Sequential(layers), variables


class _Branching(_Square):
    def __call__(self, x):
        return super().__call__(x) if float(jax.lax.stop_gradient(x).sum()) < 1e30 else x


def untraceable_port():
    return _Branching()


class _Jitted(_Square):
    @nnx.jit
    def __call__(self, x):
        return self.last(jnp.tanh(self.first(x)))


def jitted_port():
    return _Jitted()


class _Failing(_Square):
    def __call__(self, x):
        return self.last(jnp.tanh(self.first(x))[:, :5])


def failing_port():
    return _Failing()


def converted_wrongly(state):
    return converted(state) | {"last": {"kernel": state["2.weight"], "bias": state["2.bias"]}}


class _Rematerialised(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.remat(linen.MultiHeadAttention)(2)(linen.LayerNorm(1e-5)(x))


def rematerialised_port():
    return _Rematerialised()


def no_model():
    return {}
