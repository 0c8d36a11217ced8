"""What crosses the wire arrives as it was, and nothing else can be named."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from toolkit.worker import wire
from toolkit.worker.protocols import ModelSpec, Scene
from toolkit.worker.stopwatch import time_block


def crossed(message, change=lambda data: data):
    wire.send((stream := io.BytesIO()).write, message)
    return wire.receive(io.BytesIO(change(stream.getvalue())).readinto)


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_an_array_crosses_the_wire_bit_for_bit(array):
    stream = io.BytesIO()
    wire.send(stream.write, {"nested": [array.T, "text"]})
    stream.seek(0)
    found, text = wire.receive(stream.readinto)["nested"]
    assert (found.dtype, found.shape, text) == (array.dtype, array.T.shape, "text")
    assert found.tobytes() == array.T.tobytes()


def test_objects_are_not_sent():
    with pytest.raises(TypeError):
        wire.send(io.BytesIO().write, np.array([object()]))


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(
    st.recursive(
        PLAIN | st.text("a/. é").map(Path),
        lambda inner: (
            st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text("ab"), inner)
        ),
        max_leaves=8,
    )
)
def test_a_dataclass_keeps_the_types_of_all_that_it_holds(value):
    message = ModelSpec("build", Path("a b.py"), {"value": value})
    assert repr(crossed(message)) == repr(message)


def test_only_sameruns_own_functions_and_dataclasses_cross():
    assert crossed(time_block) is time_block
    with pytest.raises(TypeError, match="not samerun's"):
        crossed(os.getcwd)
    with pytest.raises(TypeError, match="no dataclass"):  # a name of the same length
        crossed(Scene(np.ones(1)), lambda data: data.replace(b":Scene", b":Array"))
