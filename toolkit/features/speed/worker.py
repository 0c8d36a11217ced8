"""An image data loader, built from the framework's own DataLoader and transforms."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...worker.runners.eager.adapter import Adapter
from ...worker.stopwatch import Block, time_block

_CROP_PX = 224
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


class _Images:
    def __init__(self, files: list[Path], transform: Callable[[Any], Any]) -> None:
        self._files, self._transform = files, transform

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        with importlib.import_module("PIL.Image").open(self._files[index]) as image:
            return self._transform(image.convert("RGB")), index


class LoaderBench:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def stage(self, files: list[Path], batch_size: int, workers: int) -> None:
        transforms = importlib.import_module(f"{self._adapter.zoo_module}.transforms")
        steps = [
            transforms.RandomResizedCrop(_CROP_PX),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(_MEAN, _DEVIATION),
        ]
        # This ends the last loader's workers, before the new ones start with the first epoch.
        self._loader = importlib.import_module(f"{self._adapter.module}.utils.data").DataLoader(
            _Images(files, transforms.Compose(steps)),
            batch_size=batch_size,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        self._images, self._batches = len(files), len(files) / batch_size

    def time_block(self, epochs: int) -> Block:
        """Return the figures of one batch.

        Less than an epoch would be unfair: the workers would read ahead during the other's block.
        """
        block = time_block({"batch": self._epoch}, self._adapter.synchronize, epochs)
        return block.divided(self._batches)

    def _epoch(self) -> None:
        if (count := sum(len(images) for images, _ in self._loader)) != self._images:
            raise RuntimeError(f"the loader gave {count} of {self._images} images")
