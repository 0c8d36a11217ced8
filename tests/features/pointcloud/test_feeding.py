"""A user's point-cloud model is called as it expects, or the user is asked."""

import pytest
import torch
from torch import nn

from toolkit.core.errors import InputError
from toolkit.features.pointcloud.network.feeding import arguments, find_feeding, scores_in

POINTS = 1500
CLOUD = {name: torch.rand(POINTS, 3) for name in ("coord", "color", "normal")}
CLOUD |= {"feat": torch.rand(POINTS, 6), "grid_coord": torch.randint(9, (POINTS, 3))}


def module(forward, layer):
    model = type("Model", (nn.Module,), {"forward": forward})()
    model.layer = layer
    return model


def flat(self, points):
    count, _ = points.shape
    return self.layer(points).view(count, -1)


MODELS = {
    "BNC coord": nn.Linear(3, 5),
    "BCN coord color normal": module(
        lambda self, x: (x.mean(2), self.layer(x.transpose(1, 2).transpose(2, 1))),
        nn.Conv1d(9, 5, 1),
    ),
    "NC coord color": module(flat, nn.Linear(6, 5)),
    "dict feat": module(
        lambda self, data: {"feat": data.get("feat"), "seg_logits": self.layer(data.pop("feat"))},
        nn.Linear(6, 5),
    ),
    "NC color": module(
        lambda self, x, pos, batch, k=3: self.layer(torch.hstack([x, pos, batch[:, None]])),
        nn.Linear(7, 5),
    ),
    "BCN coord": nn.Sequential(nn.Conv1d(3, 5, 1), nn.LayerNorm(POINTS)),  # of one size only
}


@pytest.mark.parametrize("way", MODELS)
def test_the_usual_conventions_are_found_and_give_a_row_for_each_point(way):
    feeding = find_feeding(model := MODELS[way], CLOUD, None, ())
    assert [feeding.layout, *feeding.features] == way.split()
    given = arguments(model, feeding.layout, feeding.features, CLOUD)
    assert scores_in(model(*given.values()), POINTS).shape == (POINTS, 5)


def test_a_model_that_runs_in_two_layouts_gets_a_question():
    model = module(lambda self, x: self.layer(x - x.mean(0)), nn.Linear(3, 5))
    with pytest.raises(InputError, match="--model-layout BNC or --model-layout NC"):
        find_feeding(model, CLOUD, None, ())
    assert find_feeding(model, CLOUD, "NC", ["normal"]).arguments == "x (1500, 3) with normal"


def test_a_model_that_changes_its_input_does_not_change_the_cloud():
    before = CLOUD["coord"].clone()
    find_feeding(module(lambda self, x: self.layer(x.zero_()), nn.Linear(3, 5)), CLOUD, None, ())
    assert torch.equal(CLOUD["coord"], before)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Linear(11, 5), r"(?s)none of the usual.*as input \(1, 1500, 3\) with coord: .*shapes"),
        (module(lambda self, xyz, category: xyz, None), "needs 'category'"),
    ],
)
def test_a_model_that_cannot_be_fed_is_told_why(model, message):
    with pytest.raises(InputError, match=message):
        find_feeding(model, CLOUD, None, ())
