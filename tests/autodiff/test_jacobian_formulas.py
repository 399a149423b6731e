"""Jacobians through the functions of PyTorch whose own derivative rules are wrong."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import sparsa
from support.exhaustive import EXHAUSTIVE

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*no rule", "ignore:There is a performance drop"),
    pytest.mark.filterwarnings("ignore:.*is in beta"),
]
U = torch.from_numpy(np.random.default_rng(0).normal(size=8))
ZEROS = U * torch.tensor([1, 0, 1, 0, 0, 1, 1, 0])
INDEX = torch.tensor([0, 0, 1, 1])
IDENTITY = torch.eye(4, dtype=U.dtype)


def in_place(u):
    y = u[:4].clone()
    y.scatter_reduce_(0, INDEX, u[4:], "prod", include_self=False)
    return y


def low_rank(u):
    """At `ZEROS` its rank is 2."""
    return (u[:4].diag() + u[4:, None] * u[[1, 3, 4, 7]]).det()


# Each with a point at which some rule is wrong.
FUNCTIONS = {
    "layer_norm": (lambda u: F.layer_norm(u[:6].view(2, 3), (3,), u[5:], u[:3]), U),
    "batch_norm": (lambda u: F.batch_norm(u[:6].view(3, 2), None, None, u[6:], None, True), U),
    "instance_norm": (lambda u: F.instance_norm(u.view(1, 2, 4), weight=u[:2]), U),
    "weight_norm": (lambda u: torch._weight_norm(u[:6].view(2, 3), u[6:, None]), U),
    "logcumsumexp": (lambda u: u.logcumsumexp(0) * ZEROS, U),
    "cumprod": (lambda u: u.view(2, 4).cumprod(1), ZEROS),
    "vander": (lambda u: torch.linalg.vander(u[:4]), ZEROS),
    "scatter_reduce": (lambda u: u[:4].scatter_reduce(0, INDEX, u[1:5], "prod"), ZEROS),
    "scatter_reduce_": (in_place, ZEROS),
    "amax": (
        lambda u: (0 * u[:2]).scatter_reduce(0, INDEX[1:3], u[3:5], "amax", include_self=False),
        ZEROS,
    ),
    "index_reduce": (lambda u: u[:4].index_reduce(0, INDEX, u[4:], "prod"), ZEROS),
    "cholesky_inverse": (lambda u: (u[:4].view(2, 2) + 2 * IDENTITY[:2, :2]).cholesky_inverse(), U),
    "det": (lambda u: u.view(2, 2, 2).det(), ZEROS),
    "det of rank 2": (low_rank, ZEROS),
    "cdist": (lambda u: torch.cdist(u[:4].view(2, 2), u[4:].view(2, 2)), U),
    "pdist": (lambda u: F.pdist(u.view(4, 2)), U),
    "sinc": (torch.sinc, ZEROS),
    "i1": (torch.special.i1, ZEROS),
    "max_unpool": (
        lambda u: F.max_unpool1d(*F.max_pool1d(u[None].sin(), 3, 1, 0, 1, False, True), 3, 1),
        U,
    ),
    "as_strided_scatter": (lambda u: u.as_strided_scatter(u[:2] ** 2, (2,), (3,), 1), U),
}


def differences(f, u, step=1e-5):
    moves = step * torch.eye(len(u), dtype=u.dtype)
    return torch.stack([(f(u + move) - f(u - move)) / (2 * step) for move in moves], -1)


def assert_close(found, expected):
    np.testing.assert_allclose(found.detach(), expected.detach(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_three_orders_agree_with_finite_differences(name):
    f, point = FUNCTIONS[name]

    def energy(u):
        return f(u).exp().sum()

    def gradient(u):
        return first(u).to_dense()

    J, H, direction = sparsa.jacobian(f), sparsa.hessian(energy), U.cos()
    first = sparsa.jacobian(energy, pattern=sparsa.to_sparse(np.ones(8)), mode="reverse")
    J(0 * point + 1)
    with torch.no_grad():
        assert_close(J(point).to_dense(), differences(f, point))
    along_direction = differences(lambda t: gradient(point + t * direction), 0 * U[:1])
    assert_close(H(point) @ direction, along_direction[:, 0])
    forward = sparsa.jacobian(f, pattern=J.pattern, mode="forward")
    for D in (forward, H):

        def along(u, D=D):
            return (D(u).to_dense() @ direction).sin().sum()

        u = point.clone().requires_grad_()
        slope = torch.autograd.grad(along(u), u)[0] @ direction
        assert_close(slope, (along(u + 1e-5 * direction) - along(u - 1e-5 * direction)) / 2e-5)


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_at_a_kink_every_mode_takes_the_side_of_reverse_mode(mode):
    u = torch.tensor([0.0, 0, 1, 2])
    for f in (lambda u: F.lp_pool1d(u[None], 2, 2, 1), lambda u: F.prelu(u, u[3:])):
        expected = torch.autograd.functional.jacobian(f, u)
        assert_close(sparsa.jacobian(f, mode=mode)(u).to_dense(), expected)


def test_forward_mode_that_is_not_finite_gives_way_to_reverse_mode():
    J = sparsa.jacobian(lambda u: u.relu().sqrt() * u.roll(1))
    J(U.abs())
    assert_close(J(U).to_dense(), differences(lambda u: u.relu().sqrt() * u.roll(1), U))


def test_modules_take_the_formulas_when_compiled_exported_and_checkpointed():
    torch.manual_seed(0)
    linear = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 4))
    block = torch.nn.Sequential(linear, torch.nn.LayerNorm(4), torch.nn.Tanh()).double()

    class Model(torch.nn.Module):
        def __init__(self, f):
            super().__init__()
            self.block, self.J = block, sparsa.jacobian(f)

        def forward(self, u):
            return (self.J(u) @ U).square().sum()

    model = Model(lambda u: block(u.view(2, 4)))
    with torch.no_grad():
        expected = differences(model, U)
    runs = [model, Model(lambda u: checkpoint(block, u.view(2, 4), use_reentrant=False))]
    if EXHAUSTIVE:
        torch.compiler.reset()
        runs.append(torch.compile(model, backend="aot_eager", fullgraph=True))
        runs.append(torch.export.export(model, (U,)).module())
    for run in runs:
        u = U.clone().requires_grad_()
        assert_close(torch.autograd.grad(run(u), u)[0], expected)
