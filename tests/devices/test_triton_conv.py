"""The Triton kernels of a convolution, against PyTorch's dense one."""

import pytest
import torch

import sparsa
from devices.test_triton import check, numbers
from support.table.convolutions import dense

KEPT = torch.rand(1, 9, 11, generator=torch.Generator().manual_seed(0)) < 0.5


def case(inner, outer):
    pattern = sparsa.to_sparse(KEPT).pattern

    def ours(values, weight):
        return sparsa.conv(sparsa.SparseTensor(pattern, values), weight, submanifold=True).values()

    def oracle(values, weight):
        twin = values.new_zeros(*KEPT.shape, inner).index_put([KEPT], values)
        return dense("conv", twin, weight, padding="same")[KEPT]

    return ours, oracle, [(pattern.nnz, inner), (outer, inner, 1, 3)]


@pytest.mark.parametrize(("widths", "dtype"), [((5, 37), torch.float32), ((33, 2), torch.bfloat16)])
def test_a_submanifold_layer(widths, dtype, monkeypatch):
    ours, oracle, shapes = case(*widths)
    launched = check(ours, oracle, numbers(shapes, dtype), monkeypatch)
    assert {"add_routed_rows", "sum_routed_products"} <= launched.keys()
