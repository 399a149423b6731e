"""Sparse tensors as pytrees under `jit`, `vmap`, `scan` and `shard_map`."""

import pickle

import jax
import jax.extend
import jax.numpy as jnp
import pytest
from jax.experimental.sparse import BCOO

import sparsa
from support.fresh import run_fresh
from support.jax_samples import DENSE, X, assert_close, matrix


def test_the_values_are_the_only_leaf():
    a = matrix()
    ((_, leaf),), structure = jax.tree.flatten_with_path(a)
    assert leaf is a.values()
    assert structure == jax.tree.structure(matrix()) != jax.tree.structure(matrix("coo"))
    assert "nnz=6" in repr(jax.eval_shape(lambda a: a * 2, a))
    assert_close(pickle.loads(pickle.dumps(a)), DENSE)


def test_jit_traces_once_for_each_pattern():
    traces = []
    f = jax.jit(lambda a: traces.append(repr(a)) or a @ X)
    for dense in (DENSE, 2 * DENSE, DENSE.T, DENSE):
        assert_close(f(matrix(dense=dense)), dense @ X)
    assert len(traces) == 2


def test_a_sparse_carry():
    a = matrix()

    def scanned(a):
        return jax.lax.scan(lambda b, _: (sparsa.sparse_mask(b @ a, a), b.sum()), a, length=2)[0]

    def dense(d):
        return ((d @ d) * (DENSE != 0) @ d) * (DENSE != 0)

    assert_close(scanned(a), dense(DENSE))
    expected = jax.jit(jax.grad(lambda d: dense(d).sum()))(DENSE) * (DENSE != 0)
    assert_close(jax.grad(lambda a: scanned(a).sum())(a), expected)
    assert_close(jax.lax.while_loop(lambda b: b.sum() < 30, lambda b: b + a, a), 4 * DENSE)
    with pytest.raises(TypeError, match="carry"):
        jax.lax.scan(lambda b, _: (b @ a, None), a, length=2)


def test_vmap_over_a_tensor_and_into_one():
    a = matrix()
    batch = jax.vmap(lambda scale: a * scale)(jnp.array([1.0, 2.0]))
    assert_close(jax.vmap(lambda a: a @ X)(batch), [DENSE @ X, 2 * DENSE @ X])
    with pytest.raises(ValueError, match="batch_dims"):
        batch @ X
    assert_close(a.with_values(batch.values(), batch_dims=1), [DENSE, 2 * DENSE])
    assert jax.vmap(lambda x: a @ x)(jnp.zeros((0, 4))).shape == (0, 4)


def test_known_patterns_and_indices_are_planned_inside_jit():
    a, dense, rows = matrix(), jnp.asarray(DENSE), jnp.array([3, 0])

    def f(b):
        rebuilt = sparsa.coo_tensor(b.indices(), b.values(), b.shape)
        converted = sparsa.to_sparse(b.to_jax_sparse())
        return b[rows], rebuilt, converted, sparsa.to_sparse(dense), a.prune(2.5), (b @ b).T

    expected = [DENSE[[3, 0]], DENSE, DENSE, DENSE, DENSE * (abs(DENSE) > 2.5), (DENSE @ DENSE).T]
    for pair in zip(jax.jit(f)(a), expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, i: a[i],
        lambda a, i: a[i[0]],
        lambda a, i: a[i[0] :],
        lambda a, i: a[i > 0, :2],
        lambda a, i: a.index_select(0, i),
        lambda a, i: a.prune(),
        lambda a, i: sparsa.coo_tensor(i[None], a.values()[:2]),
        lambda a, i: sparsa.to_sparse(BCOO((a.values()[:2], i[:, None]), shape=(4,))),
    ],
)
def test_a_traced_pattern_points_to_sparse_mask(f):
    with pytest.raises(ValueError, match="sparse_mask"):
        jax.jit(f)(matrix(), jnp.array([1, 0]))


def test_leaving_jax_never_drops_a_derivative():
    for leave in (lambda a: a.to_scipy(), lambda a: a.to_backend("numpy")):
        with pytest.raises(ValueError, match="detach"):
            jax.grad(lambda a, leave=leave: leave(a).sum())(matrix())
    grad = jax.grad(lambda a: a.sum() * a.detach().to_scipy().sum())(matrix())
    assert_close(grad, DENSE.sum() * (DENSE != 0))


def test_linear_transpose():
    a, x = matrix(), jnp.asarray(X)
    assert_close(jax.linear_transpose(lambda x: a @ x, x)(x)[0], DENSE.T @ X)
    pullback = jax.vjp(lambda a, x: a @ x, a, x)[1]
    assert_close(jax.linear_transpose(pullback, x)((a, x))[0], 2 * DENSE @ X)
    with pytest.raises(TypeError, match="not linear"):
        jax.linear_transpose(lambda a, x: a @ x, a, x)(x)


def test_jax_may_be_imported_last_and_needs_no_pytorch():
    run_fresh(
        """
        sys.modules["torch"] = None
        import sparsa
        a = sparsa.eye(2)
        assert importlib.util.find_spec("jax") and "jax" not in sys.modules
        import jax
        assert jax.jit(jax.grad(lambda a: (a @ a).sum()))(a).values().tolist() == [2, 2]
    """,
        imports="importlib.util",
    )


def test_several_devices():
    run_fresh(
        """
        from jax.sharding import AxisType
        jax.config.update("jax_num_cpu_devices", 2)
        a, x = sparsa.eye(2).to_backend("jax"), np.float32([[2, 6], [4, 0]])
        assert (a.to("cpu:1") @ jax.numpy.asarray(x)).device == jax.devices("cpu")[1]

        def loss(a, x):
            return (a @ x).sum()

        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("data",), (kind,), devices=jax.devices("cpu"))
            split = jax.device_put(x, jax.NamedSharding(mesh, jax.P(None, "data")))
            mapped = jax.shard_map(
                lambda a, x: jax.lax.psum(loss(a, x), "data"),
                mesh=mesh, in_specs=(jax.P(), jax.P(None, "data")), out_specs=jax.P(),
            )
            with jax.set_mesh(mesh):
                for f in (loss, jax.jit(loss), jax.jit(mapped)):
                    grad, x_grad = jax.grad(f, (0, 1))(a, split)
                    assert grad.values().tolist() == [8, 4], grad
                    assert x_grad.tolist() == [[1, 1], [1, 1]], x_grad
    """,
        imports="jax, numpy as np, sparsa",
    )
