"""The class of each of a scan's own points, and how well those agree with the file's labels."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from .cloud import Scan, VoxelBatch
from .result import Accuracy

NO_CLASS = -1


class UnfitLabels(Exception):
    """Says why the file's labels cannot be the model's classes."""


@dataclass(frozen=True)
class Truth:
    name: str
    labels: Array  # for each point, with `NO_CLASS` for one to ignore


def point_classes(batch: VoxelBatch, voxel_classes: Array) -> Array:
    """A point that was dropped, or lies outside the crop, gets `NO_CLASS`."""
    return np.append(voxel_classes, NO_CLASS).astype(np.int32)[batch.inverse]


def truth_of(scan: Scan, classes: int, ignored: int) -> Truth | None:
    """Of ScanNet's two sets of labels, take the one with the model's number of classes."""
    if not scan.labels:
        return None
    counts = {name: name.lstrip("abcdefghijklmnopqrstuvwxyz_") for name in scan.labels}
    name = next((n for want in (str(classes), "") for n in counts if counts[n] == want), None)
    if name is None:
        raise UnfitLabels(f"the file's labels are not for a model of {classes} classes")
    values = scan.labels[name]
    if values.dtype.kind not in "iuf" or values.shape[:1] != scan.arrays["coord"].shape[:1]:
        raise UnfitLabels(f"the file's `{name}` is not a number for each point")
    values = values.reshape(len(values), -1)[:, :1].ravel().astype(float)  # ScanNet++ ranks three
    is_labelled = ~np.isin(values, (NO_CLASS, ignored)) & ~np.isnan(values)
    if not is_labelled.any():
        raise UnfitLabels(f"the file's `{name}` has no class numbers")
    if len(odd := values[is_labelled & ~np.isin(values, np.arange(classes))]):
        raise UnfitLabels(
            f"the file's `{name}` has {odd[0]:g}, and the model's classes are 0 to {classes - 1}. "
            f"If that means no label, add --options data.ignore_index={odd[0]:g}"
        )
    return Truth(name, np.where(is_labelled, values, NO_CLASS).astype(np.int32))


def accuracy_of(truth: Truth, predicted: Array, classes: int) -> Accuracy:
    judged = (truth.labels != NO_CLASS) & (predicted != NO_CLASS)
    if not judged.any():
        raise UnfitLabels("none of the points that the model saw has a label")
    true, found = truth.labels[judged], predicted[judged]
    shared, *each = (np.bincount(x, minlength=classes) for x in (true[true == found], true, found))
    unions = each[0] + each[1] - shared
    iou = tuple(
        float(s / union) if union else None for s, union in zip(shared, unions, strict=True)
    )
    return Accuracy(truth.name, len(true), float(shared.sum() / len(true)), iou)


def mean_iou(accuracy: Accuracy) -> float:
    return float(np.mean([iou for iou in accuracy.iou if iou is not None]))
