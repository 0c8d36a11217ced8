"""The defaults that the commands and the Python API share. It is light, for `--help`."""

from typing import Final, Literal

RowKind = Literal["step", "ddp", "loader"]  # of the speed table

REFERENCE: Final = "torch"
CANDIDATE: Final = "oneflow"
BATCH_SIZE = 2
STEPS = 3
MARGIN = 0.03
SEED = 0
TIMEOUT_S = 600
