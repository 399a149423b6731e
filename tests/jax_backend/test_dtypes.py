"""Dtypes and devices under JAX."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import sparsa
from support.jax_samples import DENSE, X, assert_close, loss, matrix


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint16", "bool", "float16", "bfloat16"])
def test_other_types(dtype, lowering):
    dense, x = abs(DENSE).astype(dtype), abs(X).astype(dtype)
    found = jax.jit(lambda a, x: (a @ x, (a @ a).to_dense(), a.amax(1), a.T.to_dense(), a.sum(0)))(
        matrix(dense=abs(DENSE)).to(dtype), x
    )
    for ours, theirs in zip(found, (dense @ x, dense @ dense, dense.max(1), dense.T), strict=False):
        assert ours.dtype == dtype
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(found[-1], dense.sum(0))


def test_a_weak_type_does_not_promote():
    half = matrix().to(jnp.float16)
    assert (half * jnp.asarray(2.0)).dtype == (half @ jnp.full(4, 2.0)).dtype == jnp.float16
    assert (half @ jnp.ones(4, jnp.float32)).dtype == jnp.float32
    weak = half.with_values(jnp.full(6, 2.0))
    assert_close(jax.grad(loss)(weak, jnp.ones(4)), 4 * (DENSE != 0))


def test_a_numpy_tensor_is_a_constant():
    a = sparsa.to_sparse(DENSE.astype(np.float64))
    output, pullback = jax.vjp(lambda x: x.T @ a, jnp.asarray(X))
    a.values()[:] = 0
    assert output.dtype == jnp.float32
    assert_close(pullback(output)[0], DENSE @ DENSE.T @ X)


def test_bad_types_and_devices():
    a = matrix()
    with pytest.raises(TypeError, match="float8"):
        a.with_values(a.values().astype(jnp.float8_e4m3fn)).sum()
    with pytest.raises(ValueError, match="no device"):
        a.to("cpu:99")
    assert a.to("cpu").device == a.device == jax.devices("cpu")[0]
    huge = sparsa.coo_tensor([[2**40]], jnp.ones(1))
    assert_close(huge.sum(), 1)
    for convert in (huge.indices, huge.to_jax_sparse):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            convert()
