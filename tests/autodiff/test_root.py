"""Newton's method, against roots and derivatives that are known in closed form."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from sparsa.linalg import root

pytestmark = pytest.mark.usefixtures("x64")
both = pytest.mark.parametrize("xp", [torch, jnp], ids=["torch", "jax"])
THETA = np.array([0.5, 2.0, 3.0, 1.5])


def transforms(xp):
    return torch.func if xp is torch else jax


def residual(x, theta):
    """Its root is `exact`."""
    return (x**3 - theta)[np.array([1, 2, 3, 0])] * 3 + x**3 - theta


def exact(theta):
    return theta ** (1 / 3)


def solved(xp):
    return lambda theta: root(residual, xp.ones(4, dtype=xp.float64), theta)


def assert_close(found, expected, rtol=1e-7):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-12)


@both
def test_derivatives_up_to_the_third_order_in_any_mode(xp):
    t, theta = transforms(xp), xp.asarray(THETA)

    def derivatives(f):
        def total(theta):
            return (f(theta) * xp.roll(f(theta), 1)).sum() if xp is torch else (f(theta) ** 2).sum()

        def along(g):
            return lambda at: t.jvp(g, (at,), (theta,))[1]

        return (
            f(theta),
            t.grad(total)(theta),
            along(t.grad(total))(theta),
            t.grad(along(along(total)))(theta),
        )

    run = (lambda g: g()) if xp is torch else (lambda g: jax.jit(g)())
    for found, expected in zip(
        run(lambda: derivatives(solved(xp))), derivatives(exact), strict=True
    ):
        assert_close(found, expected)


def test_autograd_reaches_what_is_captured_and_refuses_the_fourth_order():
    theta = torch.nn.Parameter(torch.tensor([8.0], dtype=torch.float64))
    y = root(lambda x: x**3 - theta, torch.ones(1, dtype=torch.float64))
    for expected in (1 / 12, -1 / 144, 5 / 3456):
        (y,) = torch.autograd.grad(y, theta, create_graph=True)
        assert_close(y.item(), expected)
    with pytest.raises(ValueError, match=r"root: .* up to order 3"):
        torch.autograd.grad(y, theta)


@both
def test_members_of_a_batch_take_their_own_steps(xp):
    thetas = xp.asarray(np.stack([np.ones(4), THETA, 100 * THETA]))
    assert_close(transforms(xp).vmap(solved(xp))(thetas), exact(thetas), 1e-13)


def test_jax_differentiates_eagerly_and_fails_with_the_message_under_jit():
    assert_close(
        jax.grad(lambda theta: solved(jnp)(theta).sum())(jnp.asarray(THETA)),
        exact(THETA) / THETA / 3,
    )
    with pytest.raises(Exception, match="root: Newton's method did not converge"):
        jax.jit(lambda x: root(jnp.exp, x, maxiter=3))(jnp.ones(2)).block_until_ready()


@pytest.mark.parametrize(
    ("f", "start", "expected"),
    [
        (torch.atan, [10.0, -50.0], 0),
        (lambda x: x.log() - 1, [30.0], np.e),
        (lambda x: x.exp() - 2, [-20.0], np.log(2)),
        (lambda x: torch.sin(np.pi + x), [0.0], 0),
        (lambda x: torch.stack([1e20 * (x[0] - 1), x[1] ** 3 - 8]), [0.0, 9.0], [1, 2]),
        (lambda x: x**2 - 4e-40, [1e-20], 2e-20),
        (lambda x: torch.stack([x[0] - 300, x[1] ** 2 - 1e-18]), [290.0, 1e-3], [300, 1e-9]),
        (lambda x: x - 1, [], []),
    ],
)
def test_starts_from_which_full_steps_fail_and_scales_far_from_one(f, start, expected):
    found = root(f, torch.tensor(start, dtype=torch.float64))
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=0 if np.any(expected) else 1e-15)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_grid_with_a_detected_and_a_given_pattern(dtype):
    def bratu(u, heat):
        padded = torch.nn.functional.pad(u, (1, 1, 1, 1))
        around = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]
        return 4 * u - around - heat * u.exp() / 21**2

    start, J = torch.zeros(20, 20, dtype=dtype), sparsa.jacobian(bratu)
    u = root(bratu, start, 6.0)
    assert u.dtype == dtype and bratu(u, 6.0).abs().max() < 8 * torch.finfo(dtype).eps
    assert_close(root(bratu, start, 6.0, pattern=J(start, 1.0).pattern), u, 1e-5)
    with pytest.raises(np.linalg.LinAlgError, match="root: Newton's method did not converge"):
        root(bratu, start, 8.0)


def test_a_large_unknown_does_not_hide_a_small_one_in_single_precision():
    start = torch.tensor([1e5, 10.0])
    found = root(lambda x: torch.stack([x[0] - 101325, x[1].exp() - 2]), start)
    assert_close(found, [101325, np.log(2)], 1e-6)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        root(lambda x: torch.stack([x[0] - 1e5, x[1] ** 2 + 1]), start)


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 1e-5), (torch.float64, 1e-14)])
def test_small_steps_of_small_unknowns_are_no_rounding(dtype, scale):
    start = torch.tensor([10 * scale], dtype=dtype)
    assert_close(root(lambda x: (x / scale).exp() - 2, start) / scale, np.log(2), 1e-6)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        root(lambda x: (x / scale) ** 2 + 1, start)


def test_steps_that_are_small_only_beside_a_large_offset_do_not_end_it():
    start, level = torch.tensor([1e8 + 10], dtype=torch.float64), torch.tensor(2.0).double()
    slope, found = torch.func.grad_and_value(
        lambda level: root(lambda x: (x - 1e8).exp() - level, start).sum()
    )(level)
    assert_close([found - 1e8, slope], [np.log(2), 0.5], 1e-3)


def test_a_root_at_zero_is_found_amid_the_rounding_of_many_equations():
    base = torch.arange(2000, dtype=torch.float64).cos() + 2

    def f(u):
        v = base + u
        return 1e6 * ((3 * v - v.roll(1)) * v - (3 * base**2 - base.roll(1) * base))

    assert root(f, base / 10).abs().max() < 1e-13


def test_unknowns_that_are_zero_among_others_do_not_keep_it_going():
    def f(u, load):
        return (2 * u - u.roll(1) - u.roll(-1)) * 1e3 + u.sinh() - load

    load = 50 * torch.sin(torch.arange(400, dtype=torch.float64) * np.pi / 100)
    assert f(root(f, 0 * load, load, maxiter=12), load).abs().max() < 1e-10


def test_a_function_is_traced_once_however_often_it_is_solved(monkeypatch):
    backend, calls = sparsa._backends.select.backend_named("torch").detector, []
    detect = backend.detect
    monkeypatch.setattr(backend, "detect", lambda *args: calls.append(1) or detect(*args))

    def f(x, theta):
        return x**3 - theta

    for theta in (1.0, 8.0):
        assert_close(root(f, torch.ones(2), torch.tensor(theta)), exact(theta), 1e-6)
    assert len(calls) == 1


def test_what_root_remembers_dies_with_the_function_and_with_the_caches():
    class Model:
        def residual(self, x, model):
            return x**3 - 8

    def patterns():
        gc.collect()
        return len(sparsa._engine.pattern._WRAPPERS)

    sparsa.clear_caches()
    model, before = Model(), patterns()
    for size in range(1, 6):
        root(model.residual, torch.ones(size), model)
    assert patterns() > before
    sparsa.clear_caches()
    assert patterns() == before
    root(model.residual, torch.ones(3), model)
    reference, model = weakref.ref(model), None
    assert patterns() == before and reference() is None


def test_a_remembered_pattern_is_only_a_guess():
    coupling, ones = torch.zeros(3, dtype=torch.float64), torch.ones(3, dtype=torch.float64)

    def f(x, a):
        return 2 * x + coupling * x.roll(1) - a

    root(f, ones, ones)
    coupling += 1
    slopes = torch.func.vmap(torch.func.jacrev(lambda a: root(f, ones, a)))(ones[None])
    assert_close(slopes[0], np.linalg.inv(2 * np.eye(3) + np.roll(np.eye(3), 1, 0)))


@both
def test_a_start_that_is_a_root_needs_an_inverse_only_for_its_derivative(xp):
    def cube_root(a):
        return root(lambda x: x**3 - a, xp.sign(a))

    t, a = transforms(xp), xp.asarray([[0.0, 0.0], [8.0, 27.0]], dtype=xp.float64)
    assert_close(cube_root(a[0]), [0, 0])
    batched = t.vmap(cube_root)
    assert_close((batched if xp is torch else jax.jit(batched))(a), [[0, 0], [2, 3]])
    with pytest.raises(ValueError, match=r"root: .* the Jacobian at the root has no inverse"):
        t.grad(lambda a: cube_root(a).sum())(a[0])


@both
def test_failures_say_how_far_it_got(xp):
    x0 = xp.ones(2, dtype=xp.float64)
    for call, error, message in [
        (
            lambda: root(xp.exp, x0, maxiter=5),
            np.linalg.LinAlgError,
            "after 5 steps the largest residual is 1.83e-2",
        ),
        (lambda: root(lambda x: x**2 + 0.7, x0), np.linalg.LinAlgError, "no part of the step"),
        (
            lambda: root(lambda x: x**2 + 1, 0 * x0),
            np.linalg.LinAlgError,
            "root: the matrix is singular",
        ),
        (lambda: root(lambda x: x + np.inf, x0), ValueError, "root: f.x0. is not finite"),
        (lambda: root(lambda x: x[:1], x0), ValueError, "as many elements"),
        (lambda: root(xp.sin, x0, rtol=2), ValueError, "root: rtol is 2"),
        (lambda: root(np.sin, np.ones(2)), TypeError, "root: x0 is a ndarray"),
    ]:
        with pytest.raises(error, match=message):
            call()
