"""Pointcept's configs: what Python would make of them, without Python running them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ptv3_model

from toolkit.core.errors import InputError
from toolkit.features.pointcloud.config import read_settings, settle_revision
from toolkit.features.pointcloud.configs.data import transforms_of, validation_scene
from toolkit.features.pointcloud.configs.expressions import Unknown
from toolkit.features.pointcloud.configs.files import read_config
from toolkit.features.pointcloud.configs.model import class_names, design_of
from toolkit.features.pointcloud.configs.overrides import parse_overrides
from toolkit.features.pointcloud.configs.sections import Section

ORDINARY = '''"""A docstring."""
size = 1024
a, b = 2, -1 / 64
name = f"run-{a}" + "x"
wide = [32 * 2**i for i in range(5) if i != 3]
model = dict(patch=(size,) * 2, last=wide[-1], **{"first": wide[:2]}, count=len(wide))
alias = model
alias["extra"] = [*wide[:1], max(a, 3), None if a > 5 else True]
model.update(size=size // 3)
wide += [int(7.5)]
if a == 2 and not b > 0:
    branch = "yes"
else:
    branch = "no"
del size
'''


@pytest.fixture
def read(tmp_path):
    def read(text, **others):
        for name, content in {"a": text, **others}.items():
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / f"{name}.py").write_bytes(data)
        return read_config("a.py", tmp_path.joinpath)

    return read


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(item) for key, item in value.items() if key[:2] != "__"}
    return list(map(as_lists, value)) if isinstance(value, (list, tuple)) else value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_ordinary_file_gives_what_python_gives(read, encoding):
    exec(ORDINARY, names := {})
    assert read(ORDINARY.replace("\n", "\r\n").encode(encoding)) == as_lists(names)


def test_a_child_is_laid_over_its_bases(read):
    found = read(
        '_base_ = ["b.py", "./c.py"]\nm = dict(x=dict(p=9), y=[3], z=dict(_delete_=True, n=1))\n'
        'copied = {{ _base_.m.x.q }}\nme = "{{ fileBasenameNoExtension }}"',
        b="m = dict(x=dict(p=1, q=2), y=[1, 2], z=dict(old=0))",
        c='_base_ = "d.py"',
        d="seed = 4",
    )
    merged = {"x": {"p": 9, "q": 2}, "y": [3], "z": {"n": 1}}
    assert found == {"m": merged, "seed": 4, "copied": 2, "me": "a"}


def test_what_cannot_be_resolved_is_never_run_and_matters_only_if_needed(read, tmp_path):
    text = (
        f"import os\nfrom pointcept.labels import NAMES\nmade = os.mkdir('{tmp_path}/made')"
        f"\nmodel = {ptv3_model()!r}\ndata = dict(names=NAMES)\nmodel['criteria'] = [made]\n"
    )
    config = Section(read(text))
    assert design_of(config).num_classes == 5
    assert class_names(config, 2) == ["class 0", "class 1"]
    assert not (tmp_path / "made").exists()
    with pytest.raises(InputError, match=r"model\.num_classes depends on `from pointcept.*line 2"):
        design_of(Section(read(text + "model['num_classes'] = len(NAMES)")))


@pytest.mark.parametrize(
    "change", ["for k in 'ab':\n inner[k] = 1", "change(inner)", "inner.clear()"]
)
def test_a_value_that_a_statement_may_have_changed_is_not_trusted(read, change):
    found = read(f"inner = dict(a=0)\nouter = dict(inner=inner, n=1)\n{change}")
    assert isinstance(found["outer"]["inner"], Unknown)
    assert found["outer"]["n"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model = dict(\n", "line 1 is not valid Python"),
        ('_base_ = "a.py"', "its own `_base_`"),
        ('_base_ = "absent.py"', "Cannot read"),
        ('_base_ = ["b.py", "b.py"]', "both set m"),
        ('_base_ = "b.py"\nm = dict(a=1)', "_delete_=True"),
        ("a = [0] * 10**9", "over 200,000 values"),
        ("a = list(range(10**12))", "over 200,000 values"),
        ("a = [1]\n" + "a = [a, a]\n" * 20, "over 200,000 values"),
        ("a = 'xx'\n" + "a = f'{a}{a}'\n" * 60, "over 200,000 values"),
        ("a = {}\na['a'] = a", "nested more than 24"),
        ("a = " + "[" * 5000, "nested"),
        ("a = " + "-" * 100_000 + "1", "nested"),
        ("#" * 2**21, "over 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, b="m = 1")


def test_huge_numbers_are_not_worked_out(read):
    assert all(
        isinstance(v, Unknown) for v in read("a = 9**9**9\nb = 1 / 0\nc = '%9d' % 1").values()
    )


PIECES = ["a", "b", "=", "1", "2.5", "'x'", "+", "*", "**", "-", ",", ":", "\n", " ", "dict", "len"]


@given(st.lists(st.sampled_from([*PIECES, *"()[]{}.", "_base_", " if ", " else ", "+=", "range"])))
def test_no_text_gives_a_traceback(tmp_path_factory, pieces):
    folder = tmp_path_factory.getbasetemp()
    (folder / "noise.py").write_text("a = [1]\nb = " + "".join(pieces))
    try:
        outcome = "a" in Section(read_config("noise.py", folder.joinpath)).as_json()
    except InputError as error:
        outcome = str(folder) in str(error)
    assert outcome


def test_options_are_read_as_pointcept_reads_them():
    text = "a.b=1 c=1e-3 d=TRUE e=None f=1,2 g='[(1, 2), [x]]' h=/my data/x=y,i=[7] j=()"
    assert parse_overrides(text) == {
        "a.b": 1,
        "c": 0.001,
        "d": True,
        "e": "None",
        "f": [1, 2],
        "g": [[1, 2], ["x"]],
        "h": "/my data/x=y",
        "i": [7],
        "j": [],
    }


def test_options_reach_into_lists_and_an_idle_one_is_pointed_out(read, tmp_path):
    steps = [{"type": "GridSample"}, {"type": "Collect", "feat_keys": ("coord", "strength")}]
    read(f"data = dict(val=dict(transform={steps}))")
    options = "data.val.transform.0.grid_size=0.1 data_root=x"
    config, notes = read_settings("a.py", options, tmp_path.joinpath)
    assert transforms_of(config, 4, None)[0].argument == 0.1
    assert notes == ["--options data_root has no effect on the measurement"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("model.backbone.enable_flsh=False", "Did you mean enable_flash"),
        ("model.backbone.type=SpUNet-v1m1", "Only PT-v3m1, PT-v3m2, PT-v3m3"),
        ("model.backbone.layer_scale=1", "layer_scale is no setting"),
        ("model.backbone.type=PT-v3m2 model.backbone.cls_mode=False", "cls_mode is no setting"),
        ("model.backbone.type=PT-v3m2 model.backbone.rope_base=10", "rope_base is no setting"),
        ("model.backbone.type=PT-v3m3", "multiple of 6 channels"),
        (
            "model.backbone.type=PT-v3m2 model.backbone.enc_mode=1 model.backbone_out_channels=64",
            "must be 992, the sum",
        ),
        ("model.type=PPT-v1m1", "Only DefaultSegmentorV2"),
        ("model.backbone.pdnorm_bn=True", "pdnorm_bn"),
        ("model.backbone.cls_mode=True", "the encoder alone"),
        ("model.backbone.dec_patch_size.0=48", "must equal enc_patch_size"),
        ("model.backbone.enable_rpe=True", "enable_flash must be False"),
        ("model.backbone.stride=2,2,3,2", "powers of two"),
        ("model.backbone.enc_num_head=3,4,8,16,32", "must divide"),
        ("model.backbone.order=zz", "some of z, z-trans"),
        ("model.backbone.order.9=z", "no index in a list of 4"),
        ("model.num_classes=many", "must be a whole number"),
        ("model.backbone.mlp_ratio=nan", "must be a number"),
        ("quantize", "of the form a.b=c"),
        ("a=[1,2", "a ] is missing"),
    ],
)
def test_a_model_that_is_not_built_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        design_of(read_settings(None, options, None)[0])


def test_only_enc_mode_settles_the_revision_of_a_checkpoint():
    newer, either = (Section({"model": {"backbone": {k: False}}}) for k in ("enc_mode", "cls_mode"))
    assert settle_revision(None, newer, has_weights=True)[0] == "current"
    assert settle_revision("v1.5.1", newer, has_weights=True)[0] == "v1.5.1"
    assert settle_revision(None, either, has_weights=False)[0] == "current"
    with pytest.raises(InputError, match="--revision"):
        settle_revision(None, either, has_weights=True)


def test_a_scene_is_chosen_from_the_sorted_validation_set(tmp_path):
    config = Section({"data": {"val": {"data_root": "rooms", "split": ["B", "A"]}}})
    with pytest.raises(InputError, match=r"data\.val\.data_root=FOLDER"):
        validation_scene(config, "0", tmp_path.joinpath)
    for name in ("A/one/coord.npy", "B/z.pth", "B/two/coord.npy", "B/.DS_Store"):
        (tmp_path / "rooms" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "rooms" / name).touch()
    found = [validation_scene(config, scene, tmp_path.joinpath) for scene in ("0", "1", "one")]
    assert found == [str(tmp_path / "rooms" / name) for name in ("B/two", "B/z.pth", "A/one")]
