"""The dtypes of results, and integers, booleans and 16-bit floats, on every backend."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from support.operands import BACKENDS, assert_close, every_backend, every_layout
from support.samples import DENSE, example, matrix

MODULES = {"numpy": np, "torch": torch, "jax": jnp}
LEFT = np.array([[100, 0, -7, 120], [0, 0, 0, 0], [90, -100, 3, 1], [0, 77, 0, -2]])


def assert_twins(found, twin):
    found = found.to_dense() if isinstance(found, sparsa.SparseTensor) else found
    assert found.dtype == twin.dtype and found.tolist() == twin.tolist()


RIGHT = np.array([[3, 0, -7, 2], [0, 5, 0, 0], [2, -100, 0, 1], [0, 3, 0, -2]])


@every_backend
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8"])
def test_einsum_sums_integers_as_its_framework_does(backend, dtype):
    xp = MODULES[backend]
    x, y = xp.asarray(LEFT.astype(dtype)), xp.asarray(RIGHT.astype(dtype))
    for equation in ["ij->", "ij->i", "ii->", "ij->ji"]:
        assert_twins(sparsa.einsum(equation, sparsa.to_sparse(x)), xp.einsum(equation, x))
    # PyTorch has no product of boolean matrices.
    for equation in ["ij,kl->ik", "ij,ik->i", *["ij,jk->ik"] * (dtype != "bool")]:
        assert_twins(sparsa.einsum(equation, sparsa.to_sparse(x), y), xp.einsum(equation, x, y))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_the_sum_in_a_mean_of_integers_wraps(backend, dtype):
    x = MODULES[backend].asarray(LEFT.astype("int32"))
    A = sparsa.to_sparse(x)
    for axis in (None, 1):
        assert_twins(np.mean(A, axis, dtype), x.mean(axis, dtype))
    assert_twins(A.mean(stored=True, dtype=dtype), x[x != 0].mean(dtype=dtype))


@every_backend
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16"])
def test_adding_zero_promotes(backend, dtype):
    x = MODULES[backend].asarray(LEFT.astype(dtype))
    A = sparsa.to_sparse(x)
    assert_twins(sum([A, A]), sum([x, x]))
    assert_twins(A + 0.0, x + 0.0)
    assert A + False is A


@pytest.mark.parametrize("dtypes", [("bool", "bool"), ("int64", "int8"), ("float32", "float16")])
def test_alpha_scales_in_the_type_of_the_sum(dtypes):
    x, y = (torch.tensor(LEFT.astype(dtype)) for dtype in dtypes)
    A, B = sparsa.to_sparse(x), sparsa.to_sparse(y)
    for found in [A.add(B, alpha=999), A.add(y, alpha=999), torch.add(x, B, alpha=999)]:
        assert_twins(found, torch.add(x, y, alpha=999))


def name_of(array):
    return str(array.dtype).removeprefix("torch.")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "float16", "complex64"])
def test_a_reduction_has_the_type_that_is_asked_for(backend, dtype):
    vector = sparsa.to_sparse(np.array([3, 0, 4], np.int32)).to_backend(backend)
    cube = sparsa.stack([sparsa.stack([vector] * 2)] * 2)
    for name in ("sum", "mean"):
        expected = getattr(np, name)(np.array([3, 0, 4]), dtype=dtype)
        sparse = getattr(cube, name)(2, dtype=dtype)
        for found in (getattr(vector, name)(dtype=dtype), sparse.values()[0]):
            assert (name_of(found), found.item()) == (dtype, pytest.approx(expected))


REDUCTIONS = {
    "sum": lambda a: a.sum(),
    "rows": lambda a: a.sum(1),
    "trace": lambda a: a.trace(),
    "mean": lambda a: a.mean(),
    "product": lambda a: a @ a,
    "sum of two": lambda a: a + a.T,
}


@pytest.mark.parametrize(("backend", "x64"), [("numpy", True), ("jax", True), ("jax", False)])
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("kind", ["int", "uint"])
def test_integers_give_what_the_dense_twin_gives(backend, x64, bits, kind):
    dtype = np.dtype(f"{kind}{bits if x64 else min(bits, 32)}")
    large = np.iinfo(dtype).max // 2
    dense = np.array([[large, 0, 1], [0, 0, 0], [0, 0, large // 2]], dtype)
    with jax.enable_x64(x64):
        twin = dense if backend == "numpy" else jnp.asarray(dense)
        for name, f in REDUCTIONS.items():
            found, expected = f(sparsa.to_sparse(twin)), f(twin)
            found = found.to_dense() if isinstance(found, sparsa.SparseTensor) else found
            exact = np.ravel(expected).tolist()
            assert np.ravel(found).tolist() == (pytest.approx(exact) if name == "mean" else exact)


def test_many_narrow_unsigned_integers_add_up_in_32_bits():
    dense = jnp.full(40_000, 65_535, jnp.uint16)
    assert sparsa.to_sparse(dense).sum().item() == dense.sum().item() == 40_000 * 65_535


@every_layout
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "int32", "int64", "uint32"])
def test_integers_and_booleans(layout, dtype):
    a = example(layout).map_values(lambda v: (np.abs(v) * 100).astype(dtype))
    d = a.to_dense()
    for backend in ["numpy"] if dtype == "uint32" else ["numpy", "torch"]:
        b = a.to_backend(backend)
        same = [b @ b.T, b @ d.T, b + b.tril(), b * b.triu(), b.amax(0), b[[1, 1]]]
        assert_close(
            same, [d @ d.T, d @ d.T, d + np.tril(d), d * np.triu(d), d.max(0), d[[1, 1]]], 0
        )
        assert {result.dtype for result in same} == {b.dtype}
        assert_close([b.sum(0), b.mean(), b.norm()], [d.sum(0), d.mean(), np.linalg.norm(d)], 1e-6)
    with pytest.raises(TypeError, match="no gradient"):
        a.to_backend("torch").requires_grad_()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_accumulates_in_single_precision(dtype):
    n = 8192
    ones = torch.ones(n, dtype=dtype, requires_grad=True)
    row = sparsa.coo_tensor([[0] * n, range(n)], ones)
    merged = sparsa.coo_tensor([0] * n, ones)
    sums = [
        row.sum(1),
        row @ ones,
        (row @ row.T).values(),
        merged.values(),
        (16 * row).mean() * 512,
    ]
    assert [total.item() for total in sums] == [n] * 5
    merged[[0] * n].sum().backward()
    assert ones.grad[0] == n


@every_backend
def test_a_number_takes_the_type_of_the_tensor_unless_it_is_wider(backend):
    a = matrix(backend, dense=DENSE.astype(np.int8))
    for result in (a.masked_fill(a > 0, 7), a.diagonal_scatter([1, 2, 3, 4]), a.maximum(-1)):
        assert result.dtype == a.dtype
    assert_close(a.masked_fill(DENSE == 0, 0.5), np.where(DENSE == 0, 0.5, DENSE))
    assert_close(a.index_put((0, 0), 1.5)[0, :2], [1.5, 2])
    flags = a > 0
    assert a.masked_fill(flags, 0.0).dtype == a.dtype
    assert flags.masked_fill(a > 2, 0).dtype == flags.diagonal_scatter(1).dtype == flags.dtype
    assert not (abs(a).byte() < -1).any() and not (a > 200).any()
    with pytest.raises(ValueError, match="out of range"):
        a.masked_fill(a > 0, 1000)
