"""Trees of unknowns and auxiliary results, against the same problems written on one vector."""

import collections
import dataclasses
import pickle

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.flatten_util import ravel_pytree

import sparsa
from sparsa.linalg import root
from support.exhaustive import EXHAUSTIVE

pytestmark = pytest.mark.usefixtures("x64")
both = pytest.mark.parametrize("xp", [torch, jnp], ids=["torch", "jax"])
POINT = np.random.default_rng(0).uniform(0.5, 1.5, 7)


def transforms(xp):
    return torch.func if xp is torch else jax


def tree_of(v):
    return {"a": v[:4].reshape(2, 2), "b": (v[4], None, [v[5:]])}


def coupled(x):
    a, (scale, _, (b,)) = x["a"], x["b"]
    return [a * b, scale**2 * b[0]], {"total": a.sum() * scale}


def on_vector(xp):
    return lambda v: xp.concatenate([y.reshape(-1) for y in coupled(tree_of(v))[0]])


def energy(x):
    (products, last), aux = coupled(x)
    return (products**2).sum() + last, aux


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("xp", "mode"), [(torch, "forward"), (torch, "reverse"), (torch, None), (jnp, "auto")]
)
def test_derivatives_of_trees_are_those_of_their_vectors(xp, mode):
    t, v = transforms(xp), xp.asarray(POINT)
    if mode is None:
        sparse = sparsa.hessian(energy, has_aux=True)
        dense = t.hessian(lambda v: energy(tree_of(v))[0])
    else:
        sparse, dense = sparsa.jacobian(coupled, mode=mode, has_aux=True), t.jacrev(on_vector(xp))

    def found(v):
        matrix, aux = sparse(tree_of(v))
        return matrix.to_dense(), aux["total"]

    def expected(v):
        return dense(v), v[:4].sum() * v[4]

    def results(f):
        slope = t.grad(lambda v: (f(v)[0] ** 2).sum() + f(v)[1])(v)
        return [*f(v), *t.vmap(f)(xp.stack([v, 2 * v])), slope]

    run = (lambda f: results(f)) if xp is torch else (lambda f: jax.jit(lambda: results(f))())
    for ours, theirs in zip(run(found), run(expected), strict=True):
        assert_close(ours, theirs)
    assert sparse.pattern.nnz == np.count_nonzero(dense(v))


@pytest.mark.parametrize("is_given", [False, *[True] * EXHAUSTIVE])
def test_trees_compile_without_a_graph_break(is_given):
    v = torch.asarray(POINT).requires_grad_()
    sparse = sparsa.jacobian(coupled, has_aux=True)
    pattern = sparse(tree_of(v))[0].pattern
    if is_given:
        sparse = sparsa.jacobian(coupled, has_aux=True, pattern=pattern)
    with torch.no_grad():
        compiled = torch.compile(lambda v: sparse(tree_of(v)), backend="eager", fullgraph=True)
        matrix, aux = compiled(v)
        assert_close(matrix.to_dense(), torch.func.jacrev(on_vector(torch))(v))
        assert_close(aux["total"], POINT[:4].sum() * POINT[4])


def test_dictionaries_have_the_order_of_their_framework():
    sparse = sparsa.jacobian(lambda x: {"y": 2 * x["z"], "b": 3 * x["a"].sum()})
    x = {"z": jnp.ones(1), "a": jnp.ones(2)}
    for run in (sparse, jax.jit(sparse)):
        assert run(x).to_dense().tolist() == [[3, 3, 0], [0, 0, 2]]
    x = {"z": torch.ones(1), "a": torch.ones(2)}
    assert sparse(x).to_dense().tolist() == [[2, 0, 0], [0, 3, 3]]
    assert sparse(dict(reversed(x.items()))).to_dense().tolist() == [[0, 0, 2], [3, 3, 0]]


@both
def test_each_division_of_a_vector_has_its_own_pattern(xp):
    sparse = sparsa.jacobian(lambda x: x[0].sum())
    for first in (1, 3, 2):
        matrix = sparse((xp.ones(first), xp.ones(4 - first)))
        assert matrix.shape == (4,) and matrix.nnz == first


@dataclasses.dataclass
class Record:
    u: object
    rest: object


Pair = collections.namedtuple("Pair", ["weight", "shift"])


@both
def test_a_root_has_the_structure_of_its_start_and_derivatives(xp):
    t, theta = transforms(xp), xp.asarray(POINT[:3])
    ones = xp.ones(3, dtype=xp.float64)
    start = Record(ones, Pair(sparsa.diags([ones], [0]), ones[0]))

    def residual(x, theta):
        weight, shift = x.rest
        parts = x.u**3 - theta, weight @ ones - x.u, shift - x.u[0] * x.u[1]
        return parts, x.u.sum() * theta

    def found(theta):
        x, aux = root(residual, start, theta, has_aux=True)
        assert type(x) is Record and x.rest.weight.pattern == start.rest.weight.pattern
        return xp.concatenate([x.u, x.rest.weight @ ones, x.rest.shift[None], aux])

    def exact(theta):
        u = theta ** (1 / 3)
        return xp.concatenate([u, u, u[:1] * u[1], u.sum() * theta])

    def results(f):
        slope = t.grad(lambda theta: (f(theta) ** 2).sum())(theta)
        return [*t.jvp(f, (theta,), (ones,)), slope, t.vmap(f)(xp.stack([theta, 2 * theta]))]

    ours = results(found) if xp is torch else jax.jit(lambda: results(found))()
    for value, expected in zip(ours, results(exact), strict=True):
        assert_close(value, expected)


def test_any_pytree_of_jax_is_a_tree():
    layer = equinox.nn.Linear(2, 3, key=jax.random.key(0))
    vector, unravel = ravel_pytree(layer)
    x = jnp.array([2.0, 5.0])
    expected = jax.jit(jax.jacrev(lambda v: unravel(v)(x)))(vector)
    assert_close(jax.jit(sparsa.jacobian(lambda layer: layer(x)))(layer).to_dense(), expected)


def test_aux_has_the_random_numbers_of_the_jacobian():
    def noisy(x):
        noise = torch.rand(3)
        return x * noise, ("any object", noise)

    matrix, (text, noise) = sparsa.jacobian(noisy, has_aux=True)(torch.ones(3))
    assert text == "any object" and torch.equal(matrix.values(), noise)


def test_a_pickle_keeps_has_aux():
    sparse = pickle.loads(pickle.dumps(sparsa.jacobian(coupled, has_aux=True)))
    matrix, aux = sparse(tree_of(torch.ones(7)))
    assert matrix.shape == (5, 7) and aux["total"] == 4


@both
def test_bad_trees_are_refused(xp):
    x, other = xp.ones(2, dtype=xp.float32), jnp if xp is torch else torch
    for tree, message in [
        ((), "holds no array"),
        ((x, 1.0), "a leaf of .* is a float"),
        ({"a": x, "b": np.ones(2)}, "a leaf of .* is a ndarray"),
        ((x, xp.ones(2, dtype=xp.int32)), "has type int32"),
        ((x, xp.ones(2, dtype=xp.float64)), "mixes .* float32 and .* float64"),
        ((x, other.ones(2, dtype=other.float32)), "mixes"),
    ]:
        with pytest.raises(TypeError, match=message):
            root(lambda x: x, tree)
        with pytest.raises(TypeError, match=message):
            sparsa.jacobian(lambda _, tree=tree: tree)(x)
    for call in (sparsa.jacobian(abs, has_aux=True), lambda x: root(abs, x, has_aux=True)):
        with pytest.raises(TypeError, match="`has_aux` needs a pair"):
            call(x)
