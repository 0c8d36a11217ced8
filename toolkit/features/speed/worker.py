"""An image data loader, built from the framework's own DataLoader and transforms."""

import importlib
from collections.abc import Callable
from typing import Any

from ...worker.runners.eager.adapter import Adapter

_CROP_PX = 224
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


class _Images:
    def __init__(self, files: list[str], transform: Callable[[Any], Any]) -> None:
        self._files, self._transform = files, transform

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        with importlib.import_module("PIL.Image").open(self._files[index]) as image:
            return self._transform(image.convert("RGB")), index


def loader_epoch(
    adapter: Adapter, files: list[str], batch_size: int, workers: int
) -> Callable[[], None]:
    """Return a function that loads every file once.

    Less than an epoch would be unfair: the workers would read ahead while the other side is timed.
    """
    transforms = importlib.import_module(f"{adapter.zoo_module}.transforms")
    steps = [
        transforms.RandomResizedCrop(_CROP_PX),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(_MEAN, _DEVIATION),
    ]
    loader = importlib.import_module(f"{adapter.module}.utils.data").DataLoader(
        _Images(files, transforms.Compose(steps)),
        batch_size=batch_size,
        num_workers=workers,
        persistent_workers=workers > 0,
    )

    def epoch() -> None:
        if (count := sum(len(images) for images, _ in loader)) != len(files):
            raise RuntimeError(f"the loader gave {count} of {len(files)} images")

    return epoch
