import pytest
from support import with_store


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return with_store(tmp_path / "project")
