import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from toolkit.parity.tensors import group_errors, measure_gap
from toolkit.parity.verdict import TOLERANCE


def gap(reference, candidate):
    return measure_gap(np.array(reference), np.array(candidate))


def test_the_measures_of_a_known_difference():
    found = gap([3.0, -4.0], [3.0, -3.0])
    assert (found.largest, found.mean) == (1, 0.5)
    assert found.relative_l2() == pytest.approx(1 / 5)
    assert found.error() == pytest.approx(1 / 4)


def test_one_wrong_value_is_not_diluted_by_a_million_right_ones():
    candidate = np.ones(1_000_000)
    candidate[7] += 1e-3
    assert measure_gap(np.ones(1_000_000), candidate).error() == pytest.approx(1e-3)


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ([1.0], [math.nan]),
        ([math.nan], [1.0]),
        ([math.inf], [-math.inf]),
        ([1.0], [math.inf]),
        ([1.0, 1.0], [1.0]),
        ([10**12], [10**12 + 1]),
    ],
)
def test_what_can_never_agree(reference, candidate):
    assert gap(reference, candidate).error() == math.inf


def test_a_shared_nan_does_not_hide_the_other_values():
    found = gap([math.nan, 2.0], [math.nan, 3.0])
    assert (found.error(), found.reference_finite) == (0.5, False)


def test_noise_in_a_tensor_that_should_be_zero_passes_but_a_value_there_does_not():
    weight = gap([1.0], [1.0])
    assert group_errors({"weight": weight, "bias": gap([1e-17], [-3e-17])})["bias"] < TOLERANCE
    assert group_errors({"weight": weight, "bias": gap([1e-17], [1e-6])})["bias"] > TOLERANCE


@given(arrays(np.float64, array_shapes(min_dims=0, min_side=0)))
def test_any_tensor_agrees_with_itself(values):
    assert measure_gap(values, values.copy()).error() == 0


@given(arrays(np.float64, (2, 5), elements=st.floats(1, 9)), st.integers(-9, 300))
def test_relative_l2_is_numpys_at_any_scale(both, exponent):
    expected = np.linalg.norm(both[0] - both[1]) / np.linalg.norm(both[0])
    found = measure_gap(*(both * 10.0**exponent)).relative_l2()
    assert found == pytest.approx(expected, abs=1e-12)
