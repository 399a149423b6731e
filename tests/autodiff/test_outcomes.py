"""Jacobians, roots and `gradcheck` give the outcomes of outcomes.txt, as they do in Rust."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from sparsa.linalg import root
from support.table import EXHAUSTIVE

pytestmark = pytest.mark.usefixtures("x64")
LINES = Path(__file__).with_name("outcomes.txt").read_text().splitlines()
OUTCOMES = dict(line.split(": ", 1) for line in LINES if not line.startswith("#"))
EYE = sparsa.eye(2)


def cases(xp):
    t, detach = (torch.func, torch.detach) if xp is torch else (jax, jax.lax.stop_gradient)

    def array(*numbers):
        return xp.asarray(numbers, dtype=xp.float64)

    zeros, ones, point = array(0, 0), array(1, 1), array(1, 2)

    def swap(u):
        return xp.roll(u, 1)

    def total(f, at, pattern=EYE, **options):
        return sparsa.jacobian(f, pattern=pattern, **options)(at).values().sum()

    def product(u):
        return u + u * swap(u)

    def square_entry(u):
        return total(lambda u: u**2 + swap(u) ** 3, u)

    def second(loss, at):
        return t.grad(lambda u: t.grad(loss)(u).sum())(at)

    def steep_root(a):
        return root(lambda x: 1e-200 * x - a, array(0))

    def stale():
        captured = [zeros]
        J = sparsa.jacobian(lambda u: xp.sqrt(u) + captured[0] * swap(u))
        J(array(0, 1))
        captured[0] = array(1, 0)
        return J(array(0, 1)).nnz

    off_diagonal = sparsa.to_sparse(np.array([[0.0, 1], [1, 0]]))
    mask, empty = xp.eye(2, dtype=xp.float64), sparsa.to_sparse(np.zeros((2, 2)))
    return {
        "values with an omitted zero": lambda: (
            sparsa.jacobian(product, pattern=EYE)(
                zeros.clone().requires_grad_() if xp is torch else zeros
            )
            .detach()
            .values()
        ),
        "gradient in an omitted zero of the point": lambda: t.grad(lambda u: total(product, u))(
            array(0, 0)
        ),
        "tangent in an omitted zero of the point": lambda: t.jvp(
            lambda u: total(product, u), (zeros,), (ones,)
        ),
        "gradient in an omitted captured zero": lambda: t.grad(
            lambda a: total(lambda u: u + a * swap(u), point)
        )(zeros),
        "gradient in an omitted zero, by reverse passes": lambda: t.grad(
            lambda a: total(lambda u: u + a * swap(u), point, mode="reverse")
        )(zeros),
        "gradient in an omitted zero of a sparse matrix": lambda: t.grad(
            lambda a: total(lambda u: u + off_diagonal.with_values(a) @ u, point)
        )(zeros),
        "gradient in an omitted zero beside large entries": lambda: t.grad(
            lambda a: total(lambda u: 1e15 * u + a * swap(u), point)
        )(zeros),
        "gradient of an empty pattern": lambda: t.grad(
            lambda a: total(lambda u: a * u, point, empty) + a.sum()
        )(zeros),
        "gradient of a Hessian in an omitted zero": lambda: t.grad(
            lambda a: sparsa.hessian(lambda u: (u * (u + a * swap(u))).sum(), pattern=EYE)(
                point
            ).sum()
        )(zeros),
        "gradient with an entry of second order": lambda: t.grad(square_entry)(zeros),
        "second derivative with an entry of second order": lambda: second(square_entry, zeros),
        "second derivative with a pattern that holds": lambda: second(
            lambda u: total(lambda u: u**3, u), zeros
        ),
        "gradient with a mask inside the function": lambda: t.grad(
            lambda w: total(lambda u: (w * mask) @ u**2, point)
        )(0 * mask),
        "gradient beside a kink": lambda: t.grad(
            lambda u: total(lambda u: xp.where(u > 1, u**2, xp.where(u > 0.999, swap(u), u)), u)
        )(array(0.998, 2)),
        "gradient of a function that reads values": lambda: t.grad(
            lambda a: total(lambda u: a * u**2 if u[0] > 0 else swap(u), point)
        )(zeros),
        "gradient of a root with an omitted zero": lambda: t.grad(
            lambda a: root(lambda x: 2 * x + a * swap(x) - point, ones, pattern=EYE).sum()
        )(zeros),
        "gradient of a root whose solve overflows": lambda: t.grad(
            lambda a: 1e200 * steep_root(a).sum()
        )(array(0)),
        "tangent of a root whose solve overflows": lambda: t.jvp(
            steep_root, (array(0),), (array(1e200),)
        ),
        "gradient of a root for a cotangent that is NaN": lambda: t.grad(
            lambda a: np.nan * steep_root(a).sum()
        )(array(0)),
        "root of a matrix with its pattern": lambda: root(
            lambda x: x**3 - 8, ones[None], pattern=EYE.reshape(1, 2, 1, 2)
        ),
        "stale pattern behind an infinite value": stale,
        "gradcheck of a right derivative": lambda: sparsa.gradcheck(lambda x: x**3, point),
        "gradcheck of a wrong slope": lambda: sparsa.gradcheck(lambda x: x + detach(x), point),
        "gradcheck of a tiny function": lambda: sparsa.gradcheck(lambda x: 1e-7 * detach(x), point),
        "gradcheck under a large offset": lambda: sparsa.gradcheck(
            lambda x: detach(x) + 1e9, point
        ),
        "gradcheck of an infinite output": lambda: sparsa.gradcheck(
            lambda x: xp.where(x < 1.5, x, np.inf), point
        ),
        "gradcheck of order nine": lambda: sparsa.gradcheck(xp.sin, point, 9),
    }


# Eager JAX compiles every operation, so by default it runs only the cases with code of their own.
IN_JAX = ("captured zero", "second order", "mask", "reads values", "wrong slope")


@pytest.mark.parametrize(
    ("xp", "name"),
    [pytest.param(torch, name, id=f"torch-{name}") for name in OUTCOMES]
    + [
        pytest.param(jnp, name, id=f"jax-{name}")
        for name in OUTCOMES
        if EXHAUSTIVE or any(part in name for part in IN_JAX)
    ],
)
def test_the_outcome_is_that_of_rust(xp, name):
    case, outcome = cases(xp)[name], OUTCOMES[name]
    if outcome.startswith("error "):
        with pytest.raises((ValueError, AssertionError), match=re.escape(outcome[6:])):
            case()
    else:
        np.testing.assert_allclose(np.ravel(case()), np.array(outcome.split(), float), 1e-12)
