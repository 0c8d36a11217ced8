"""Each format gives the same cloud, and a damaged file one message."""

import laspy
import numpy as np
import plyfile
import pypcd4
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import outside_data

from toolkit.core.errors import InputError
from toolkit.features.pointcloud.cloud import Scan
from toolkit.features.pointcloud.configs.data import Transform, transforms_of
from toolkit.features.pointcloud.configs.sections import Section
from toolkit.features.pointcloud.preparation import prepare
from toolkit.features.pointcloud.readers.formats import read_cloud
from toolkit.features.pointcloud.room import generate_room
from toolkit.worker.checkpoints import CheckpointReader
from toolkit.worker.runners.pytorch import TorchRunner

RNG = np.random.default_rng(0)
COORD = RNG.integers(-40, 40, (300, 3)).astype(np.float32) / 8
COLOR = RNG.integers(0, 256, (300, 3), np.uint8)
TABLE = np.hstack([COORD, COLOR])
STEPS = transforms_of(Section({}), 6, None)


def read(path, columns=None):
    return read_cloud(path, columns, CheckpointReader(TorchRunner(1)).named_arrays)


def text(separator=" ", rows=TABLE):
    return "".join(separator.join(f"{value:g}" for value in row) + "\n" for row in rows)


def pcd(encoding):
    def write(path):
        rows = np.column_stack([COORD, pypcd4.PointCloud.encode_rgb(COLOR)])
        pypcd4.PointCloud.from_xyzrgb_points(rows).save(path, pypcd4.Encoding(encoding))

    return write


def ply(encoding, order):
    def write(path):
        head = f"ply\r\nformat {encoding} 1.0\ncomment 房间\nelement vertex 300\n"
        head += "".join(f"property float {name}\n" for name in "xyz")
        head += "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
        head += "element face 0\nproperty list uchar int vertex_indices\nend_header\n"
        rows = np.rec.fromarrays([*COORD.T, *COLOR.T], formats=[f"{order}f4"] * 3 + ["u1"] * 3)
        path.write_bytes(
            head.encode() + (text().encode() if encoding == "ascii" else rows.tobytes())
        )

    return write


def las(path):
    data = laspy.create(point_format=3)
    data.header.scales = [0.125] * 3
    data.x, data.y, data.z = COORD.T
    data.red, data.green, data.blue = COLOR.T.astype(np.uint16) * 257
    data.write(path)


def scene(path):
    path.mkdir()
    np.save(path / "coord.npy", COORD), np.save(path / "color.npy", COLOR)


def written(content, encoding="utf-8"):
    return lambda path: path.write_text(content, encoding)


WITH_HEADERS = {
    "ascii.pcd": pcd("ascii"),
    "binary.pcd": pcd("binary"),
    "compressed.PCD": pcd("binary_compressed"),
    "ascii.ply": ply("ascii", "<"),
    "little.ply": ply("binary_little_endian", "<"),
    "big.ply": ply("binary_big_endian", ">"),
    "a.las": las,
    "a.laz": las,
    "a.npy": lambda path: np.save(path, TABLE),
    "a.npz": lambda path: np.savez(path, coord=COORD, color=COLOR),
    "a.pth": lambda p: torch.save(
        {"coord": np.asfortranarray(COORD), "color": COLOR, "id": "x"}, p
    ),
    "a.pts": written("300\n" + text()),
}
OTHERS = {
    "scene": scene,
    "a.xyz": written(text("\t")),
    "excel.csv": written("Scan 1\nX;Y;Z;R;G;B\n\n" + text(";").replace(".", ","), "utf-8-sig"),
    "wide.txt": written("//X,Y,Z,Red,Green,Blue\r\n" + text(", "), "utf-16"),
    "other order.csv": written('"b","g","r","z","y","x"\n' + text(",", TABLE[:, ::-1])),
    "classes.csv": written(
        "x [m],y [m],z [m],r,g,b,Class name,,\n" + text(",").replace("\n", ',"floor, wet",,\n')
    ),
    "unit.txt": written(text(rows=np.hstack([COORD, COLOR / 255]))),
}


@pytest.mark.parametrize("name", WITH_HEADERS | OTHERS)
def test_every_format_gives_the_same_cloud(tmp_path, name):
    (WITH_HEADERS | OTHERS)[name](tmp_path / name)
    arrays = read(tmp_path / name).arrays
    assert arrays["coord"] == pytest.approx(COORD)
    if name != "ascii.pcd":  # pypcd4 writes a packed colour with too few digits
        assert arrays["color"] == pytest.approx(COLOR.astype(float), abs=1e-3)


@pytest.mark.parametrize("name", WITH_HEADERS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_truncated_file_says_so(tmp_path, name, share):
    WITH_HEADERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cut short"):
        read(path)


@given(
    st.sampled_from([n for n in WITH_HEADERS if n != "a.laz"]),
    st.integers(0, 330),
    st.binary(max_size=3),
)
def test_no_damage_gives_a_traceback(tmp_path_factory, name, at, noise):
    WITH_HEADERS[name](path := tmp_path_factory.getbasetemp() / name)
    path.write_bytes((data := path.read_bytes())[:at] + noise + data[at + 1 :])
    try:
        outcome = read(path).arrays["coord"].shape[1] == 3
    except InputError as error:
        outcome = str(path) in str(error)
    assert outcome


@pytest.mark.parametrize("spelling", ["4281558681", "-2.3852927e+38"])
def test_a_pcds_colour_as_text_is_an_integer_or_a_float(tmp_path, spelling):
    (tmp_path / "a.pcd").write_text(
        f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 1\nDATA ascii\n0 0\t0 {spelling} \n"
    )
    bits = int(spelling) if spelling.isdecimal() else int(np.float32(spelling).view(np.uint32))
    assert read(tmp_path / "a.pcd").arrays["color"].tolist() == [list(bits.to_bytes(4)[1:])]


def test_kitti_and_nuscenes_are_told_apart_when_the_size_fits_both(tmp_path):
    strength = COLOR[:, :1].astype(np.float32)
    np.hstack([COORD, strength / 255]).tofile(tmp_path / "kitti.bin")
    np.hstack([COORD, strength, strength % 32]).tofile(tmp_path / "sweep.bin")
    for name, format in (("kitti.bin", "KITTI"), ("sweep.bin", "nuScenes")):
        scan = read(tmp_path / name)
        assert (scan.format, scan.arrays["coord"].tolist()) == (format, COORD.tolist())
        assert scan.arrays["strength"] == pytest.approx(strength / 255)
    (tmp_path / "cut.bin").write_bytes((tmp_path / "kitti.bin").read_bytes()[:-6])
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path / "cut.bin")


def room_rows(*names):
    arrays = generate_room(3000, 0.02, 0).arrays
    arrays |= {"unit": arrays["color"] / 255, "cube": arrays["coord"] / arrays["coord"].max()}
    return np.hstack([arrays[name] for name in names], dtype=np.float32)[: 12 * 700]


@pytest.mark.parametrize(
    "names",
    [
        "coord",
        "coord color",
        "coord unit",
        "cube unit",
        "coord normal",
        "coord strength strength",
        "coord strength color",
        "coord strength color strength",
        "coord color normal",
    ],
)
def test_a_bin_of_another_width_is_never_taken_for_kitti(tmp_path, names):
    (rows := room_rows(*names.split())).tofile(path := tmp_path / "a.bin")
    with pytest.raises(InputError, match=f"seems to have {rows.shape[1]} floats.*--columns x,y,z"):
        read(path)
    named = list("xyz" + "_" * (rows.shape[1] - 3))
    assert np.array_equal(read(path, named).arrays["coord"], rows[:, :3])


def test_a_bin_is_kitti_aloud_and_only_if_its_values_allow_it(tmp_path):
    path, rng = tmp_path / "a.bin", np.random.default_rng(0)
    for rows in (room_rows("coord", "strength"), rng.random((500, 4), np.float32)):
        rows.tofile(path)
        assert "taken as x,y,z,intensity" in read(path).notes[0]
    rng.normal(size=(500, 6)).astype(np.float32).tofile(path)
    with pytest.raises(InputError, match="does not show how many floats"):
        read(path)


@pytest.mark.parametrize("form", [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}])
def test_a_ply_may_have_other_elements_before_its_vertices(tmp_path, form):
    faces = np.array([([0, 1, 2], 7), ([3, 4, 5, 6], 8)], [("vertex_indices", "O"), ("n", "i2")])
    elements = [
        plyfile.PlyElement.describe(np.zeros(1, [("view_px", "f4"), ("k", "f8")]), "camera"),
        plyfile.PlyElement.describe(faces, "face", {"vertex_indices": "u2"}),
        plyfile.PlyElement.describe(np.rec.fromarrays(COORD.T, names="x,y,z"), "vertex"),
    ]
    plyfile.PlyData(elements, **form).write(tmp_path / "a.ply")
    assert read(tmp_path / "a.ply").arrays["coord"] == pytest.approx(COORD)


def test_signed_intensities_span_0_to_1(tmp_path):
    (tmp_path / "a.pts").write_text("2\n0 0 0 -2048 1 2 3\n1 1 1 2047 1 2 3\n")
    assert read(tmp_path / "a.pts").arrays["strength"].tolist() == [[0], [1]]


@pytest.mark.parametrize("point_format", [3, 6])
def test_withheld_points_do_not_reach_the_model(tmp_path, point_format):
    data = laspy.create(point_format=point_format)
    data.x, data.y, data.z = np.array([[0.0, 0, 0], [900, 0, 0], [1, 1, 1]]).T
    data.withheld = [False, True, False]
    data.write(tmp_path / "a.las")
    batch, notes = prepare(read(tmp_path / "a.las"), STEPS, "current", None, 0)
    assert (batch.index.tolist(), batch.inverse.tolist()) == ([0, 2], [0, -1, 1])
    assert "1 points that the file marks as withheld" in notes[0]


def outdoor(*more, kind="WaymoDataset", grid_size=None):
    steps = [
        {"type": "RandomScale", "scale": [0.2, 0.2]},
        {"type": "GridSample", "grid_size": 0.01},
        {"type": "PointClip", "point_cloud_range": [-1, -1, -1, 1, 1, 1]},
        *more,
        {"type": "Collect", "feat_keys": ["coord", "color", "normal"]},
    ]
    config = Section({"data": {"val": {"type": kind, "transform": steps}}})
    arrays = {"coord": np.array([[0.01, 0, 0], [10.01, 0, 0]]), "color": np.full((2, 3), 9)}
    steps = transforms_of(config, 9, grid_size)
    return prepare(Scan("", arrays), steps, "current", None, 0)[0]


def test_utonias_transforms_by_arithmetic():
    always = {"drop_ratio": 1, "drop_application_ratio": 1}
    batch = outdoor({"type": "RandomDropNormal", **always})
    assert batch.grid_coord[:, 0].tolist() == [0, 200]  # voxels of 5 cm, which are not clipped
    assert batch.feat[1].tolist() == [1, 0, 0, 9, 9, 9, 0, 0, 0]
    assert np.array_equal(batch.arrays["coord"], batch.feat[:, :3])
    assert not outdoor({"type": "RandomDropColor", **always}).feat[:, 3:6].any()
    assert outdoor({"type": "RandomDropColor", **always, "drop_ratio": 0.5}).feat[:, 3].sum() == 9
    assert not outdoor(kind="WaymoColorNormalDataset").feat[:, 3:].any()
    assert outdoor(grid_size=0.5).grid_coord[:, 0].tolist() == [0, 20]


def test_columns_that_could_be_anything_must_be_named(tmp_path):
    (tmp_path / "a.txt").write_text("1 2 3 10 20 30 7\n")
    with pytest.raises(InputError, match="--columns"):
        read(tmp_path / "a.txt")
    assert read(tmp_path / "a.txt", list("xyzrgb_")).arrays["color"].tolist() == [[10, 20, 30]]


def test_a_missing_number_is_nan_and_moves_no_other(tmp_path):
    (tmp_path / "a.csv").write_text(",x,y,z\n0,,2,3\n1,4,5,\n2,#DIV/0!,8,9\n3,1,1,1\n")
    expected = [[np.nan, 2, 3], [4, 5, np.nan], [np.nan, 8, 9], [1, 1, 1]]
    np.testing.assert_equal(read(tmp_path / "a.csv").arrays["coord"], expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Scan 3 of 5\nn/a 2 3\n4 5 6", "line 2: 'n/a 2 3' is not all numbers"),
        ("x,y,z,r,g,b\n1,2,3,4,5\n", "has 5 columns, not 6"),
        ("1,2,3\n4,5\n", "line 2: 2 values, where line 1 has 3"),
        ('x,y,z\n"1,300.5",2,3\n', "line 2: '1,300.5 2 3' is not all numbers"),
        ("1 " * 3000, "line 1 is over 4,096 characters"),
    ],
    ids=range(5),
)
def test_a_faulty_row_of_text_is_named(tmp_path, content, message):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.txt")


def test_a_promise_of_too_many_points_is_refused_unread(tmp_path):
    (tmp_path / "a.ply").write_text(
        "ply\nformat ascii 1.0\nelement vertex 9000000000\nproperty float x\nend_header\n"
    )
    with pytest.raises(InputError, match="over 20,000,000 points"):
        read(tmp_path / "a.ply")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid_coord": [[0, 0, 0]] * 3}, "2 rows repeat a voxel"),
        ({"grid_coord": -np.eye(3)}, "whole numbers of 0 to 65535"),
        ({"offset": [0, 3]}, "without a leading 0"),
        ({"feat": np.full((3, 6), np.nan)}, "NaN"),
        ({"feat": np.ones((2, 6))}, r"shape \(2, 3\)"),
        ({"feat": np.array([{}] * 3)}, "Python objects"),
    ],
)
def test_ready_input_is_checked(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **{"grid_coord": np.eye(3), "feat": np.ones((3, 6))} | change)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize(("revision", "black"), [("current", 0), ("v1.5.1", -1)])
def test_preparation_by_arithmetic(revision, black):
    coord = np.array([[0.1, 0.1, 0.1], [np.nan, 0, 0], [0.2, 0.2, 0.2], [2.6, 0.1, 1.2]])
    arrays = {
        "coord": coord + np.array([4e6, 5e5, 0]),
        "color": np.array([[255, 0, 255]] * 4, np.uint8),
    }
    steps = [
        Transform("GridSample", 0.5),
        Transform("NormalizeColor"),
        Transform("Collect", ("color", "strength")),
    ]
    batch, notes = prepare(Scan("", arrays), steps, revision, None, seed=0)
    assert batch.grid_coord.tolist() == [[0, 0, 0], [5, 0, 2]]
    assert batch.feat.tolist() == [[1, black, 1, 0]] * 2
    assert batch.index.tolist() in ([0, 3], [2, 3])
    assert all(word in " ".join(notes) for word in ("1 points with NaN", "survey", "no strength"))


def test_the_voxels_beside_zero_are_as_wide_as_any():
    coord = np.array([[x, 0, 0] for x in (-0.75, -0.25, 0.25, 0.75)])
    steps = [Transform("GridSample", 0.5), Transform("Collect", ("coord",))]
    batch, _ = prepare(Scan("", {"coord": coord}), steps, "current", None, seed=0)
    assert batch.grid_coord[:, 0].tolist() == [0, 1, 2, 3]


def test_a_crop_of_a_plane_is_a_disc_with_the_planes_normals():
    plane = np.array([[x, y, x] for x in range(60) for y in range(60)]) * 0.03
    batch, notes = prepare(Scan("", {"coord": RNG.permutation(plane)}), STEPS, "current", 200, 0)
    assert len(batch.feat) == 200 and batch.grid_coord.max() < 30
    assert abs(batch.feat[:, 3:] @ [1, 0, -1]) == pytest.approx(2**0.5, abs=1e-3)
    assert "no colours" in notes[0] and "no normals" in notes[1]


@pytest.mark.parametrize("voxels", [30_000, 220_000])
def test_a_generated_room_has_as_many_voxels_as_asked(voxels):
    batch, _ = prepare(generate_room(voxels, 0.02, 1), STEPS, "current", None, 1)
    assert voxels / 1.1 < len(batch.feat) < 1.5 * voxels


def test_a_real_scan_gives_pointcepts_voxels():
    folder = outside_data("clouds")
    batch, _ = prepare(read(folder / "region_growing_rgb_tutorial.pcd"), STEPS, "current", None, 0)
    expected = np.load(folder / "scannet_base_grids.npz")["n19850"]
    assert sorted(batch.grid_coord.tolist()) == sorted(expected.tolist())


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("room_scan1.pcd", 112_586),
        ("min_cut_segmentation_tutorial.pcd", 9311),
        ("sample_c.las", 14_408),
    ],
)
def test_real_scans_are_read_whole(name, points):
    scan = read(outside_data("clouds") / name)
    assert len(scan.arrays["coord"]) == points
    assert np.isfinite(prepare(scan, STEPS, "current", 500, 0)[0].feat).all()


def test_a_scan_too_wide_for_the_grid_names_a_size_that_works():
    scan = read(outside_data("clouds") / "autzen-thin.las")
    with pytest.raises(InputError, match=r"--grid-size 0\.08 or more"):
        prepare(scan, STEPS, "current", None, 0)
    assert (
        len(prepare(scan, transforms_of(Section({}), 6, 0.08), "current", None, 0)[0].feat)
        == 10_653
    )
