"""Each point's class, the files that hold them, and their score against a file's labels."""

import io

import laspy
import numpy as np
import plyfile
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import jaccard_score

from toolkit.features.pointcloud import labels
from toolkit.features.pointcloud.cloud import Scan
from toolkit.features.pointcloud.configs.data import Transform
from toolkit.features.pointcloud.label_files import labelled_file
from toolkit.features.pointcloud.preparation import prepare
from toolkit.features.pointcloud.readers.formats import read_cloud

SURVEY = np.array([[636_001.25, 4_848_002.125, 410.5], [np.nan] * 3, [636_400.001, 4_848_000, 3]])


@given(st.integers(0, 999), st.sampled_from([None, 1, 9]))
def test_each_point_gets_the_class_of_its_own_voxel(seed, most):
    coord = np.random.default_rng(seed).uniform(0, 3, (80, 3))
    coord[seed % 80] = np.nan
    steps = [
        Transform("GridSample", 0.5),
        Transform("GridSample", 1),
        Transform("Collect", ["coord"]),
    ]
    batch, _ = prepare(Scan("", {"coord": coord}), steps, "current", most, seed)
    cells = np.nan_to_num(coord // 1 @ [9, 3, 1], nan=-1)
    kept = cells[batch.index]
    expected = np.where(np.isin(cells, kept), cells, -1)
    assert labels.point_classes(batch, kept).tolist() == expected.tolist()


def saved(name, classes, scan=None, source=None):
    scan = scan or Scan("text", {"coord": SURVEY, "color": np.full((3, 3), 200)})
    return io.BytesIO(labelled_file(name, scan, source, np.array(classes, np.int32)))


def test_a_ply_has_the_inputs_points_to_the_last_bit():
    points = plyfile.PlyData.read(saved("a.ply", [4, -1, 300]))["vertex"]
    np.testing.assert_equal(np.column_stack([points[axis] for axis in "xyz"]), SURVEY)
    assert (points["label"].tolist(), points["red"].tolist()) == ([4, -1, 300], [200] * 3)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_a_new_las_keeps_micrometres_and_the_place_of_a_missing_point(name):
    cloud = laspy.read(saved(name, [4, -1, 300]))
    assert cloud.xyz[::2] == pytest.approx(SURVEY[::2], abs=1e-6, rel=0)
    assert (list(cloud.classification), list(cloud.label)) == ([4, 255, 255], [4, -1, 300])
    assert list(cloud.withheld) == [0, 1, 0]


@pytest.mark.parametrize(("classes", "point_format"), [([1, 31], 3), ([1, 199], 7)])
def test_a_las_input_keeps_all_else(tmp_path, classes, point_format):
    given = laspy.create(point_format=3)
    given.header.offsets = SURVEY[0]
    given.x, given.y, given.z = SURVEY[::2].T
    given.gps_time, given.classification = [5.5, 6.5], [2, 6]
    given.vlrs.append(laspy.VLR("survey", 1, record_data=b"kept"))
    given.write(path := tmp_path / "a.las")
    for _ in range(2):  # the second time, it has a `label` already
        path.write_bytes(saved("a.las", classes, read_cloud(path, None, None), path).getvalue())
    cloud = laspy.read(path)
    assert (cloud.point_format.id, list(cloud.classification)) == (point_format, classes)
    assert np.array_equal(cloud.xyz, given.xyz) and list(cloud.gps_time) == [5.5, 6.5]
    assert cloud.vlrs[0].record_data == b"kept"


@given(st.lists(st.tuples(st.integers(-1, 5), st.integers(0, 5)), min_size=1))
def test_the_miou_is_scikit_learns(pairs):
    true, found = np.array([*pairs, (2, 2)]).T
    accuracy = labels.accuracy_of(labels.Truth("label", true), found, 8)
    expected = jaccard_score(true[true >= 0], found[true >= 0], average="macro")
    assert labels.mean_iou(accuracy) == pytest.approx(expected)
    assert accuracy.overall == pytest.approx((true == found).sum() / (true >= 0).sum())


def truth(classes=20, ignored=-1, **named):
    scan = Scan("", {"coord": SURVEY}, labels={n: np.array(v) for n, v in named.items()})
    return labels.truth_of(scan, classes, ignored)


def test_the_labels_are_those_for_the_models_classes():
    both = {"segment20": [0, 19, -1], "segment200": [0, 199, 5]}
    assert [truth(n, **both).name for n in (20, 200)] == list(both)
    assert truth(segment=[[3, 1], [4, 1], [255, 1]], ignored=255).labels.tolist() == [3, 4, -1]
    assert truth() is None


@pytest.mark.parametrize(
    ("named", "reason"),
    [
        ({"label": [0, 39, 1]}, "has 39, and the model's classes are 0 to 19"),
        ({"label": [0, 0.5, 1]}, "has 0.5"),
        ({"label": [-1, np.nan, -1]}, "no class numbers"),
        ({"label": [3]}, "not a number for each point"),
        ({"segment200": [0, 1, 2]}, "not for a model of 20 classes"),
    ],
)
def test_labels_that_cannot_be_the_models_give_no_score(named, reason):
    with pytest.raises(labels.UnfitLabels, match=reason):
        truth(**named)


def test_a_column_of_labels_may_have_words_and_gaps(tmp_path):
    (tmp_path / "a.csv").write_text("x;y;z;Class\n0;0;0;2,0\n1;0;0;floor\n2;0;0;\n")
    found = labels.truth_of(read_cloud(tmp_path / "a.csv", None, None), 3, -1)
    assert found.labels.tolist() == [2, -1, -1]
