"""architectures/resnet.py in Linen, with the names that Linen makes up."""

import jax.numpy as jnp
from flax import linen as nn


def norm(train):
    return nn.BatchNorm(use_running_average=not train, momentum=0.9)


class Block(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x, train):
        y = nn.Conv(self.width, (3, 3), self.stride, padding=1, use_bias=False)(x)
        y = nn.relu(norm(train)(y))
        y = norm(train)(nn.Conv(self.width, (3, 3), use_bias=False)(y))
        if self.stride > 1:
            x = norm(train)(nn.Conv(self.width, (1, 1), self.stride, use_bias=False)(x))
        return nn.relu(x + y)


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, x, train: bool):
        x = (x - jnp.float32([0.485, 0.456, 0.406])) / jnp.float32([0.229, 0.224, 0.225])
        x = nn.Conv(6, (3, 3), use_bias=False)(x)
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
        x = nn.max_pool(nn.relu(x), (2, 2), strides=(2, 2))
        for width, stride in ((6, 1), (8, 2), (8, 1)):
            x = Block(width, stride)(x, train)
        x = nn.Dropout(0.2, deterministic=not train)(x.mean(axis=(1, 2)))
        return nn.Dense(5)(x)


def build():
    return ResNet()
