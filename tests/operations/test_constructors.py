"""Building tensors from indices, diagonals, blocks and random numbers."""

import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import func

import sparsa
from support.known_answers import check, leaf, tensor
from support.operands import assert_close, every_backend, every_layout
from support.problems import wave
from support.samples import DENSE, matrix


def test_constructors_sort_sum_and_copy():
    indices, values = np.array([[1, 0, 1], [0, 2, 0]]), np.array([1.0, -0.0, 4.0])
    a = sparsa.coo_tensor(indices, values)
    assert (a.shape, a.indices().tolist(), a.values().tolist()) == (
        (2, 3),
        [[0, 1], [2, 0]],
        [0, 5],
    )
    b = sparsa.coo_tensor(a.indices(), a.values())
    assert not np.shares_memory(a.values(), b.values())
    indices[:], a.indices()[:] = 9, 9
    assert a.pattern == b.pattern and hash(a.pattern) == hash(b.pattern)
    assert sparsa.SparseTensor(a.pattern, b.values()).values() is b.values()
    blocks = sparsa.bsc_tensor([0, 3], [1, 0, 1], np.arange(6.0).reshape(3, 1, 2))
    assert (blocks.nnz, blocks.to_dense().tolist()) == (4, [[2, 3], [4, 6]])
    assert blocks.row_indices().tolist() == [0, 1]


def test_the_backend_follows_the_values():
    assert isinstance(sparsa.coo_tensor(torch.tensor([[0]]), [1.0]).values(), np.ndarray)
    assert sparsa.eye(2, dtype=torch.float16).dtype == torch.float16
    assert sparsa.coo_tensor([0], [1], requires_grad=True).values().is_leaf
    x = torch.tensor(2.0, requires_grad=True)
    sparsa.coo_tensor([0, 1], [x, 3 * x]).sum().backward()
    assert x.grad == 4
    a, wide = sparsa.eye(2, dtype=torch.float32), sparsa.eye(2)
    mixed = [a @ np.ones(2), wide @ torch.ones(2), a + wide, np.ones(2) * a, np.float64(2) * a]
    assert [result.dtype for result in mixed] == [torch.float32] * 5


def test_a_device_selects_its_framework():
    for make in [
        lambda **options: sparsa.eye(3, **options),
        lambda **options: sparsa.zeros(3, **options),
        lambda **options: sparsa.random(3, 0.5, seed=0, **options),
        lambda **options: sparsa.diags([1.0, 2.0], **options),
        lambda **options: sparsa.coo_tensor([[0]], **options),
        lambda **options: sparsa.csr_tensor([0, 1], [0], [1.0], **options),
    ]:
        assert make(device="cpu").dtype == torch.float32
        assert isinstance(make(device=jax.devices()[0]).values(), jax.Array)
        assert isinstance(make(device=make().device).values(), np.ndarray)
        assert isinstance(make(device="cpu", dtype=np.float32).values(), np.ndarray)
    assert sparsa.eye(3).device == "cpu"


@every_layout
def test_stored_zeros_and_duplicates(layout):
    a = leaf([[0, 1]], layout)
    check((a @ tensor([6, 2])).sum(), 2, (a, [6, 2]))
    assert (a - a).nnz == 2
    values = tensor([2, 5])
    merged = sparsa.coo_tensor([[0, 0], [0, 0]], values).to_sparse(layout=layout)
    check((merged**2).sum(), 49, (values, [14, 14]))


MODULES = {"numpy": np, "torch": torch, "jax": jnp}


@every_backend
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize("layout", ["coo", "csc", "bsr"])
def test_a_constructor_keeps_the_sign_of_zero_with_repeated_indices(backend, dtype, layout):
    indices = [[1, 0, 0, 1, 1, 0, 0], [1, 0, 1, 0, 0, 1, 0]]
    values = MODULES[backend].asarray(np.array([-0.0, -0.0, -0.0, 2, -2, 0, -0.0], dtype))
    blocksize = (2, 3) if layout == "bsr" else None
    A = sparsa.Assembly(indices, (2, 3), layout=layout, blocksize=blocksize)(values)
    assert np.array_equal(np.signbit(np.asarray(A.to_dense()).real), np.eye(2, 3))


@every_layout
def test_second_derivatives_through_a_constructor(layout):
    def f(v, x):
        return (sparsa.coo_tensor([[0], [0]], v).to_sparse(layout=layout) @ x).sum() ** 2

    v, x = tensor([2]), tensor([3])
    for hessian in (func.hessian(f, (0, 1))(v, x), torch.autograd.functional.hessian(f, (v, x))):
        assert [[entry.item() for entry in row] for row in hessian] == [[18, 24], [24, 8]]
    assert func.jacfwd(func.jacfwd(f), 1)(v, x).item() == 24


@pytest.mark.parametrize("density", [0, 0.01, 0.2, 0.7, 1])
def test_random_stores_the_exact_density_uniformly(density):
    a, b = (sparsa.random((200, 300), density, seed=1, layout=layout) for layout in ("coo", "csc"))
    assert a.nnz == round(60_000 * density) and a.equal(b)
    assert (a.values() > 0).all() and (a.values() <= 1).all()
    quarters = (a.to_dense() > 0).reshape(2, 100, 2, 150).sum((1, 3))
    assert np.abs(quarters - a.nnz / 4).max() <= 2 * math.sqrt(a.nnz)
    assert density in (0, 1) or sparsa.random((200, 300), density, seed=2).pattern != a.pattern


HUGE = 2**40


def test_random_zeros_block_and_default_values():
    assert sparsa.random((HUGE, HUGE), 50 / HUGE**2, dtype=bool).values().tolist() == [True] * 50
    drawn = []
    for _ in range(2):
        torch.manual_seed(3)
        drawn.append(sparsa.random((9, 9), 0.5, requires_grad=True))
    assert drawn[0].equal(drawn[1]) and drawn[0].is_leaf and drawn[0].dtype == torch.float32
    empty = sparsa.zeros((2, 4), layout="bsr", blocksize=(2, 2), dtype=torch.int8)
    assert (empty.nnz, empty.layout, empty.dtype, empty.shape) == (0, "bsr", torch.int8, (2, 4))
    edges = sparsa.coo_tensor(torch.tensor([[0, 1, 0], [1, 0, 1]]))
    assert (edges.dtype, edges.to_dense().tolist()) == (torch.float32, [[0, 2], [1, 0]])
    a = matrix()
    assert_close(sparsa.block([[a, None], [None, DENSE[:1]]]), sparsa.block_diag(a, DENSE[:1]))
    bad = [[[a, None], [a, None]], [[a, a], [a]], [[a[:, :1], a[:, 1:]], [a[:, 1:], a[:, :1]]], []]
    for blocks in bad:
        with pytest.raises(ValueError, match="block: "):
            sparsa.block(blocks)
    with pytest.raises(TypeError, match="shape="):
        sparsa.coo_tensor([[0, 1], [1, 0]], torch.Size([3, 3]))
    with pytest.raises(ValueError, match="random: density"):
        sparsa.random((2, 2), 1.5)
    with pytest.raises(MemoryError):
        sparsa.random((HUGE, HUGE), 0.5)


def test_assembly_broadcasts_its_indices():
    cells, blocks = np.array([[0, 1, 2], [2, 3, 1]]), wave(4, 2, 3, 3)
    assembly = sparsa.Assembly((cells[:, :, None], cells[:, None, :]))
    flat = sparsa.Assembly([cells.repeat(3, 1).ravel(), np.tile(cells, 3).ravel()])
    expected = flat(blocks.reshape(4, 18), 1)
    for each in (assembly, pickle.loads(pickle.dumps(assembly))):
        assert_close([each(blocks, 1), each(blocks.reshape(4, 18), 1)], [expected] * 2)
    compiled = torch.compile(lambda x: assembly(x).values(), fullgraph=True, backend="eager")
    assert_close(compiled(torch.tensor(blocks[0])), expected[0].values())
    with pytest.raises(ValueError, match="do not broadcast"):
        sparsa.Assembly((cells, cells.T))
