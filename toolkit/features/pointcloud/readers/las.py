"""LAS and LAZ, through laspy."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ....core.errors import InputError, one_line
from ..cloud import Scan, check_count, cut_short
from .fields import LABEL_NAMES, scan_of

_FIELDS = "x", "y", "z", "red", "green", "blue", "intensity", *LABEL_NAMES
_UNCLASSIFIED = 1  # and 0 is "never classified"


def read_las(path: Path) -> Scan:
    import laspy  # late, because the GPU test runs without it

    try:
        with laspy.open(path, read_evlrs=False) as reader:
            header = reader.header
            check_count(header.point_count, path)
            room = max(0, path.stat().st_size - header.offset_to_point_data)
            held = room // header.point_format.size
            if held < header.point_count and not header.are_points_compressed:
                raise cut_short(path, held, header.point_count)
            points = reader.read_points(header.point_count)
    except (InputError, OSError):
        raise
    except Exception as error:  # laspy and its decompressor have many kinds
        raise InputError(f"{path} is cut short or damaged ({one_line(error)}).") from error
    present = {"x", "y", "z", *header.point_format.dimension_names}
    columns = {name: np.array(points[name]) for name in _FIELDS if name in present}
    if columns["classification"].max() <= _UNCLASSIFIED:
        del columns["classification"]
    scan = scan_of(path, f"LAS {header.version}", columns)
    return replace(scan, withheld=np.array(points["withheld"], bool))
