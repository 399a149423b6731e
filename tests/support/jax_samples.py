"""A 4 × 4 sparse matrix of JAX, its dense twin, and a dense operand."""

import jax
import jax.extend
import numpy as np

import sparsa

DENSE = np.array([[0, 2, 0, 1], [-3, 0, 5, 0], [0, 0, 0, 0], [4, 0, 0, -1]], np.float32)
X = np.arange(8, dtype=np.float32).reshape(4, 2) - 3


def matrix(layout="csr", dense=DENSE):
    return sparsa.to_sparse(dense, layout=layout).to_backend("jax")


def assert_close(found, expected):
    found = found.to_dense() if isinstance(found, sparsa.SparseTensor) else found
    assert isinstance(found, jax.Array)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def loss(a, x):
    return ((a @ x) ** 2).sum() / 2
