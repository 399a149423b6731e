"""`root` with a guess at the Jacobian, and with `on_failure`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from sparsa.linalg import factorize, root

pytestmark = pytest.mark.usefixtures("x64")
both = pytest.mark.parametrize("xp", [torch, jnp], ids=["torch", "jax"])
THETA = np.array([1.1, 0.9, 1.2, 1.0])
MIX = np.eye(4) + 0.3 * np.roll(np.eye(4), 1, 0)


def residual(xp):
    """Its root is the cube root of `theta`."""
    return lambda x, theta: xp.asarray(MIX) @ (x**3 - theta)


def sparse(xp, matrix):
    return sparsa.to_sparse(matrix).to_backend("torch" if xp is torch else "jax")


GUESSES = {
    "near": lambda xp: factorize(sparse(xp, 3 * MIX)),
    "wrong sign": lambda xp: factorize(sparse(xp, -3 * MIX)),
    "one row too large": lambda xp: factorize(sparse(xp, np.diag([3, 3, 1e14, 3]))),
    "singular": lambda xp: factorize(sparse(xp, np.ones((4, 4))), on_failure="nan"),
    "function": lambda xp: lambda x, theta: sparse(xp, 3 * MIX) * x**2,
    "function far too large": lambda xp: lambda x, theta: sparse(xp, 3e12 * MIX) * x**2,
}


@pytest.mark.parametrize("name", GUESSES)
def test_the_root_and_three_derivatives_are_exact_under_autograd(name):
    theta = torch.tensor(THETA, requires_grad=True)
    x = root(residual(torch), torch.ones(4).double(), theta, jac=GUESSES[name](torch))
    plain = torch.autograd.grad(x.sum(), theta, retain_graph=True)[0]
    np.testing.assert_allclose(plain, THETA ** (-2 / 3) / 3, 1e-7)
    for order, factor in enumerate([1, 1 / 3, -2 / 9, 10 / 27]):
        np.testing.assert_allclose(x.detach(), factor * THETA ** (1 / 3 - order), 1e-7)
        x = torch.autograd.grad(x.sum(), theta, create_graph=order < 2)[0] if order < 3 else x


@both
@pytest.mark.parametrize("name", ["near", "function far too large"])
def test_under_transforms(xp, name):
    t, guess = torch.func if xp is torch else jax, GUESSES[name](xp)

    def found(theta):
        return root(residual(xp), xp.asarray(np.ones(4)), theta, jac=guess)

    def all_of(theta):
        return *t.jvp(found, (theta,), (theta,)), t.grad(lambda own: found(own).sum())(theta)

    batch = np.stack([THETA, 30 * THETA])
    mapped = t.vmap(all_of) if xp is torch else jax.jit(t.vmap(all_of))
    x, forward, reverse = mapped(xp.asarray(batch))
    for own in x, 3 * forward, 3 * reverse * xp.asarray(batch):
        np.testing.assert_allclose(own, batch ** (1 / 3), 1e-7)


def test_an_integrator_needs_no_jacobian_in_either_pass(monkeypatch):
    def integrated(rate, **options):
        u = torch.linspace(0, 1, 30, dtype=torch.float64)
        for step in np.linspace(0.09, 0.11, 8):
            # The closure sees `u` and `step` change before the backward pass.
            u = root(lambda v: v - u - step * (v.roll(1) - v - rate * v**3), u, **options)  # noqa: B023
        return u.square().sum()

    rate = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    expected = torch.autograd.grad(integrated(rate), rate)
    guess = factorize(sparse(torch, 1.1 * np.eye(30) - 0.1 * np.roll(np.eye(30), 1, 0)))
    monkeypatch.delattr(sparsa._autodiff.jacobian.SparseDerivative, "__call__")
    torch.testing.assert_close(torch.autograd.grad(integrated(rate, jac=guess), rate), expected)


@both
@pytest.mark.parametrize("has_guess", [False, True])
def test_one_infeasible_member_does_not_abort_a_batch(xp, has_guess):
    t = torch.func if xp is torch else jax
    guess = factorize(sparse(xp, 4 * np.eye(1))) if has_guess else None

    def square_root(a):
        return root(lambda x: x * x - a, xp.asarray(np.full(1, 1.7)), on_failure="nan", jac=guess)[
            0
        ]

    mapped = t.vmap(lambda a: (square_root(a), t.grad(square_root)(a)))
    mapped = mapped if xp is torch else jax.jit(mapped)
    found, slopes = mapped(xp.asarray(np.array([4, -1, np.nan, 9])))
    np.testing.assert_allclose(found, [2, np.nan, np.nan, 3])
    np.testing.assert_allclose(slopes, [1 / 4, np.nan, np.nan, 1 / 6])


def test_bad_arguments():
    start, theta = torch.ones(4).double(), torch.tensor(THETA)
    for error, message, options in [
        (TypeError, "jac is a str", {"jac": "exact"}),
        (TypeError, "jac gives a Tensor", {"jac": lambda x, theta: torch.eye(4)}),
        (ValueError, "4 unknowns", {"jac": factorize(sparse(torch, np.eye(3)))}),
        (ValueError, "on_failure is", {"on_failure": "warn"}),
    ]:
        with pytest.raises(error, match=f"root: .*{message}"):
            root(residual(torch), start, theta, **options)
