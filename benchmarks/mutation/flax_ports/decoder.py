"""twins.Decoder in NNX, under the same names."""

from flax import nnx


class Decoder(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(3, 4, (3, 3), strides=2, padding=1, rngs=rngs)
        self.norm = nnx.BatchNorm(4, momentum=0.9, rngs=rngs)
        self.head = nnx.Linear(4 * 4 * 4, 5, rngs=rngs)
        self.up = nnx.ConvTranspose(4, 2, (2, 2), strides=2, padding="VALID", rngs=rngs)

    def __call__(self, x):
        x = nnx.relu(self.norm(self.conv(x)))
        flat = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        return self.head(flat), self.up(x)


def build():
    return Decoder(nnx.Rngs(0))
