"""`vmap` and `scan` over the batch dimensions of a sparse tensor."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from support.operands import LAYOUTS, assert_close

D = np.array([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])


def scanned(f):
    return lambda batch: jax.lax.scan(lambda carry, a: (carry, f(a)), None, batch)[1]


MAPS = {
    "torch.vmap": ("torch", torch.vmap),
    "compiled": ("torch", lambda f: torch.compile(torch.vmap(f), backend="aot_eager")),
    "jax.vmap": ("jax", jax.vmap),
    "scan": ("jax", scanned),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", MAPS)
def test_vmap_and_scan_iterate_over_a_batch(name, layout, x64):
    backend, mapped = MAPS[name]
    d = sparsa.to_sparse(D, layout=layout)
    batch = d.with_values(np.stack([d.values(), 2 * d.values()]), batch_dims=1).to_backend(backend)
    x = (torch if backend == "torch" else jnp).asarray(np.array([1.0, 2, 3]))
    torch.compiler.reset()
    assert_close(mapped(lambda a: a @ x)(batch), [[-1, 0, 10], [-2, 0, 20]])
    if name != "compiled":
        assert_close(mapped(lambda a: a * 3)(batch).to_dense(), [3 * D, 6 * D])
        twice = batch.with_values(batch.values()[None], batch_dims=2)
        assert_close(mapped(mapped(lambda a: a.sum()))(twice), [[8, 16]])


def test_vmap_of_grad_returns_a_batch(x64):
    d = sparsa.to_sparse(jnp.asarray(D))
    batch = d.with_values(jnp.stack([d.values(), 2 * d.values()]), batch_dims=1)
    grads = jax.vmap(jax.grad(lambda a: (a * a).sum()))(batch)
    assert_close(grads.to_dense(), [2 * D, 4 * D])
