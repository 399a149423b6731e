"""Levenberg-Marquardt, against minimisers that are known and against SciPy's."""

import os
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import torch

from sparsa.linalg import least_squares
from support import ROOT
from support.problems import scattered, wave

pytestmark = pytest.mark.usefixtures("x64")
both = pytest.mark.parametrize("xp", [torch, jnp], ids=["torch", "jax"])
TIMES = np.linspace(0, 2, 12)
DATA = 2 * np.exp(-TIMES) + 0.05 * wave(12) + (np.arange(12) == 4)
ROUNDS = 600 if os.environ.get("SPARSA_EXHAUSTIVE") else 24


def decay(xp):
    return lambda x, data: x[0] * xp.exp(-x[1] * xp.asarray(TIMES)) - data


def theirs(data, loss):
    tight = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
    options = {"loss": loss, "f_scale": 0.1, "jac": "cs", **tight}
    return scipy.optimize.least_squares(decay(np), np.ones(2), args=(data,), **options).x


def of(*numbers):
    return torch.tensor(numbers, dtype=torch.float64)


@both
@pytest.mark.parametrize("loss", ["linear", "huber", "cauchy"])
def test_the_minimiser_and_its_derivative_in_the_data(xp, loss):
    def fit(data):
        return least_squares(decay(xp), xp.asarray(np.ones(2)), data, loss=loss, f_scale=0.1)

    def both_modes(data):
        t = torch.func if xp is torch else jax
        along = xp.asarray(wave(12))
        return *t.jvp(fit, (data,), (along,)), t.grad(lambda d: fit(d)[1])(data) @ along

    x, forward, reverse = (both_modes if xp is torch else jax.jit(both_modes))(xp.asarray(DATA))
    np.testing.assert_allclose(x, theirs(DATA, loss), 1e-7)
    ahead, behind = (theirs(DATA + step * wave(12), loss) for step in (1e-4, -1e-4))
    np.testing.assert_allclose(forward, (ahead - behind) / 2e-4, 1e-3)
    np.testing.assert_allclose(reverse, forward[1], 1e-10)


def test_higher_derivatives_use_the_exact_hessian():
    def fit(a):
        """The minimiser is `√(a − 1/2)`."""
        return least_squares(lambda x: torch.cat([x**2 - a, x]), of(1.0), rtol=1e-12)[0]

    f, factor = fit, 1.0
    for order in range(4):
        np.testing.assert_allclose(f(of(4.5)[0]), factor * 4 ** (0.5 - order), 1e-9)
        f, factor = torch.func.grad(f), factor * (0.5 - order)
    with pytest.raises(ValueError, match="order 3"):
        f(of(4.5)[0])


HARD = {
    "valley": (lambda x: torch.stack([100 * (x[1] - x[0] ** 2), 1 - x[0]]), [-1.2, 1], [1, 1]),
    "scales": (
        lambda x: torch.stack([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]),
        [1, 1],
        [1e6, 2e-6],
    ),
    "a huge residual": (
        lambda x: torch.cat([x[:1] - 1e9, x[:1] + 1e9, x[1:].exp() - 2]),
        [0, 9],
        [0, np.log(2)],
    ),
    "a singular zero": (lambda x: torch.stack([x[0] ** 2, x[1] - x[0] - 1]), [1, 0], [0, 1]),
    "a zero": (lambda x: x.sin(), [0.5, -0.2], [0, 0]),
    "a large residual": (lambda x: torch.cat([x + 1, -4 * x**2 + x - 1]), [1], [0]),
    "a domain": (lambda x: x.log() + 5, [10], [np.exp(-5)]),
    "a hidden offset": (lambda x: torch.cat([(x + 1e6) - (1e6 + 1), x - 2]), [5], [1.5]),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_problems(name):
    f, start, expected = HARD[name]
    np.testing.assert_allclose(least_squares(f, of(*start)), expected, 1e-7, 1e-7 * (0 in expected))


def test_it_leaves_a_saddle_point():
    np.testing.assert_allclose(least_squares(lambda x: x**2 - 4, of(0, 1)).abs(), [2, 2])
    times = torch.tensor(TIMES)

    def rates(x):
        return (-x[:, None] * times).exp().sum(0)

    found = least_squares(lambda x: rates(x) - rates(of(1, 3)), of(2, 2))
    np.testing.assert_allclose(found.sort()[0], [1, 3], 1e-8)


def test_badly_scaled_linear_problems_agree_with_lapack():
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        n = rng.integers(1, 30)
        matrix = scattered(2 * n, n, 3, seed).toarray() + np.eye(2 * n, n)
        rows, columns = 10.0 ** rng.uniform(-1.5, 1.5, 2 * n), 10.0 ** rng.uniform(-8, 8, n)
        b = rng.normal(size=2 * n) * rows
        expected = np.linalg.lstsq(rows[:, None] * matrix, b)[0]
        a, target = torch.tensor(rows[:, None] * matrix * columns), torch.tensor(b)
        found = least_squares(lambda x, a, b: a @ x - b, torch.zeros(n).double(), a, target)
        np.testing.assert_allclose(
            found * torch.tensor(columns), expected, atol=1e-6 * abs(expected).max()
        )


def test_a_dense_row_and_a_poor_condition_number():
    size = 20_000
    line = torch.linspace(0, 1, size, dtype=torch.float64)

    def f(x):
        return torch.cat(
            [x.diff(2) * (size - 1) ** 2 - 2, x.mean()[None] - line.square().mean(), x[:1]]
        )

    np.testing.assert_allclose(least_squares(f, 0 * line), line**2, atol=1e-7)


@both
def test_trees_and_a_minimiser_that_is_not_isolated(xp):
    def fit(gap):
        def f(x):
            return {"gaps": xp.sin(x["a"] - x["b"]) - gap}, x["b"]

        start = {"a": xp.asarray(np.ones(2)), "b": xp.asarray(0.5, dtype=xp.float64)}
        return least_squares(f, start, has_aux=True)

    gap = xp.asarray(np.array([0.1, 0.2]))
    found, aux = fit(gap)
    np.testing.assert_allclose(found["a"] - aux, np.arcsin([0.1, 0.2]))
    with pytest.raises(ValueError, match="not isolated"):
        (torch.func if xp is torch else jax).grad(lambda gap: fit(gap)[1])(gap)


@both
def test_a_batch_forgives_one_member(xp):
    def fit(data):
        return least_squares(decay(xp), xp.asarray(np.ones(2)), data, on_failure="nan")

    batch = xp.asarray(np.stack([DATA, DATA * np.nan, 2 * DATA]))
    found = np.asarray((torch.vmap(fit) if xp is torch else jax.jit(jax.vmap(fit)))(batch))
    np.testing.assert_allclose(found[::2], theirs(DATA, "linear") * [[1, 1], [2, 1]], 1e-7)
    assert np.isnan(found[1]).all()


def test_single_precision():
    data = torch.tensor(DATA).float().requires_grad_()
    found = least_squares(decay(torch), torch.ones(2), data, loss="huber", f_scale=0.1)
    np.testing.assert_allclose(found.detach(), theirs(DATA, "huber"), 1e-3)
    assert found.dtype == torch.float32 and torch.autograd.grad(found[0], data)[0].isfinite().all()


def test_failures():
    for message, f in {
        "raise maxiter": lambda: least_squares(HARD["valley"][0], of(-1.2, 1), maxiter=2),
        "not finite": lambda: least_squares(torch.log, of(-1)),
        "not be smooth": lambda: least_squares(lambda x: (x - 1).abs() + 1, of(3.3)),
        "loss is": lambda: least_squares(torch.sin, of(1), loss="l1"),
        "f_scale is": lambda: least_squares(torch.sin, of(1), f_scale=0),
    }.items():
        with pytest.raises(ValueError, match=f"least_squares: .*{message}"):
            f()


@pytest.mark.filterwarnings("error:least_squares")
def test_the_pose_example_ignores_false_closures():
    example = runpy.run_path(str(ROOT / "examples/poses.py"))
    graph, error = example["drive"](400), example["error"]
    assert (
        error(example["fitted"](graph), graph) < error(example["dead_reckoning"](graph), graph) / 10
    )
