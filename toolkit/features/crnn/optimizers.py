"""The optimizers of a CRNN. In a worker."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .config import Optimisation

# Jordan's quintic, which drives every singular value towards 1.
_QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 4
_LIKE_ADAM = 0.2  # the usual RMS of Adam's update, so that one rate serves both


class Muon(torch.optim.AdamW):
    """AdamW, except that inner layers step along their orthogonalised momentum.

    PyTorch's own takes no convolutions, and works in bfloat16, which most CPUs only emulate.
    """

    def __init__(
        self, everything: Iterable[Tensor], inner: list[Tensor], half: bool, **settings: Any
    ) -> None:
        super().__init__(everything, **settings)
        self._inner, self._dtype = inner, torch.bfloat16 if half else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weights in self._inner:
            if not (state := self.state[weights]):
                state |= {"step": torch.zeros(()), "momentum": weights.new_zeros(weights.shape)}
            assert weights.grad is not None
            beta, momentum = group["betas"][0], state["momentum"]
            ahead = momentum.lerp_(weights.grad, 1 - beta).lerp(weights.grad, 1 - beta).flatten(1)
            change = _orthogonal(ahead.to(self._dtype)).reshape(weights.shape)
            weights.mul_(1 - group["lr"] * group["weight_decay"])
            weights.sub_(change, alpha=group["lr"] * _LIKE_ADAM * max(ahead.shape) ** 0.5)
            weights.grad = None  # so that AdamW leaves it alone
        return super().step(closure)


def make_optimizer(network: nn.Module, settings: Optimisation, half: bool) -> torch.optim.Optimizer:
    shared: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.momentum is None:
        return torch.optim.Adadelta(network.parameters(), **shared)
    if settings.optimizer == "sgd":
        return torch.optim.SGD(network.parameters(), momentum=settings.momentum, **shared)
    shared["betas"] = settings.momentum, 0.99
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(network.parameters(), **shared)
    matrices: list[Tensor] = [weights for weights in network.parameters() if weights.ndim > 1]
    return Muon(network.parameters(), matrices[1:-1], half, **shared)


def _orthogonal(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-7), _QUINTIC
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
