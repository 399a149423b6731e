"""A pattern must hold around the point when a Jacobian is differentiated, in every mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from sparsa.linalg import root
from support.exhaustive import sampled

from .test_jacobian_check import Calling, compiled, modes

pytestmark = pytest.mark.usefixtures("x64")
NEAR = "outside the (given|detected) pattern near the point"
EYE, FULL = sparsa.eye(2), sparsa.to_sparse(np.ones((2, 2)))


def backward(loss, a):
    a = a.clone().requires_grad_()
    return torch.autograd.grad(loss(a), a)[0]


def exported(loss, a):
    return torch.export.export(Calling(loss), (a,)).module()


GRADIENTS = {
    "torch": backward,
    "torch vmap": lambda loss, a: torch.func.vmap(torch.func.grad(loss))(a[None])[0],
    "torch compile": lambda loss, a: backward(compiled(loss), a),
    "torch compile grad": lambda loss, a: compiled(torch.func.grad(loss))(a),
    "torch compile jacfwd": lambda loss, a: compiled(torch.func.jacfwd(loss))(a),
    "torch export": lambda loss, a: backward(exported(loss, a.clone().requires_grad_()), a),
    "jax jit": lambda loss, a: np.asarray(jax.jit(jax.grad(loss))(a)),
    "jax grad of jit": lambda loss, a: np.asarray(jax.grad(jax.jit(loss))(a)),
    "jax jit vmap": lambda loss, a: np.asarray(jax.jit(jax.vmap(jax.grad(loss)))(a[None])[0]),
}


@pytest.mark.parametrize("kind", ["jacobian", "hessian"])
@modes(["torch", "jax jit"], GRADIENTS)
def test_an_omitted_zero_is_an_error_and_a_stored_one_has_its_gradient(mode, kind):
    xp = torch if mode.startswith("torch") else jnp
    u, zeros = xp.asarray([1.0, 2.0], dtype=xp.float64), xp.zeros(2, dtype=xp.float64)

    def loss(pattern):
        if kind == "jacobian":
            J = sparsa.jacobian(lambda u, a: u + a * xp.roll(u, 1), pattern=pattern)
        else:
            J = sparsa.hessian(lambda u, a: (u * (u + a * xp.roll(u, 1))).sum(), pattern=pattern)
        return lambda a: (J(u, a) @ u).sum()

    expected = [2, 1] if kind == "jacobian" else [3, 3]
    np.testing.assert_allclose(GRADIENTS[mode](loss(FULL), zeros), expected)
    with pytest.raises(Exception, match=NEAR):
        GRADIENTS[mode](loss(EYE), zeros)


@modes(["torch"], GRADIENTS)
def test_an_omitted_zero_is_an_error_however_small_its_derivative(mode):
    xp = torch if mode.startswith("torch") else jnp
    u = xp.asarray([1.0, 2.0], dtype=xp.float32)
    J = sparsa.jacobian(lambda u, a: (1 + a) * u + 1e-20 * a * xp.roll(u, 1), pattern=EYE)
    with pytest.raises(Exception, match=NEAR):
        GRADIENTS[mode](lambda a: (J(u, a) @ u).sum(), 0 * u)


def test_under_jit_only_the_inputs_that_are_differentiated_move():
    J = sparsa.jacobian(lambda u, W: W @ u**2, pattern=EYE)
    loss = jax.jit(lambda u, W: J(u, W).sum())
    np.testing.assert_allclose(jax.grad(loss)(jnp.ones(2), jnp.eye(2)), [2, 2])
    with pytest.raises(Exception, match=NEAR):
        np.asarray(jax.grad(loss, 1)(jnp.ones(2), jnp.eye(2)))


def test_a_jacobian_that_is_not_differentiated_takes_no_more_passes():
    weight, calls = torch.nn.Parameter(torch.zeros(2)), []
    J = sparsa.jacobian(lambda u: calls.append(1) or u + weight * u.roll(1), pattern=EYE)
    J(torch.ones(2))
    calls.clear()
    with torch.no_grad():
        J(torch.ones(2))
    assert len(calls) == 4
    traced = jax.jit(sparsa.jacobian(jnp.sin, pattern=EYE)).lower(jnp.ones(2)).as_text()
    assert "probe" in traced and "displacement" not in traced


def stale(power, shift):
    """A loss whose remembered Jacobian is diagonal, unless `shift` has added entries of zero."""
    index, u = torch.tensor([0, 1]), torch.tensor([1.0, 2.0])
    J = sparsa.jacobian(lambda u, a: u + a**power * u[index])
    J(u, torch.zeros(2))
    index.copy_(index.roll(shift))
    return lambda a: (J(u, a) @ u).sum()


@modes([], ["torch export", "torch compile"])
def test_a_graph_notices_a_stale_pattern_whose_new_entries_are_zero(mode):
    with pytest.raises(ValueError, match=NEAR):
        GRADIENTS[mode](stale(1, 1), torch.zeros(2))


@modes(["torch export"], ["torch compile"])
def test_a_stale_pattern_gives_no_wrong_second_derivative(mode):
    a = torch.zeros(2, requires_grad=True)

    def second(loss):
        (first,) = torch.autograd.grad(loss(a), a, create_graph=True)
        return torch.autograd.grad(first.sum(), a)[0].tolist()

    def graph(loss):
        return exported(loss, a) if mode == "torch export" else compiled(loss, "eager")

    assert second(stale(2, 1)) == [4, 2] and second(graph(stale(2, 0))) == [2, 4]
    with pytest.raises(ValueError, match=NEAR):
        second(graph(stale(2, 1)))


def test_an_export_of_constants_checks_its_detected_pattern_when_it_is_differentiated():
    a = torch.zeros(2)
    assert backward(exported(stale(1, 0), a), a).tolist() == [1, 2]
    with pytest.raises(ValueError, match=NEAR):
        backward(exported(stale(1, 1), a), a)


@sampled("strict", [False, True], default=[False])
def test_an_export_has_no_derivative_in_an_input_that_its_check_did_not_move(strict):
    J = sparsa.jacobian(lambda u, a: u**2 + a * u.roll(1), pattern=EYE, mode="forward")
    u, a = torch.ones(2, requires_grad=True), torch.zeros(2)
    J(u, a)

    class Loss(torch.nn.Module):
        def forward(self, u, a):
            return J(u, a).sum()

    loss = torch.export.export(Loss(), (u, a), strict=strict).module()
    assert backward(lambda u: loss(u, a), u).tolist() == [2, 2]
    with pytest.raises(ValueError, match="example inputs that require gradients"):
        backward(lambda a: loss(u, a), a)


@sampled("strict", [False, True], default=[False])
def test_an_export_of_constants_refuses_to_be_differentiated_on_a_given_pattern(strict):
    J, u = sparsa.jacobian(torch.sin, pattern=EYE, mode="forward"), torch.zeros(2)
    J(u)
    loss = torch.export.export(Calling(lambda u: J(u).sum()), (u,), strict=strict).module()
    assert loss(torch.zeros(2)) == 2
    with pytest.raises(ValueError, match="example inputs that require gradients"):
        backward(loss, torch.zeros(2))


class Scaled(torch.autograd.Function):
    """`a * u**2`, with a backward rule alone."""

    @staticmethod
    def forward(ctx, u, a):
        ctx.save_for_backward(u, a)
        return a * u**2

    @staticmethod
    def backward(ctx, g):
        u, a = ctx.saved_tensors
        return 2 * a * u * g, u**2 * g


@pytest.mark.parametrize("xp", [torch, jnp], ids=["torch", "jax"])
def test_a_function_with_a_reverse_rule_alone_is_checked_too(xp):
    scaled, gradient = Scaled.apply, backward
    if xp is jnp:
        scaled, gradient = jax.custom_vjp(lambda u, a: a * u**2), GRADIENTS["jax jit"]
        scaled.defvjp(
            lambda u, a: (a * u**2, (u, a)), lambda s, g: (2 * s[1] * s[0] * g, s[0] ** 2 * g)
        )
    u, zeros = xp.asarray([1.0, 2.0], dtype=xp.float64), xp.zeros(2, dtype=xp.float64)

    def loss(shift):
        J = sparsa.jacobian(
            lambda u, a: u + scaled(xp.roll(u, shift), a), pattern=EYE, mode="reverse"
        )
        return lambda a: J(u, a).sum()

    np.testing.assert_allclose(gradient(loss(0), zeros), [2, 4])
    with pytest.raises(Exception, match=NEAR):
        gradient(loss(1), zeros)


def test_a_network_in_single_precision_trains_on_its_given_pattern():
    torch.manual_seed(0)
    layers = [torch.nn.Conv1d(1, 4, 3, padding=1), torch.nn.Tanh(), torch.nn.Conv1d(4, 1, 1)]
    net, u = torch.nn.Sequential(*layers), torch.randn(200)
    detected = sparsa.jacobian(lambda u: 1e4 * u + net(u[None])[0])
    given = sparsa.jacobian(lambda u: 1e4 * u + net(u[None])[0], pattern=detected(u).pattern)
    found, expected = [
        torch.autograd.grad((J(u) @ u).sum(), net[0].weight)[0] for J in (given, detected)
    ]
    torch.testing.assert_close(found, expected)
    torch.nn.init.zeros_(net[0].weight)
    diagonal = sparsa.jacobian(lambda u: 1e4 * u + net(u[None])[0], pattern=sparsa.eye(200))(u)
    with pytest.raises(ValueError, match=NEAR):
        diagonal.sum().backward()


@modes(["jax jit vmap"], ["torch", "torch vmap", "jax jit"])
def test_a_derivative_of_a_root_raises_if_its_solve_fails(mode):
    xp = torch if mode.startswith("torch") else jnp
    zero = xp.zeros(1, dtype=xp.float64)
    with pytest.raises(Exception, match=r"root: .* the solve for a derivative"):
        GRADIENTS[mode](lambda a: 1e200 * root(lambda x: 1e-200 * x - a, zero).sum(), zero)


def test_a_captured_tensor_that_cannot_be_moved_is_an_error():
    a = torch.nn.Parameter(torch.zeros(2))
    J = sparsa.jacobian(lambda u: u + Scaled.apply(u.roll(1), a), pattern=EYE)
    with pytest.raises(ValueError, match="make that tensor an argument"):
        J(torch.ones(2)).sum().backward()
