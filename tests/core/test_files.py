"""A file that is being replaced is whole or as it was."""

import errno

import pytest

from toolkit.core.files import replacing


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, error):
    (path := tmp_path / "result.json").write_text("old")
    with pytest.raises(type(error)), replacing(path) as partial:  # noqa: PT012
        partial.write_text("half of the ne")
        raise error
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"result.json": "old"}
