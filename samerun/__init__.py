"""samerun's public Python API. It makes no MLflow run. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING

from samerun._packages import load as _load

_load("toolkit", "samerun._toolkit")  # the name `toolkit` is left to the caller

__version__: str = import_module("samerun._toolkit").__version__

if TYPE_CHECKING:
    from toolkit.api import Runtime, assert_match, compare, count_flops
    from toolkit.core.errors import InputError, SamerunError
    from toolkit.features.compare.result import CompareResult
    from toolkit.measure.flops import Cost
else:

    def __getattr__(name):  # late, so that `samerun --help` stays quick
        if name not in __all__:
            raise AttributeError(f"module 'samerun' has no attribute {name!r}")
        return getattr(import_module("samerun._toolkit.api"), name)

    def __dir__():
        return __all__


__all__ = [
    "CompareResult",
    "Cost",
    "InputError",
    "Runtime",
    "SamerunError",
    "__version__",
    "assert_match",
    "compare",
    "count_flops",
]
