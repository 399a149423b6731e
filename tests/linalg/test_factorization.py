"""`Factorization`: its own copy of the values, its gradients, and its use as a pytree."""

import copy
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import func

import sparsa
from sparsa.linalg import factorize, selected_inverse, solve
from support.operands import assert_close
from support.problems import poisson, wave


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_factorization_keeps_the_values_that_it_was_made_from(backend):
    a, b = sparsa.diags([np.array([2.0, 4.0])], [0]).to_backend(backend), np.ones(2)
    factors, iterated, values = factorize(a), factorize(a, "cg"), a.values()
    values *= 10
    for each in (factors, iterated, copy.deepcopy(factors)):
        assert_close(each.solve(b), [0.5, 0.25])
    assert_close([factors.logdet(), solve(a, b)], [np.log(8), [0.05, 0.025]])


def matrix(rows):
    return sparsa.to_sparse(torch.tensor(rows, dtype=torch.float64)).requires_grad_()


def test_a_factorization_gives_gradients_at_its_own_values_any_number_of_times():
    a = matrix([[2, 0], [0, 4]])
    factors = factorize(a)
    with torch.no_grad():
        a.values().mul_(10)
    for _ in range(2):
        factors.solve(torch.ones(2)).sum().backward()
    assert_close(a.grad.values(), [-2 / 4, -2 / 16])


def test_factors_are_freed_with_the_rest_of_the_graph():
    x = solve(matrix([[2, 1], [1, 3]]), torch.ones(2, 1, dtype=torch.float64))
    factors = weakref.ref(x.grad_fn.saved_tensors[0].untyped_storage())
    x.sum().backward(retain_graph=True)
    assert factors() is not None
    x.sum().backward()
    assert factors() is None
    with pytest.raises(RuntimeError, match="second time"):
        x.sum().backward()


def ours(matrix, backend="numpy"):
    return sparsa.to_sparse(matrix).to_backend(backend)


@pytest.mark.usefixtures("x64")
def test_a_factorization_is_a_pytree_of_jax():
    import jax
    import jax.numpy as jnp

    a, b = ours(poisson(4, 5), "jax"), jnp.asarray(wave(20))

    @jax.jit
    def march(factors, b):
        def step(carry, _):
            return (carry[0], carry[0].solve(carry[1])), carry[0].logdet()

        (factors, x), logs = jax.lax.scan(step, (factors, b), length=3)
        return x.sum() + logs.sum(), factors

    def dense(values):
        matrix = a.with_values(values).to_dense()
        x = jnp.linalg.matrix_power(jnp.linalg.inv(matrix), 3) @ b
        return x.sum() + 3 * jnp.linalg.slogdet(matrix)[1]

    found = jax.value_and_grad(lambda v: march(factorize(a.with_values(v)), b)[0])(a.values())
    assert_close(found, jax.value_and_grad(dense)(a.values()))
    allowed = [jax.export.DisabledSafetyCheck.custom_call("sparsa_kernel")]
    exported = jax.export.export(march, disabled_checks=allowed)(factorize(a), b)
    exported = jax.export.deserialize(exported.serialize())
    value, returned = exported.call(factorize(a), b)
    assert_close([value, returned.solve(b)], [found[0], solve(a, b)])
    assert_close(jax.grad(lambda f: f.logdet())(returned)._matrix, selected_inverse(a))


def test_a_factorization_is_compiled_mapped_and_pickled_with_its_settings():
    a, b = ours(poisson(4, 5), "torch"), torch.tensor(wave(20))

    def f(factors, b):
        return factors.sample(b) + solve(a * 1.1, b, "cg", preconditioner=factors, x0=b)

    torch.compiler.reset()
    compiled = torch.compile(f, fullgraph=True, backend="aot_eager")
    assert_close(compiled(factorize(a), b), f(factorize(a), b))
    batch = factorize(a.with_values(torch.stack([a.values(), 2 * a.values()]), batch_dims=1))
    assert_close(func.vmap(lambda own: own.logdet())(batch), batch.logdet())
    hasty = pickle.loads(pickle.dumps(factorize(a, "cg", maxiter=1, on_failure="nan")))
    assert hasty.solve(b).isnan().all()
