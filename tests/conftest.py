import gc
import os

# Before MLflow is imported: a developer's own store must not receive the tests' runs.
for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]
os.environ["OMP_NUM_THREADS"] = "1"  # two test processes share two cores
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # else each command compiles our source anew

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from support import spec  # noqa: E402

from toolkit.backends.pool import Pool  # noqa: E402

gc.set_threshold(100_000)  # as the command does: imports are most of a test's time
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Each file goes whole to one of two processes. A slow one that started last would leave one idle.
SLOWEST_FIRST = [
    "product",
    "train_crnn",
    "released",
    "reproduce",
    "causes",
    "sides",
    "parity",
    "speed",
]


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """Real PyTorch in this process, and real OneFlow. If OneFlow cannot be had, the tests fail."""
    pool = Pool(tmp_path_factory.mktemp("logs"), in_process=True)
    with pool.running([spec("torch", "reference"), spec("oneflow")]) as started:
        yield started
