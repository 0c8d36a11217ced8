"""Each operator is counted as arithmetic says, or listed as uncounted, whatever its operands."""

from contextlib import nullcontext

import pytest
import torch
from torch import linalg, nn, ones
from torch.nn import functional

import samerun

pytestmark = pytest.mark.filterwarnings("ignore")  # that sparse and nested tensors are in beta

LAYOUTS = {  # each with the values that it stores of the 6×6 identity
    "coo": (lambda x: x.to_sparse(), 6),
    "csr": (lambda x: x.to_sparse_csr(), 6),
    "csc": (lambda x: x.to_sparse_csc(), 6),
    "bsr": (lambda x: x.to_sparse_bsr((2, 2)), 12),
}


def complex_ones(*shape):
    return ones(*shape, dtype=torch.cfloat)


def identity():
    return torch.eye(6).to_sparse()


def nested(layout):
    return torch.nested.nested_tensor([ones(2, 4), ones(3, 4)], layout=layout)


def quantised(layer):
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(layer))


def squares():
    x = ones(3, 4)
    return x * x


def summed_twice():
    terms = ones(3, 4) * ones(3, 4)
    return terms.sum(0), terms.sum(1)


A, B = ones(3, 1, 4), ones(1, 5, 4)  # all pairs of 3 and 5 vectors: 60 products
COUNTED = {
    "sparse.mm": (lambda: torch.sparse.mm(identity(), ones(6, 5)), 30),
    "sparse addmm": (lambda: torch.addmm(ones(6, 5), identity(), ones(6, 5)), 30),
    "sparse on the right": (lambda: ones(5, 6) @ identity(), 30),
    "sparse linear": (lambda: functional.linear(ones(5, 6), torch.eye(6).to_sparse_csr()), 30),
    "sparse bmm": (lambda: torch.bmm(torch.stack([identity()] * 2), ones(2, 6, 5)), 60),
    "sparse mv": (lambda: identity() @ ones(6), 6),
    "sparse hspmm": (lambda: torch.hspmm(identity(), ones(6, 5)), 30),
    "sparse and empty": (lambda: torch.zeros(6, 6).to_sparse() @ ones(6, 5), 0),
    "sparse and complex": (lambda: identity().cfloat() @ complex_ones(6, 5), 4 * 30),
    "sparse terms": (lambda: (identity() * ones(6, 6)).sum(), 6),
    "complex mm": (lambda: complex_ones(3, 4) @ complex_ones(4, 5), 4 * 60),
    "complex bmm": (lambda: complex_ones(2, 3, 4) @ complex_ones(2, 4, 5), 4 * 120),
    "complex vdot": (lambda: torch.vdot(complex_ones(7), complex_ones(7)), 4 * 7),
    "complex vecdot": (lambda: linalg.vecdot(A.cfloat(), B.cfloat()), 4 * 60),
    "complex by real": (lambda: (A.cfloat() * B).sum(-1), 2 * 60),
    "complex conv": (lambda: torch.conv1d(complex_ones(1, 2, 8), complex_ones(5, 2, 2)), 4 * 140),
    "complex conv, padded": (
        lambda: torch.conv1d(complex_ones(1, 2, 8), complex_ones(5, 2, 3), padding="same"),
        4 * 240,
    ),
    "complex transposed conv": (
        lambda: torch.conv_transpose1d(complex_ones(1, 2, 8), complex_ones(2, 5, 2)),
        4 * 160,
    ),
    "vecdot of pairs": (lambda: linalg.vecdot(A, B), 60),
    "vecdot of rows": (lambda: linalg.vecdot(ones(3, 4), ones(3, 4)), 12),
    "vecdot with itself": (lambda: linalg.vecdot(A, A), 12),
    "cosine of pairs": (lambda: functional.cosine_similarity(A, B, dim=-1), 60),
    "cosine of rows": (lambda: functional.cosine_similarity(ones(3, 4), ones(3, 4)), 12),
    "outer": (lambda: torch.outer(ones(3), ones(5)), 15),
    "addr": (lambda: torch.addr(ones(3, 5), ones(3), ones(5)), 15),
    "kron": (lambda: torch.kron(ones(2, 3), ones(4, 5)), 120),
    "inner": (lambda: torch.inner(ones(3, 4), ones(5, 4)), 60),
    "tensordot, outer": (lambda: torch.tensordot(ones(3), ones(5), 0), 15),
    "tensordot, whole": (lambda: torch.tensordot(ones(3, 4), ones(4, 3).T, 2), 12),
    "einsum, outer": (lambda: torch.einsum("bi,bj->bij", ones(2, 3), ones(2, 5)), 30),
    "einsum, rows": (lambda: torch.einsum("ij,ij->i", ones(3, 4), ones(3, 4)), 12),
    "einsum, chain": (lambda: torch.einsum("ij,jk,kl->il", *ones(3, 4, 4)), 2 * 64),
    "multi_dot": (lambda: linalg.multi_dot([ones(2, 3), ones(3, 4), ones(4, 5)]), 24 + 40),
    "matrix_power": (lambda: linalg.matrix_power(ones(3, 3), 4), 2 * 27),
    "cov": (lambda: torch.cov(ones(3, 4)), 36),
    "vmap": (lambda: torch.vmap(torch.dot)(ones(3, 4), ones(3, 4)), 12),
    "into out": (lambda: torch.mm(ones(3, 4), ones(4, 5), out=ones(3, 5)), 60),
    "oneDNN's layout": (lambda: torch.conv2d(*(ones(2, 2, 3, 3).to_mkldnn(),) * 2), 72),
    "by hand": (lambda: (A * B).sum(-1), 60),
    "by hand, one row": (lambda: (ones(4) * ones(5, 4)).sum(-1), 20),
    "by hand, expanded": (lambda: torch.mul(*torch.broadcast_tensors(A, B)), 60),
    "by hand, scaled heads": (lambda: (ones(3, 4) * ones(3, 4) / 2).view(3, 2, 2).mean(-1), 12),
    "by hand, in place": (lambda: ones(3, 4).mul_(ones(4)).sum(), 12),
    "by hand, summed twice": (summed_twice, 12),
    "by hand, messages": (
        lambda: ones(2, 4).index_add(0, ones(3).long(), A[:, 0] * ones(3, 1)),
        12,
    ),
    "no product: a gate": (lambda: (ones(3, 4) * ones(4)).relu().sum(), 0),
    "no product: a scale": (lambda: (ones(3, 4) * ones(1)).sum(), 0),
    "no product: a norm": (lambda: (squares().mean(-1), functional.rms_norm(A, [4], ones(4))), 0),
    "no product: pooling": (lambda: functional.adaptive_avg_pool2d(A * ones(4), 1), 0),
    "no product: a mask": (lambda: ((A - B).relu(), (A > 0) * (B > 0), torch.fft.fftfreq(4)), 0),
    "no product: a bag": (lambda: functional.embedding_bag(ones(2, 3).long(), ones(5, 4)), 0),
}
LISTED = {
    "sparse by sparse": lambda: identity() @ identity(),
    "csr by csr": lambda: torch.eye(6).to_sparse_csr() @ torch.eye(6).to_sparse_csr(),
    "sampled": lambda: torch.sparse.sampled_addmm(torch.eye(6).to_sparse_csr(), *ones(2, 6, 6)),
    "smm": lambda: torch.smm(identity(), ones(6, 5)),
    "cdist": lambda: torch.cdist(ones(3, 4), ones(5, 4)),
    "cdist by a product": lambda: torch.cdist(ones(30, 4), ones(50, 4)),
    "pdist": lambda: torch.pdist(ones(3, 4)),
    "pairwise_distance": lambda: functional.pairwise_distance(A, B),
    "distances by hand": lambda: (A - B).pow(2).sum(-1),
    "bilinear": lambda: functional.bilinear(ones(2, 3), ones(2, 4), ones(5, 3, 4)),
    "addmm_": lambda: ones(3, 5).addmm_(ones(3, 4), ones(4, 5)),
    "solve": lambda: linalg.solve(torch.eye(3), ones(3)),
    "lstsq": lambda: linalg.lstsq(torch.eye(3), ones(3, 1)),
    "inv": lambda: linalg.inv(torch.eye(3)),
    "det": lambda: linalg.det(torch.eye(3)),
    "svd": lambda: linalg.matrix_norm(torch.eye(3), 2),
    "eigh": lambda: linalg.eigvalsh(torch.eye(3)),
    "matrix_exp": lambda: torch.matrix_exp(torch.eye(3)),
    "fft2": lambda: torch.fft.fft2(ones(4, 4)),
    "stft": lambda: torch.stft(ones(16), 4, return_complex=True),
    "affine_grid": lambda: functional.affine_grid(ones(1, 2, 3), [1, 1, 4, 4], False),
    "weighted bag": lambda: functional.embedding_bag(
        ones(2, 3).long(), ones(5, 4), mode="sum", per_sample_weights=ones(2, 3)
    ),
    "nested linear": lambda: functional.linear(nested(torch.strided), ones(5, 4)),
    "nested bmm": lambda: torch.bmm(nested(torch.strided), nested(torch.strided).transpose(1, 2)),
    "nested matmul": lambda: nested(torch.strided) @ nested(torch.strided).transpose(1, 2),
    "jagged linear": lambda: functional.linear(nested(torch.jagged), ones(5, 4)),
    "jagged matmul": lambda: nested(torch.jagged) @ ones(4, 5),
    "fbgemm": lambda: torch.fbgemm_linear_fp16_weight(
        ones(3, 4), torch.fbgemm_pack_gemm_matrix_fp16(ones(5, 4)), ones(5)
    ),
}
modes = pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])


def cost_of(function, *args):
    return samerun.count_flops(
        type("Calls", (nn.Module,), {"forward": staticmethod(function)})(), *args
    )


@modes
@pytest.mark.parametrize("name", COUNTED)
def test_it_is_counted_as_arithmetic_says(name, mode):
    function, macs = COUNTED[name]
    with mode():
        cost = cost_of(function)
    assert (cost.macs, cost.uncounted) == (macs, ())


@modes
@pytest.mark.parametrize("name", LISTED)
def test_it_is_listed_and_adds_nothing(name, mode):
    with mode():
        cost = cost_of(LISTED[name])
    assert cost.macs == 0 and cost.uncounted


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sparse_input_buffer_or_weight_counts_its_stored_values(layout):
    convert, stored = LAYOUTS[layout]
    assert cost_of(torch.matmul, convert(torch.eye(6)), ones(6, 5)).macs == 5 * stored

    class Graph(nn.Module):
        def __init__(self):
            super().__init__()
            self.edges = nn.Buffer(convert(torch.eye(6)))
            self.weight = nn.Parameter(convert(torch.eye(6)))

        def forward(self, x):
            return self.weight @ (self.edges @ x)

    cost = samerun.count_flops(model := Graph(), ones(6, 5))
    assert (cost.macs, cost.uncounted) == (2 * 5 * stored, ())
    assert model.edges.to_dense().equal(torch.eye(6))


@modes
@pytest.mark.parametrize("layer", [nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell])
def test_a_quantised_layer_is_listed(layer, mode):
    model = quantised(layer(4, 5))
    with mode():
        cost = samerun.count_flops(model, ones(3, 4) if "Cell" in layer.__name__ else ones(2, 3, 4))
    assert cost.macs == 0 and cost.uncounted
