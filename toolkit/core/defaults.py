"""The defaults that the commands and the Python API share. It is light, for `--help`."""

from typing import Final, Literal

RowKind = Literal["step", "ddp", "loader"]  # of the speed table

REFERENCE: Final = "torch"
CANDIDATE: Final = "oneflow"
MODES = "auto", "train", "infer"
PROBES = "auto", "none"
DTYPES = "float32", "bfloat16", "float16", "int8"
QUANTISERS = "auto", "dynamic", "static"
BATCH_SIZE = 2
STEPS = 3
MARGIN = 0.03
PRECISE_BUDGET_S = 900  # with --precision, unless a budget is given
SEED = 0
TIMEOUT_S = 600
CASE_TIMEOUT_S = 20  # of one operator's case
MIN_SPEED = 0.9
GENERATED_LINES = 8192  # in an epoch
GENERATED_LINES_WITH_MUON = 4096
CHAMPION_URI = "models:/crnn@champion"
SEARCH_BUDGET_S = 1200  # some ten extra runs of a script that takes two minutes
