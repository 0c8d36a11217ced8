"""samerun's public Python API. It makes no MLflow run. See docs/python.md."""

from samerun._compare import assert_match, compare
from samerun._count import count_flops
from toolkit import __version__
from toolkit.core.errors import InputError, SamerunError
from toolkit.features.compare.result import CompareResult
from toolkit.measure.flops import Cost

__all__ = [
    "CompareResult",
    "Cost",
    "InputError",
    "SamerunError",
    "__version__",
    "assert_match",
    "compare",
    "count_flops",
]
