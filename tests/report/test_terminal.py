from pathlib import Path

import pytest

from toolkit.report.terminal import with_relative_sources


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("Source     /my (new) work/net.py:8", "Source     net.py:8"),
        ("Fault      eps (/my (new) work/src/a b.py:25)", "Fault      eps (src/a b.py:25)"),
        ("Source     /my (new) work-2/net.py:8", None),
        ("Source     /other/my (new) work/net.py:8", None),
        ("Saved      /my (new) work/model.onnx", None),
    ],
)
def test_only_a_source_line_inside_the_folder_becomes_relative(line, shown):
    assert with_relative_sources([line], Path("/my (new) work")) == [shown or line]
