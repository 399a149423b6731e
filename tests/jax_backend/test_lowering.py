"""The programs that XLA gets, and errors raised inside them."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable

import sparsa
from sparsa import _core
from sparsa._backends import portable
from sparsa._backends.jax import execution, primitive
from support.jax_samples import DENSE, X, assert_close, loss, matrix


def test_both_gradients_of_a_product_take_one_kernel_and_no_callback():
    step = jax.jit(jax.grad(loss, (0, 1)))
    text = step.lower(matrix(), X).as_text()
    assert text.count("custom_call") == text.count("@sparsa_kernel") == 2
    grad, x_grad = step(matrix(), X)
    assert_close(grad, (DENSE @ X @ X.T) * (DENSE != 0))
    assert_close(x_grad, DENSE.T @ DENSE @ X)


def test_only_equal_calls_are_merged():
    def f(a, x):
        extremes = [sparsa.matmul(a, x, name) for name in ("amax", "amin")]
        sums = [a.sum(0), a.sum(1), a.amax(1), a.amin(1), a.amin(1, stored=True)]
        shares = [a.softmax(0).values(), a.softmax(1).values(), a.log_softmax(1).values()]
        return [a @ x, a @ x, (x.T @ a).T, a.T @ x, *extremes, *sums, *shares]

    for pair in zip(jax.jit(f)(matrix(), X), f(sparsa.to_sparse(DENSE), X), strict=True):
        assert_close(*pair)
    twice = jax.jit(lambda a: a.sum(0) * a.sum(0)).lower(matrix()).compile()
    assert twice.as_text().count("sparsa_kernel") == 1


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_other_platforms_get_no_kernel(platform):
    step = jax.jit(jax.grad(lambda a, x: loss((a @ a).softmax(1), x), (0, 1)))
    text = step.trace(matrix(), X).lower(lowering_platforms=(platform,)).as_text()
    assert "scatter" in text
    assert "custom_call" not in text


def test_a_program_for_a_device_holds_each_index_array_once_and_loops_over_chunks(monkeypatch, x64):
    monkeypatch.setattr(execution, "PORTABLE_ON_CPU", True)
    monkeypatch.setattr(portable.batches, "CHUNK", 70)
    a = sparsa.random((60, 60), 0.3, seed=0).to_sparse(layout="csr")
    x = np.random.default_rng(0).random((60, 2))
    step = jax.jit(jax.value_and_grad(lambda a, x: (a @ jnp.sin(a @ x)).sum(), (0, 1)))
    found = step(a.to_backend("jax"), x)
    text = step.lower(a.to_backend("jax"), x).as_text()
    constants = [line for line in text.splitlines() if 'dense<"0x' in line]
    assert len(constants) == 2
    assert "indices_are_sorted = true" in text
    monkeypatch.setattr(portable.batches, "CHUNK", 7)
    finer = jax.jit(lambda *both: step.__wrapped__(*both)).lower(a.to_backend("jax"), x).as_text()
    assert finer != text
    assert finer.count("stablehlo.gather") <= text.count("stablehlo.gather")
    expected = step(jnp.asarray(a.to_dense()), x)
    assert_close(found[1][0], expected[1][0] * (a.to_dense() != 0))
    assert_close(found[1][1], expected[1][1])


def test_a_long_sparse_product_is_not_written_into_the_program(monkeypatch):
    monkeypatch.setattr(execution, "PORTABLE_ON_CPU", True)
    monkeypatch.setattr(portable.batches, "CHUNK", 2)
    step = jax.jit(jax.grad(lambda a: (a @ a).values().sum()))
    assert "gather" not in step.lower(matrix()).as_text()
    assert_close(step(matrix()), (DENSE.sum(1) + DENSE.sum(0)[:, None]) * (DENSE != 0))


def product_with(a):
    return _core.plan(
        "matmul", [(a.pattern._native, (), ()), (None, (), X.shape)], {"reduce": "sum"}, 0
    )


def test_a_failure_in_a_kernel_is_an_exception():
    product = product_with(matrix())

    def misfit(values):
        return primitive.bind(product, [values, X])[0][0]

    with pytest.raises(ValueError, match="the plan needs"):
        misfit(jnp.ones(3))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="the plan needs"):
        jax.jit(misfit)(jnp.ones(3)).block_until_ready()


def test_a_singular_matrix_is_an_exception(lowering):
    def f(a):
        return sparsa.linalg.solve(a, jnp.ones(4))

    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        f(matrix())
    compiled = jax.jit(f)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=r"solve: .* singular"):
        compiled(matrix()).block_until_ready()


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_a_solve_through_the_host_keeps_its_precision(dtype, monkeypatch):
    monkeypatch.setattr(execution, "PORTABLE_ON_CPU", True)
    with jax.enable_x64(True):
        a = matrix(dense=np.diag([3, 7]).astype(dtype))
        compiled = jax.jit(lambda a: sparsa.linalg.solve(a, np.ones(2))).lower(a).compile()
    # It runs without 64-bit types, as it does on XLA's own threads.
    np.testing.assert_allclose(np.asarray(compiled(a)), [1 / 3, 1 / 7], rtol=1e-14)


def test_a_compiled_solve_follows_the_values():
    a = matrix(dense=DENSE + 9 * np.eye(4, dtype=np.float32))
    scanned = jax.jit(lambda scales: jax.lax.map(lambda s: sparsa.linalg.solve(s * a, X), scales))
    expected = np.linalg.solve(a.to_dense(), X)
    assert_close(scanned(jnp.array([1.0, 2.0, 1.0])), [expected, expected / 2, expected])


def test_the_solves_in_a_scan_reuse_the_factors():
    a = sparsa.diags([-1.0, 4, -1], [-1, 0, 1], (5, 5)).to_backend("jax")

    def steps(a):
        factors = sparsa.linalg.factorize(a)
        return jax.lax.scan(lambda u, _: (factors.solve(u), None), jnp.ones(5), length=3)[0].sum()

    def calls(jaxpr):
        for equation in jaxpr.eqns:
            yield from [equation.params["bound"]] if "bound" in equation.params else []
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from calls(inner)

    found = [x for x in calls(jax.make_jaxpr(jax.grad(steps))(a).jaxpr) if x.call.has_residuals]
    assert len(found) > 2
    assert [x.call.name for x in found if not x.takes_residuals] == ["factorize"]


def test_an_executable_is_never_loaded_without_its_plans():
    compiled = jax.jit(loss).lower(matrix(), X).compile()
    with pytest.raises(TypeError, match="Handle"):
        serialize_executable.serialize(compiled)
    text, expired = _core.xla_attributes(product_with(matrix()), False)[:2]
    call = jax.ffi.ffi_call("sparsa_kernel", jax.typeof(X))
    with pytest.raises(jax.errors.JaxRuntimeError, match="expired"):
        call(jnp.ones(6), X, call=text, patterns=expired)
