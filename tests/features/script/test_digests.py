"""A digest changes with any bit, order or shape, and with nothing else."""

import gzip
import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from toolkit.core.errors import SamerunError
from toolkit.features.script.recording import json_lines
from toolkit.features.script.watcher.digests import CRC32, XXH3, Digester, device_sums

DIGESTS = {
    XXH3: Digester(torch, None).of,
    CRC32: Digester(torch, CRC32).of,
    "on the device": lambda tensor: [int(part) for part in device_sums(torch, tensor)],
}
DTYPES = st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8])


@pytest.mark.parametrize("name", DIGESTS)
@given(st.integers(2, 200), DTYPES, st.data())
def test_one_bit_and_one_swap_each_change_it(name, size, dtype, data):
    digest, tensor = DIGESTS[name], torch.arange(size).to(dtype)
    flipped, swapped = tensor.clone(), tensor.clone()
    at = data.draw(st.integers(0, tensor.nbytes - 1))
    flipped.view(torch.uint8)[at] ^= 1 << data.draw(st.integers(0, 7))
    pair = data.draw(st.lists(st.integers(0, size - 1), min_size=2, max_size=2, unique=True))
    swapped[pair] = tensor[pair[::-1]]
    assert digest(flipped) != digest(tensor) == digest(tensor.clone()) != digest(swapped)


@pytest.mark.parametrize("name", DIGESTS)
def test_the_layout_in_memory_does_not_count(name):
    digest, tensor = DIGESTS[name], torch.randn(6, 5)
    assert digest(tensor.T.contiguous().T) == digest(tensor) != digest(-tensor)
    assert digest(tensor[1:]) == digest(tensor[1:].clone())


def test_every_part_of_a_batch_counts_but_the_order_of_its_keys():
    digest, tensor = DIGESTS[XXH3], torch.eye(3)
    batch = {"x": tensor, "text": ["a", "b"], "mask": np.ones(2), "graph": tensor.to_sparse()}
    changes = [
        {"x": tensor.view(9)},
        {"text": ["ab", ""]},
        {"mask": np.zeros(2)},
        {"graph": tensor.flip(0).to_sparse()},
    ]
    assert digest(dict(reversed(batch.items()))) == digest(batch)
    assert len({digest(batch), *(digest(batch | change) for change in changes)}) == 5


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("python_random", random.random),
        ("numpy_random", np.random.rand),
        ("torch_random", lambda: torch.rand(1)),
    ],
)
def test_a_draw_moves_only_its_own_generator(name, draw):
    states = Digester(torch, None).generators
    before = states()
    draw()
    assert [key for key, state in states().items() if state != before[key]] == [name]


@given(st.lists(st.dictionaries(st.text(), st.integers()), max_size=5), st.integers(0, 200))
def test_a_file_cut_anywhere_gives_its_whole_lines(tmp_path_factory, rows, cut):
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()[:cut]
    (path := tmp_path_factory.getbasetemp() / "cut.jsonl").write_bytes(content)
    assert list(json_lines(path)) == rows[: content.count(b"\n")]


@pytest.mark.parametrize(
    "content", [b"plain", gzip.compress(b"{}\n" * 99)[:-9], gzip.compress(b"{\n")]
)
def test_a_damaged_recording_is_named(tmp_path, content):
    (path := tmp_path / "steps.jsonl.gz").write_bytes(content)
    with pytest.raises(SamerunError, match=r"steps\.jsonl\.gz is damaged"):
        list(json_lines(path))
