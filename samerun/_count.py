"""`samerun.count_flops`."""

from typing import Any

from toolkit.core.errors import InputError
from toolkit.measure.flops import Cost, summarise_cost
from toolkit.worker.failures import Mistake
from toolkit.worker.flops.count import count_macs


def count_flops(model: Any, /, *args: Any, **kwargs: Any) -> Cost:
    """Count `model(*args, **kwargs)` for a PyTorch module, in evaluation mode and in this process.

    The model, its inputs and PyTorch's random state are left as they were.
    """
    try:
        return summarise_cost(count_macs(model, args, kwargs))
    except Mistake as mistake:
        raise InputError(str(mistake)) from None
