"""Conversion to and from `jax.experimental.sparse`."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR, COO

import sparsa
from support.jax_samples import DENSE, X, assert_close, loss, matrix

CUBE = np.stack([DENSE, DENSE.T * (DENSE.T > 1)])


FOREIGN = {
    "padded": lambda: BCOO.fromdense(DENSE, nse=9),
    "duplicates": lambda: BCOO(
        (jnp.arange(1.0, 6.0), jnp.array([[1, 2], [0, 0], [1, 2], [-1, -1], [0, 4]])), shape=(3, 4)
    ),
    "empty": lambda: BCOO.fromdense(0 * DENSE, nse=0),
    "batch and dense": lambda: BCOO.fromdense(CUBE, nse=3, n_batch=1, n_dense=1),
    "shared indices": lambda: BCOO((jnp.ones((2, 2)), jnp.array([[[2], [0]]])), shape=(2, 3)),
    "only batch": lambda: BCOO.fromdense(DENSE, nse=1, n_batch=2),
    "rows padded": lambda: BCSR.fromdense(DENSE, nse=9),
    "rows duplicates": lambda: BCSR(
        (jnp.arange(1.0, 6.0), jnp.array([2, 0, 2, 3, 0]), jnp.array([0, 3, 4])), shape=(2, 3)
    ),
    "rows batch": lambda: BCSR.fromdense(CUBE, nse=6, n_batch=1),
    "rows dense": lambda: BCSR.fromdense(CUBE, nse=7, n_dense=1),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_from_jax_sparse(name):
    foreign = jax.jit(FOREIGN[name])()
    data, *indices = jax.tree.leaves(foreign)
    assert sparsa.to_sparse(foreign).layout == (
        "csr" if isinstance(foreign, BCSR) and not foreign.n_batch else "coo"
    )

    def rebuilt(data):
        with jax.ensure_compile_time_eval():
            return type(foreign)((data, *indices), shape=foreign.shape)

    def value_and_pullback(f):
        output, pullback = jax.vjp(f, data)
        return output, pullback(output + 1)[0]

    ours = jax.jit(lambda: value_and_pullback(lambda v: sparsa.to_sparse(rebuilt(v)).to_dense()))
    theirs = jax.jit(lambda: value_and_pullback(lambda v: rebuilt(v).todense()))
    for pair in zip(ours(), theirs(), strict=True):
        assert_close(*pair)


def test_padding_is_not_stored_but_zeros_are():
    foreign = BCOO((jnp.array([0.0, jnp.nan]), jnp.array([[1], [3]])), shape=(3,))
    a = sparsa.to_sparse(foreign)
    assert (a.indices().tolist(), a.values().tolist()) == ([[1]], [0])


def test_bad_jax_sparse():
    with pytest.raises(ValueError, match="indptr"):
        sparsa.to_sparse(BCSR((jnp.ones(2), jnp.arange(2), jnp.array([0, 2, 1])), shape=(2, 2)))
    with pytest.raises(TypeError, match="BCOO or BCSR"):
        sparsa.to_sparse(COO((jnp.ones(1), jnp.arange(1), jnp.arange(1)), shape=(1, 1)))
    with pytest.raises(TypeError, match="to_sparse"):
        matrix().with_values(FOREIGN["duplicates"]())


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_to_jax_sparse(layout):
    a = matrix(layout)
    assert isinstance(a.to_jax_sparse(), BCSR if layout == "csr" else BCOO)

    @jax.jit
    def f(a):
        batch = a.with_values(jnp.stack([a.values()] * 2), batch_dims=1)
        return batch.to_jax_sparse().todense(), jax.grad(lambda a: loss(a.to_jax_sparse(), X))(a)

    dense, grad = f(a)
    assert_close(dense, [DENSE, DENSE])
    assert_close(grad, (DENSE @ X @ X.T) * (DENSE != 0))
