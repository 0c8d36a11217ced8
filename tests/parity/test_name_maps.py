"""Name maps, from their file to the pairing of two layouts."""

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from toolkit.core.errors import InputError
from toolkit.parity.name_map import MAX_BYTES, NameMap, name_map_of, read_name_map
from toolkit.parity.pairing import pair_names, same_order
from toolkit.worker.protocols import Layout

NAMES = st.lists(st.text("ab01_é", min_size=1, max_size=3), min_size=1, max_size=4).map(".".join)


def layout(shapes, layers=()):
    holders = {name.rpartition(".")[0] for name in shapes}
    return Layout(shapes, list(shapes), sorted({"", *holders, *layers}), {}, [])


@pytest.mark.parametrize(
    ("rules", "name", "expected"),
    [
        ({"a.1": "x"}, "a.1.weight", "x.weight"),
        ({"a.1": "x"}, "a.10.weight", "a.10.weight"),
        ({"a.1": "x"}, "b.a.1.weight", "b.a.1.weight"),
        ({".a.1": "x"}, "b.a.1.weight", "b.x.weight"),
        ({"a": "x", "a.1": "y"}, "a.1.weight", "y.weight"),
        ({"a": "b", "b": "a"}, "a.weight", "b.weight"),
        ({"layer_*.*": "stage.*.unit*"}, "layer_12.3.bias", "stage.12.unit3.bias"),
        ({"a.*": "x.*", "a.0": "first"}, "a.0.bias", "first.bias"),
        ({"a": "x", ".ln": "norm"}, "a.0.ln.bias", "x.0.norm.bias"),
        ({"backbone": ""}, "backbone.fc.bias", "fc.bias"),
        ({"": "model", "fc": "head"}, "fc.bias", "model.head.bias"),
    ],
)
def test_renaming(rules, name, expected):
    assert name_map_of(rules).rename(name) == expected


@given(st.dictionaries(NAMES, NAMES, min_size=1))
def test_a_key_by_key_file_gives_back_each_line(tmp_path_factory, rules):
    path = tmp_path_factory.getbasetemp() / "names.yaml"
    path.write_text(yaml.safe_dump(rules, allow_unicode=True), "utf-8")
    names = read_name_map(path)
    assert {name: names.rename(name) for name in rules} == rules


@pytest.mark.parametrize(
    "content",
    [
        b"0.10: a\n.ln: norm\nonly_in_candidate: [.mask]\n",
        b"\xef\xbb\xbf0.10.: a.\r\n\r\n'.ln': \"norm\"\r\nOnly-In-Candidate: .mask",
        "# größe\n0.10: a\n.ln: norm\nonly_in_candidate:\n- .mask\n".encode("utf-16"),
        b'{"0.10": "a", ".ln": "norm", "only_in_candidate": [".mask"]}',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "a.yaml").write_bytes(content)
    expected = NameMap({"0.10": "a", ".ln": "norm"}, only_in_candidate=(".mask",))
    assert read_name_map(tmp_path / "a.yaml") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: b\na: c", "line 2: a is given twice"),
        (b"a:", "has no value"),
        (b"a: [b, c]", "takes one name"),
        (b"a: {b: c}", "no nesting"),
        (b"a.*: b", "same number of `*`"),
        (b"a**: b**", "one `*`"),
        (b"a -> b", "must hold lines of the form"),
        (b"only_in_reference: ''", "an empty name"),
        (b"".join(b".a%d: b\n" % n for n in range(201)), "the limit is 200"),
        (b"#" * (MAX_BYTES + 1), "over 1024 KB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(InputError) as caught:
        read_name_map(tmp_path / "a.yaml")
    assert message in str(caught.value)


@given(st.text("a.:*-[]{}&!|>'\"#, \n\t1").map(str.encode) | st.binary())
def test_no_file_gives_a_traceback(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "noise.yaml"
    path.write_bytes(content)
    try:
        outcome = isinstance(read_name_map(path).rename("a.1.a"), str)
    except InputError as error:
        outcome = str(path) in str(error)
    assert outcome


def test_every_kind_of_unpaired_key_is_listed():
    ours = layout({"fc.weight": [2, 3], "a.bias": [2], "b.bias": [2], "head.weight": [4, 5]})
    theirs = layout({"fc.weight": [3, 2], "c.bias": [2], "heads.weight": [4, 5]})
    with pytest.raises(InputError) as caught:
        pair_names(ours, theirs, name_map_of({"a": "c", "b": "c", "haed": "heads"}))
    assert str(caught.value).split("\n  ")[1:] == [
        "head.weight: only in the reference. Did you mean heads.weight?",
        "heads.weight: only in the candidate.",
        "a.bias (as c.bias): another key leads there too.",
        "b.bias (as c.bias): another key leads there too.",
        "fc.weight: shape [2, 3] in the reference, [3, 2] in the candidate.",
        "The rule for haed fits no name of the reference.",
    ]


def test_a_map_of_keys_also_pairs_their_layers_and_works_backwards():
    ours, theirs = layout({"0.w": [2], "2.w": [2]}, ["1"]), layout({"0.w": [2], "3.w": [2]}, "12")
    pairing = pair_names(ours, theirs, NameMap({"2.w": "3.w"}))
    assert pairing.layers == {"": "", "0": "0", "1": "1", "2": "3"}
    backwards = pair_names(theirs, ours, NameMap({"2.w": "3.w"}, backwards=True))
    assert {link.ours: link.theirs for link in backwards.links} == {
        ("0.w",): ("0.w",),
        ("3.w",): ("2.w",),
    }


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.data())
def test_merging_axes_keeps_the_order_and_swapping_unequal_ones_does_not(shape, data):
    at = data.draw(st.integers(0, len(shape) - 2))
    first, second = shape[at : at + 2]
    assert same_order(shape, [*shape[:at], first * second, *shape[at + 2 :]])
    swapped = np.empty(shape).swapaxes(at, at + 1).shape
    assert same_order(shape, swapped) == (first == second or 1 in (first, second))
