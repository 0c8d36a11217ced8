"""A user's YAML of operator calls: what it comes to, and what is refused."""

import math
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from toolkit.core.errors import InputError
from toolkit.features.ops.calls import Dtype
from toolkit.features.ops.scripts import call_text
from toolkit.features.ops.spec_file import read_spec

SPEC = """\
- op: add
  shape: [8, 64]
  dtypes: [float32, int64]
- op: nn.functional.normalize
  inputs:
    - values: [[1e-3, nan]]
  arguments: {eps: 1e-3}
"""


def read(tmp_path, text):
    (tmp_path / "spec.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [case for cases in read_spec(tmp_path / "spec.yaml", 0) for case in cases]


@pytest.mark.parametrize(
    "text",
    [
        SPEC,
        SPEC.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        SPEC.encode("utf-16"),
        "Ops:\n" + SPEC.replace("op: add", "OP: torch.add").replace("[8, 64]", "8x64"),
    ],
)
def test_shapes_values_dtypes_and_arguments_however_the_file_is_saved(tmp_path, text):
    assert [call_text(case.call) for case in read(tmp_path, text)] == [
        "add(float32(8×64), float32(8×64))",
        "add(int64(8×64), int64(8×64))",
        "nn.functional.normalize([[0.001, nan]], eps=0.001)",
    ]


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ("op: median, inputs: [{values: [1, nan]}]", "median([1.0, nan])"),
        ("op: sum, inputs: [{shape: [8, 9]}]", "sum(float32(8×9))"),
        ("op: sum, inputs: [{shape: [8, 9]}, 0]", "sum(float32(8×9), 0)"),
        ("op: sum, inputs: [{shape: [8, 9]}], args: {dim: 0}", "sum(float32(8×9), dim=0)"),
        ("op: elu, inputs: [{shape: [8, 9]}]", "nn.functional.elu(float32(8×9))"),
        ("op: median, values: [1, nan]", "median([1.0, nan])"),
        ("op: sum, shape: [8, 9]", "sum(float32(8×9), dim=1)"),
    ],
)
def test_own_inputs_get_no_argument_that_was_not_asked_for(tmp_path, entry, text):
    assert [call_text(case.call) for case in read(tmp_path, f"- {{{entry}}}")] == [text]


@pytest.mark.parametrize(
    ("op", "arguments"),
    [("Conv2d", {}), ("SGD", {}), ("SGD_momentum", {"lr": 0.1, "momentum": 0.9})],
)
def test_nor_does_a_constructor_unless_the_name_asks(tmp_path, op, arguments):
    (case,) = read(tmp_path, f"- {{op: {op}, inputs: [{{shape: [2]}}, {{shape: [2]}}]}}")
    assert case.call.arguments == arguments


def test_an_operator_outside_the_catalogue_can_have_edge_cases(tmp_path):
    text = "- {op: logcumsumexp, shape: [2, 3], arguments: {dim: 1, dtype: double}, edges: true}"
    first, *edges = read(tmp_path, text)
    assert first.call.arguments == {"dim": 1, "dtype": Dtype("float64")}
    assert {case.group for case in edges} == {"edge"}
    assert any(math.isnan(case.call.operands[0].array().sum()) for case in edges)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("- {op: relu, shap: [2]}", "line 1: unknown key 'shap'. Did you mean shape"),
        ("- relu\n- {op: relu, shape: [-1]}", "spec.yaml, line 2: a shape is up to 8 sizes"),
        ("- op: relu\n  inputs:\n  - {values: [x]}", "spec.yaml, line 3: values must be numbers"),
        ("- {op: relu, args: {}, Kwargs: {}}", "arguments is given twice"),
        ("- {op: relu, op: gelu}", "op is repeated"),
        ("- {op: os.system, inputs: [{shape: [1]}]}", "is no operator"),
        ("- {op: save, inputs: [{shape: [1]}, file]}", "is no operator"),
        ("- {op: Tensor.__class__, shape: [1]}", "is no operator"),
        ("- {op: relu, inputs: [\"__import__('os')\"]}", "Nothing is evaluated"),
        ("- {op: relu, arguments: {'a=1); print(': 1}}", "is no argument's name"),
        ("- !!python/object/apply:os.getcwd []", "only plain values"),
        ("- {op: relu, shape: [100000, 100000]}", "The limit is 134,217,728"),
        ("- {op: relu, values: [[1], [2, 3]]}", "differ in length"),
        ("- {op: relu, values: [1.5], dtype: int64}", "1.5 is no int64"),
        ("- {op: relu, shape: [2], dtype: quad}", "unknown dtype"),
        ("- {op: relux}", "the catalogue has no relux"),
        ("- &a [*a]", "nested more than 12 deep"),
        ("[" * 5000, "nested"),
        (
            "- &a [1,1,1,1,1,1,1,1,1,1]\n"
            + "".join(
                f"- &{b} [{f'*{a},' * 10}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)
            ),
            "over 100,000",
        ),
    ],
)
def test_a_mistake_gets_one_message_and_nothing_is_run(tmp_path, text, words):
    with pytest.raises(InputError) as raised:
        read(tmp_path, text)
    assert words in str(raised.value)


KEYS = st.sampled_from(
    ["shape", "values", "dtype", "dtypes", "range", "inputs", "arguments", "edges"]
)
VALUES = st.recursive(
    st.one_of(st.integers(-2, 4), st.floats(), st.booleans(), st.sampled_from(["int8", "2x3", ""])),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=6,
)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["add", "SGD", "fill_", "nn.ELU"]), st.dictionaries(KEYS, VALUES, max_size=3)
)
def test_any_entry_is_refused_or_can_be_sent(tmp_path, op, entry):
    with suppress(InputError):
        for case in read(tmp_path, yaml.safe_dump([{"op": op, **entry}])):
            assert case.call.for_worker().path and call_text(case.call)
