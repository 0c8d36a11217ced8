import os

# Before MLflow is imported: a developer's own store must not receive the tests' runs.
for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # else each command compiles our source anew

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from support import spec  # noqa: E402

from toolkit.backends.pool import running  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Each file goes whole to one of two processes. A slow one that started last would leave one idle.
SLOWEST_FIRST = "product train_crnn sides compare reproduce failure speed faults pointcloud".split()  # noqa: SIM905


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """Real PyTorch and real OneFlow. If OneFlow cannot be had, the tests fail."""
    folder = tmp_path_factory.mktemp("logs")
    with running([spec("torch", folder, "reference"), spec("oneflow", folder)]) as started:
        yield started
