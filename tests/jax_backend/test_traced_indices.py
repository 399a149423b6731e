"""Edge lists and looked-up positions whose indices `jax.jit` traces."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sparsa
from support.operands import assert_close, every_layout


def edges_of(seed):
    edges = np.random.default_rng(seed).integers(6, size=(2, 20), dtype=np.int32)
    edges[:, 15 + seed :] = -1
    return jnp.asarray(edges)


def loss(x, edges):
    scores = sparsa.edge_dot(edges, x, x, ignore_index=-1)
    weights = sparsa.scatter_softmax(scores, edges[1], 0, 6, ignore_index=-1)
    return jnp.sin(sparsa.propagate(edges, x, weights, ignore_index=-1)).sum()


def dense_loss(x, edges):
    source, target = np.asarray(edges)[:, np.asarray(edges[0]) >= 0]
    powers = jnp.exp((x[source] * x[target]).sum(-1))
    weights = powers / jax.ops.segment_sum(powers, target, 6)[target]
    return jnp.sin(jax.ops.segment_sum(x[source] * weights[:, None], target, 6)).sum()


X = np.random.default_rng(0).normal(size=(6, 3))


def test_one_program_serves_all_edges(lowering, x64):
    program = jax.jit(jax.value_and_grad(loss)).lower(X, edges_of(0)).compile()
    expected = [jax.value_and_grad(dense_loss)(X, edges_of(seed)) for seed in (1, 2)]
    assert_close([program(X, edges_of(seed)) for seed in (1, 2)], expected)
    both = jnp.stack([edges_of(1), edges_of(2)])
    gradients = [gradient for _, gradient in expected]
    assert_close([*jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(X, both)], gradients)
    scanned = jax.grad(lambda x: jax.lax.map(lambda edges: loss(x, edges), both).sum())
    assert_close(scanned(X), sum(gradients))
    with pytest.raises(Exception, match="index 6 is out of range"):
        jax.block_until_ready(program(X, edges_of(0).at[0, 0].set(6)))


def test_an_exported_program_serves_all_edges(x64):
    checks = [jax.export.DisabledSafetyCheck.custom_call("sparsa_kernel")]
    exported = jax.export.export(jax.jit(loss), disabled_checks=checks)(X, edges_of(0))
    loaded = jax.export.deserialize(exported.serialize(vjp_order=1)).call
    assert_close(jax.grad(loaded)(X, edges_of(3)), jax.grad(dense_loss)(X, edges_of(3)))


def test_a_traced_index_needs_dim_size_and_a_captured_one_does_not():
    index = jnp.array([2, 0, 2])
    assert jax.jit(lambda x: sparsa.scatter(x, index))(jnp.ones(3)).tolist() == [1, 0, 2]
    with pytest.raises(ValueError, match="scatter: index is traced, so dim_size is needed"):
        jax.jit(sparsa.scatter)(jnp.ones(3), index)
    assert sparsa.jacobian(lambda x: sparsa.scatter(x * x, index))(jnp.ones(3)).nnz == 3


@every_layout
def test_traced_positions_are_looked_up(layout, lowering):
    dense = jnp.array([[1.0, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 3], [0, 0, 4, 0]])
    options = {"blocksize": (2, 2)} if layout[0] == "b" else {}
    a = sparsa.to_sparse(dense, layout=layout, **options)
    i, j = jnp.array([[0], [-1], [3]]), jnp.array([0, 2, 2])
    read = jax.jit(lambda a, i, j: a[i, j])
    assert_close([read(a, i, j), read(a, 2, -1)], [dense[i, j], dense[2, -1]])
    gradient = jax.jit(jax.grad(lambda a, i, j: (a[i, j] ** 2).sum()))
    assert_close(gradient(a, i, j), jax.grad(lambda a: (a[i, j] ** 2).sum())(dense))
    with pytest.raises(Exception, match="index 4 is out of range"):
        jax.block_until_ready(read(a, i + 1, j))


def test_a_lookup_keeps_batch_and_dense_dimensions():
    values = jnp.arange(12.0).reshape(2, 2, 3)
    a = sparsa.coo_tensor([[0, 1], [1, 0]], jnp.ones(2)).with_values(values, batch_dims=1)
    i = jnp.array([1, 1, 0])
    assert_close(jax.jit(lambda a, i: a[:, i, 0])(a, i), a.to_dense()[:, i, 0])
    with pytest.raises((IndexError, ValueError), match="index: "):
        jax.jit(lambda a, i: a[0, i])(a, i)
