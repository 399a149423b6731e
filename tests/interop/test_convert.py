"""Conversion to and from SciPy and `torch.sparse`."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

import sparsa
from support.operands import Operand, Sparse, assert_close, every_layout


def example(layout, **parts):
    operand = Operand(Sparse((6, 12), **parts), layout, np.random.default_rng(1))
    return operand.ours(operand.values)


@every_layout
def test_scipy_round_trip_keeps_stored_zeros(layout):
    a = example(layout).relu()
    converted = a.to_scipy()
    assert (converted.format, converted.nnz) == (layout.replace("bsc", "bsr"), a.nnz)
    assert_close(converted.toarray(), a)
    back = sparsa.to_sparse(converted, layout=layout, blocksize=a.blocksize)
    assert back.pattern == a.pattern
    converted.data[:] = 9
    assert_close(back, a)


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format(format):
    dense = example("coo").to_dense()
    for kind in (scipy.sparse.coo_array, scipy.sparse.coo_matrix):
        assert_close(sparsa.to_sparse(kind(dense).asformat(format)), dense)


@pytest.mark.skipif(np.lib.NumpyVersion(scipy.__version__) < "1.15.0", reason="matrices only")
def test_scipy_beyond_matrices():
    a = example("csr", batch=(2,), dense=(3,))
    assert_close(sparsa.to_sparse(a.to_scipy()), a)
    unsorted = scipy.sparse.csr_array(([1.0, 2, 3], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert sparsa.to_sparse(unsorted).values().tolist() == [2, 4]


@every_layout
@pytest.mark.parametrize("dense", [(), (2,)])
def test_torch_sparse_round_trip_to_second_order(layout, dense):
    a = example(layout, dense=dense).to_backend("torch")
    exported = a.to_torch_sparse()
    assert exported.layout == getattr(torch, f"sparse_{layout}")
    assert_close(exported.to_dense(), a)

    def f(values):
        back = sparsa.to_sparse(a.with_values(values**2).to_torch_sparse())
        assert back.pattern == a.pattern
        return back.values().sin()

    values = a.values().requires_grad_()
    assert torch.autograd.gradcheck(f, values, fast_mode=True)
    assert torch.autograd.gradgradcheck(f, values, fast_mode=True)


def torch_sparse(dense, layout):
    options = {"blocksize": (2, 3)} if layout[0] == "b" else {}
    return dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **options)


@every_layout
@pytest.mark.parametrize("batch", [(), (2,)])
def test_gradients_reach_a_torch_sparse_leaf(layout, batch):
    dense = torch.tensor(example("coo").to_dense())
    dense = torch.stack([dense, dense.flip(0)]) if batch else dense
    leaf = torch_sparse(dense, layout).requires_grad_()
    (grad,) = torch.autograd.grad((sparsa.to_sparse(leaf) ** 3).sum(), leaf, create_graph=True)
    assert grad.layout == leaf.layout
    assert_close(grad.detach().to_dense(), 3 * dense**2)
    (second,) = torch.autograd.grad(sparsa.to_sparse(grad).sum(), leaf)
    assert_close(second.to_dense(), 6 * dense)


def test_uncoalesced_torch_input():
    values = torch.tensor([2.0, 5.0], requires_grad=True)
    given = torch.sparse_coo_tensor([[1, 1]], values, (3,), check_invariants=True)
    (sparsa.to_sparse(given) ** 2).sum().backward()
    assert values.grad.tolist() == [14, 14]


def test_torch_sparse_conversion_allocates_nothing_dense():
    a = sparsa.eye(200_000, layout="csr", requires_grad=True)
    sparsa.to_sparse(a.to_torch_sparse()).sum().backward()
    assert a.grad.values().eq(1).all()


def test_a_subclass_of_a_scipy_array_converts():
    class Graph(scipy.sparse.csr_array):
        pass

    assert_close(sparsa.to_sparse(Graph(np.eye(2))), np.eye(2))


def test_a_derivative_is_not_dropped_silently():
    a = sparsa.eye(2, requires_grad=True)
    for convert in (a.to_scipy, lambda: a.to_backend("numpy")):
        with pytest.raises(ValueError, match="detach"):
            convert()
