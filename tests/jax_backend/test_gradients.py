"""Gradients whose values are known, eagerly and under `jit`, in JAX's default 32-bit dtypes."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sparsa
from support.operands import LAYOUTS


def matrix(rows, layout="csr"):
    return sparsa.to_sparse(np.array(rows, np.float32), layout=layout).to_backend("jax")


def assert_close(found, expected):
    values = found.values() if isinstance(found, sparsa.SparseTensor) else found
    assert isinstance(values, jax.Array)
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-6)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return jax.jit if request.param == "jit" else lambda f: f


def test_indexing(run):
    def losses(a):
        rows = sum(a[i].sum() for i in range(2))
        return (a[1] ** 2).sum(), rows, a.values()[0] ** 2, a[0, 0]

    a = matrix([[0, 2, 0], [-3, 0, 5]])
    values, grads = run(lambda a: (losses(a), jax.jacrev(losses)(a)))(a)
    assert_close(jnp.stack(values), [34, 4, 4, 0])
    for grad, expected in zip(grads, [(0, -6, 10), (1, 1, 1), (4, 0, 0), (0, 0, 0)], strict=True):
        assert grad.pattern is a.pattern
        assert_close(grad, expected)


def test_identity_conversion(run):
    a, x = matrix([[4, 0], [0, 6]]), jnp.array([2.0, -1.0])
    assert a.to_sparse(layout="csr").values() is a.values()

    def through(*layouts):
        def loss(a):
            for layout in layouts:
                a = a.to_sparse(layout=layout)
            return (a @ x).sum()

        return jax.value_and_grad(loss)

    chains = [*itertools.product(LAYOUTS, LAYOUTS), LAYOUTS]
    for value, grad in run(lambda a: [through(*chain)(a) for chain in chains])(a):
        assert_close(value, 2)
        assert_close(grad, (2, -1))


def test_the_gradient_keeps_the_pattern(run, lowering):
    a, x = matrix([[2, 0], [0, 5]]), jnp.array([3.0, 7.0])
    step = run(jax.value_and_grad(lambda a, x: (a @ x).sum(), (0, 1)))
    value, (grad, x_grad) = step(a, x)
    assert grad.pattern is a.pattern
    assert_close(value, 41)
    assert_close(grad, (3, 7))
    assert_close(x_grad, (2, 5))
    built = jax.grad(lambda v: (sparsa.csr_tensor([0, 1, 2], [0, 1], v) @ x).sum())
    assert_close(run(built)(a.values()), (3, 7))
    assert_close(step(a.extend(matrix([[1, 1], [1, 1]])), x)[1][0], (3, 7, 3, 7))


def test_masks(run):
    mask = matrix([1, 0, 1], "coo")
    loss = jax.value_and_grad(lambda d: (sparsa.sparse_mask(d, mask).to_dense() ** 2).sum())
    value, grad = run(loss)(jnp.array([4.0, 5.0, 6.0]))
    assert_close(value, 52)
    assert_close(grad, (8, 0, 12))


def test_conversions_pass_gradient_checks(x64):
    dense = jnp.array([[1.0, -2.0], [3.0, 0.5]])
    assert sparsa.gradcheck(sparsa.to_sparse, dense)
    assert sparsa.gradcheck(lambda x: sparsa.to_sparse(x, sparse_dim=1), dense)
    assert sparsa.gradcheck(lambda a: a.to_dense(), sparsa.to_sparse(dense))
    for rows in ([[1, 1], [1, 1]], [[0, 1], [1, 0]], [[0, 0], [0, 0]]):
        mask = matrix(rows)
        assert sparsa.gradcheck(lambda x, mask=mask: sparsa.sparse_mask(x, mask), dense)
    with pytest.raises(ValueError, match=r"to_sparse: .*sparse_mask"):
        jax.jit(sparsa.to_sparse)(dense)


POINTS = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
SPECIES = np.array([1, 4, 1, 6, 4, 4, 1, 6, 6, 1])


def by_species(x):
    def features(points):
        return jnp.sin((points**2).sum() * np.arange(1, 6, dtype=np.float32) / 9)

    return {kind: features(x[kind == SPECIES]) for kind in np.unique(SPECIES).tolist()}


def test_vjp_of_a_hybrid_result(run):
    def sparse(x):
        found = by_species(x)
        return sparsa.coo_tensor([list(found)], list(found.values()))

    def dense(x):
        found = by_species(x)
        return jnp.stack([found.get(kind, jnp.zeros(5)) for kind in range(7)])

    x, cotangent = jnp.asarray(POINTS), jnp.arange(35.0).reshape(7, 5)

    def both(x):
        output, pullback = sparsa.vjp(sparse, x)
        return output, pullback(cotangent), dense(x), jax.vjp(dense, x)[1](cotangent)

    output, (grad,), expected, (expected_grad,) = run(both)(x)
    assert (output.sparse_dim(), output.dense_dim()) == (1, 1)
    assert_close(output.to_dense(), expected)
    assert_close(grad, expected_grad)
    (grad,) = sparsa.vjp(lambda a: cotangent + a, output)[1](cotangent)
    assert grad.pattern is output.pattern
    assert_close(grad, cotangent[np.array([1, 4, 6])])


def test_vjp_of_a_dictionary():
    x, ones, zeros = jnp.asarray(POINTS), jnp.ones(5), np.zeros((10, 3))
    strict, lenient = (sparsa.vjp(by_species, x, strict=flag)[1] for flag in (True, False))
    assert_close(strict({1: None, 4: None, 6: None})[0], zeros)
    part = jax.grad(lambda x: by_species(x)[4].sum())(x)
    for cotangent, expected in [({}, zeros), ({9: ones}, zeros), ({4: ones}, part)]:
        assert_close(lenient(cotangent)[0], expected)
        with pytest.raises(ValueError, match="strict=False"):
            strict(cotangent)


def test_vjp_does_not_compute_a_branch_without_a_cotangent():
    @jax.custom_vjp
    def doubled(x):
        return 2 * x

    doubled.defvjp(lambda x: (2 * x, None), lambda _, grad: (2 * grad,))

    def f(x, count, key):
        return jnp.sqrt(x), doubled(x), count + 1

    output, pullback = sparsa.vjp(f, jnp.zeros(2), jnp.array(3), jax.random.key(0))
    grad, *others = pullback((None, jnp.ones(2), None))
    assert_close(grad, (2, 2))
    assert others == [None, None]
    assert output[2] == 4


def test_large_products_stay_sparse(lowering):
    n = 200_000
    eye = sparsa.eye(n, layout="csr").to_backend("jax")

    @jax.jit
    def gradients(a):
        u, v = (jnp.tile(jnp.array(row), (n, 1)) for row in ([1.0, 2.0], [3.0, 4.0]))
        return (
            jax.grad(lambda a: (a @ jnp.ones((n, 8))).sum())(a),
            jax.grad(lambda u: sparsa.sampled_matmul(u, v.T, a).sum())(u),
            (2 * a) @ (3 * a),
        )

    assert gradients.lower(eye).compile().memory_analysis().temp_size_in_bytes < 50e6
    product, sampled, square = gradients(eye)
    assert_close(product, np.full(n, 8))
    assert_close(sampled, np.tile([3, 4], (n, 1)))
    assert_close(square, np.full(n, 6))


def test_small_cases():
    a, b = matrix(np.diag([2, 3, 4])), matrix(np.diag([5, 6, 7]))
    zero = sparsa.csr_tensor([0, 2], [0, 1], jnp.array([0.0, 1.0]))
    negative = matrix([[-4, 0, -1]])

    def entry(values):
        return sparsa.coo_tensor([[0] * len(values)] * 2, values)

    def squared(v, x):
        return ((entry(v) @ x) ** 2).sum()

    def cases():
        second = jax.hessian(squared, (0, 1))(jnp.array([2.0]), jnp.array([3.0]))
        grads = jax.grad(lambda a, b: (a @ b).sum(), (0, 1))(a, b)
        return [
            (grads[0], (5, 6, 7)),
            (grads[1], (2, 3, 4)),
            (jax.grad(lambda a: (a @ jnp.array([6.0, 2.0])).sum())(zero), (6, 2)),
            (jax.grad(lambda a: a.norm(1))(zero), (0, 1)),
            (jax.grad(lambda a: (0 * a).norm(math.inf) + a.norm())(0 * zero), (0, 0)),
            (jax.grad(lambda v: (entry(v) ** 2).sum())(jnp.array([2.0, 5.0])), (14, 14)),
            (jax.grad(lambda a: a.amax())(negative), (0, 0)),
            (jax.grad(lambda a: a.amax(stored=True))(negative), (0, 1)),
            ((zero * math.log(3)).softmax(1), (0.25, 0.75)),
            (jax.grad(lambda x: (negative @ x).sum())(jnp.ones(3)), (-4, 0, -1)),
            (second[0][0], [[18]]),
            (second[0][1], [[24]]),
        ]

    for found, expected in jax.jit(cases)():
        assert_close(found, np.array(expected))


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, math.inf])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_norm_has_a_zero_gradient_at_a_stored_zero(p, dtype):
    gradient = jax.jit(jax.grad(lambda a: a.norm(p)))
    a = sparsa.csr_tensor([0, 2], [0, 1], jnp.array([0, 2], dtype))
    assert_close(gradient(a), (0, 1))
    assert_close(gradient(0 * a), (0, 0))


def test_solve(run, lowering):
    a, b = matrix([[2, 1], [0, 4]]), jnp.array([4.0, 8.0])
    step = jax.value_and_grad(lambda a, b: sparsa.linalg.solve(a, b).sum(), (0, 1))
    value, (grad, b_grad) = run(step)(a, b)
    assert_close(value, 3)
    assert_close(grad, (-1 / 2, -1, -1 / 4))
    assert_close(b_grad, (1 / 2, 1 / 8))


def test_optax(run):
    a, optimiser = matrix([[1, 0], [0, 2]]), optax.adam(0.1)

    def step(a, state):
        grad = jax.grad(lambda a: (a @ jnp.array([4.0, -9.0])).sum())(a)
        updates, state = optimiser.update(grad, state, a)
        return optax.apply_updates(a, updates), state

    trained, _ = run(step)(a, optimiser.init(a))
    assert trained.pattern is a.pattern
    assert_close(trained, (0.9, 2.1))
