"""Integers, booleans and zeros are treated as in the dense twin, on every backend."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa

MODULES = {"numpy": np, "torch": torch, "jax": jnp}
LEFT = np.array([[100, 0, -7, 120], [0, 0, 0, 0], [90, -100, 3, 1], [0, 77, 0, -2]])
RIGHT = np.array([[3, 0, -7, 2], [0, 5, 0, 0], [2, -100, 0, 1], [0, 3, 0, -2]])

every_backend = pytest.mark.parametrize("backend", MODULES)


def assert_twins(found, twin):
    found = found.to_dense() if isinstance(found, sparsa.SparseTensor) else found
    assert found.dtype == twin.dtype and found.tolist() == twin.tolist()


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


@every_backend
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize("layout", ["coo", "csc", "bsr"])
def test_a_constructor_keeps_the_sign_of_zero_beside_repeated_indices(backend, dtype, layout):
    indices = [[1, 0, 0, 1, 1, 0, 0], [1, 0, 1, 0, 0, 1, 0]]
    values = MODULES[backend].asarray(np.array([-0.0, -0.0, -0.0, 2, -2, 0, -0.0], dtype))
    blocksize = (2, 3) if layout == "bsr" else None
    A = sparsa.Assembly(indices, (2, 3), layout=layout, blocksize=blocksize)(values)
    assert np.array_equal(np.signbit(np.asarray(A.to_dense()).real), np.eye(2, 3))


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
