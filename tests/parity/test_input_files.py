"""Real inputs, from their files to the batch of each step."""

import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolkit.core.errors import InputError
from toolkit.parity.batches import Batches, Stream, batch_form
from toolkit.parity.input_files import inputs_of, read_inputs


def batches(size, **arrays):
    real = inputs_of(arrays)
    return Batches(0, *batch_form(size, None, (), real), real)


def test_files_keep_their_order_and_become_types_that_both_frameworks_have(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(np.arange(6, dtype=">f8").reshape(2, 3)))
    np.savez_compressed(tmp_path / "b.npz", z=np.array([1, 65535], np.uint16), m=[True, False])
    arrays = read_inputs([tmp_path / "a.npy", tmp_path / "b.npz"]).arrays
    assert [(name, array.dtype, array.tolist()) for name, array in arrays.items()] == [
        ("arr_0", np.float32, [[0, 1, 2], [3, 4, 5]]),
        ("z", np.int64, [1, 65535]),
        ("m", np.bool_, [True, False]),
    ]


def _huge_header(file):
    header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
    np.lib.format.write_array_header_1_0(file, header)


def _other_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data.pkl", b"x")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda f: np.save(f, np.array([{}])), "Python objects"),
        (lambda f: np.savez(f, a=np.array([{}])), "Python objects"),
        (lambda f: np.save(f, np.array(["a"])), "floats, integers or bools"),
        (lambda f: np.save(f, np.empty((0, 3))), "is empty"),
        (lambda f: np.save(f, np.float32(1)), "no array with a first axis"),
        (lambda f: np.savez(f, *[[1]] * 65), "limit of 64 arrays"),
        (lambda f: f.write(b"1,2,3\n"), "not a .npy or .npz file"),
        (_other_zip, "not a .npz file"),
        (_huge_header, "cut short"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, write, message):
    with (tmp_path / "a.npz").open("wb") as file:
        write(file)
    with pytest.raises(InputError, match=message):
        read_inputs([tmp_path / "a.npz"])


@given(st.sampled_from([np.save, np.savez, np.savez_compressed]), st.data())
def test_a_cut_file_is_never_read_as_whole(tmp_path_factory, save, data):
    path = tmp_path_factory.getbasetemp() / "cut"
    with path.open("wb") as file:
        save(file, np.arange(20.0))
    path.write_bytes(path.read_bytes()[: data.draw(st.integers(0, path.stat().st_size - 1))])
    with pytest.raises(InputError, match="cut"):
        read_inputs([path])


def test_steps_walk_through_the_samples_and_start_again():
    found = batches(2, x=np.arange(3), scale=np.array(5))
    steps = [found.training(index, None).inputs for index in range(3)]
    assert [step["x"].tolist() for step in steps] == [[0, 1], [2, 0], [1, 2]]
    assert steps[2]["scale"] == 5


def test_arrays_without_a_common_first_axis_are_one_batch():
    found = batches(2, nodes=np.ones((5, 3)), edges=np.zeros((2, 9), int))
    assert found.size == 5
    assert found.inputs(Stream.TRAINING, 1)["edges"].shape == (2, 9)


@pytest.mark.parametrize("array", [np.ones((1, 9)), np.arange(9).reshape(1, 9)])
def test_a_single_sample_still_has_a_contrast_within_its_range(array):
    found = batches(2, x=array)
    other = found.contrast()["x"]
    assert (found.size, other.shape, other.dtype.kind) == (1, (1, 9), array.dtype.kind)
    assert (other != array).any() and other.max() <= array.max()
