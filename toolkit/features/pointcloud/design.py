"""The shape of a Point Transformer V3, under the names that Pointcept's configs give it."""

from dataclasses import dataclass
from typing import Literal

# One set of weight names computes two functions. docs/ptv3.md lists the differences.
Revision = Literal["current", "v1.5.1"]
# m2 is the backbone of Sonata and Concerto, and m3 that of Utonia.
BACKBONES = M1, M2, M3 = "PT-v3m1", "PT-v3m2", "PT-v3m3"
ORDERS = ("z", "z-trans", "hilbert", "hilbert-trans")
MAX_DEPTH = 16  # bits of a grid coordinate
LAYER_SIZE = 1024  # rows, inputs and outputs of the layer that is timed alone


@dataclass(frozen=True)
class CloudDesign:
    """The defaults are those of a config that leaves a key out. Index 0 is the finest level."""

    num_classes: int
    in_channels: int = 6
    order: tuple[str, ...] = ("z", "z-trans")
    stride: tuple[int, ...] = (2, 2, 2, 2)
    enc_depths: tuple[int, ...] = (2, 2, 2, 6, 2)
    enc_channels: tuple[int, ...] = (32, 64, 128, 256, 512)
    enc_num_head: tuple[int, ...] = (2, 4, 8, 16, 32)
    enc_patch_size: tuple[int, ...] = (48, 48, 48, 48, 48)
    dec_depths: tuple[int, ...] = (2, 2, 2, 2)
    dec_channels: tuple[int, ...] = (64, 64, 128, 256)
    dec_num_head: tuple[int, ...] = (4, 4, 8, 16)
    dec_patch_size: tuple[int, ...] = (48, 48, 48, 48)
    mlp_ratio: float = 4.0
    qkv_bias: bool = True
    qk_scale: float | None = None
    pre_norm: bool = True
    enable_flash: bool = True  # only its rule for patches: the kernel is always the same
    enable_rpe: bool = False
    type: str = M1
    enc_mode: bool = False  # a linear probe on all levels of the encoder. `dec_*` are then empty.
    layer_scale: float | None = None
    mask_token: bool = False
    rope_base: float = 0.0  # 0 turns the rotation off
    dec_rope_enable: bool = True

    @property
    def head_channels(self) -> int:
        if self.enc_mode:
            return sum(self.enc_channels)
        return (self.dec_channels or self.enc_channels)[0]

    def rotates(self, half: str) -> bool:
        """Say whether the blocks of `enc` or of `dec` have rotary positions."""
        return bool(self.rope_base) and (half == "enc" or self.dec_rope_enable)


def curve_depth(largest_coordinate: int, revision: Revision) -> int:
    """Return the bits of each axis that the space-filling curves use."""
    return (largest_coordinate + (revision == "current")).bit_length()
