"""The check of a Jacobian's pattern: it finds what is missing, in graphs too, and nothing else."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from sparsa.linalg import root
from support.exhaustive import EXHAUSTIVE, sampled

pytestmark = [
    pytest.mark.usefixtures("x64"),
    pytest.mark.filterwarnings("error:(jacobian|hessian)"),
]
both = pytest.mark.parametrize("xp", [torch, jnp], ids=["torch", "jax"])
OUTSIDE = "entries outside the (given|detected) pattern"


class Calling(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, u):
        return self.f(u)


def exported(f, u):
    file = io.BytesIO()
    torch.export.save(torch.export.export(Calling(f), (u,)), file)
    file.seek(0)
    return torch.export.load(file).module()


def compiled(f, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(f, backend=backend, fullgraph=True)


RUN = {
    "torch": lambda f, u: f(u),
    "torch vmap": lambda f, u: torch.func.vmap(f)(torch.stack([u, u]))[1],
    "torch compile": lambda f, u: compiled(f)(u),
    "torch export": lambda f, u: exported(f, u)(u),
    "jax": lambda f, u: f(u),
    "jax vmap": lambda f, u: jax.vmap(f)(jnp.stack([u, u]))[1],
    "jax jit": lambda f, u: np.asarray(jax.jit(f)(u)),
    "jax jit vmap": lambda f, u: np.asarray(jax.jit(jax.vmap(f))(jnp.stack([u, u]))[1]),
}


def modes(quick, others=RUN):
    """Tracing is slow, so only the `quick` modes run by default."""
    return sampled("mode", dict.fromkeys([*quick, *others]), default=quick)


def framework(mode):
    return torch if mode.startswith("torch") else jnp


def changed(diagonal, place, value):
    """A diagonal matrix in single precision, and the same with one more entry."""
    before = np.diag(np.float32(diagonal))
    after = before.copy()
    after[place] = value
    return before, after


CHANGES = {
    "plain": changed([1, 1], (0, 1), 5),
    "a large row": changed([1e7, 1, 1], (1, 2), 1),
    "a small column": changed([1, 1, 1e-9], (0, 2), 1e-9),
    "an empty pattern": changed([0, 0], (0, 1), 5),
    "a small entry": changed([1, 1, 1], (0, 2), 1e-6),
}


@pytest.mark.parametrize("change", CHANGES)
@modes(["torch", "torch vmap", "torch export", "jax vmap", "jax jit"])
def test_a_stale_pattern_is_detected_again_or_is_an_error(mode, change):
    xp, (before, after) = framework(mode), CHANGES[change]
    captured, u = [xp.asarray(before)], xp.ones(len(before), dtype=xp.float32)
    J = sparsa.jacobian(lambda u: captured[0] @ u)
    J(u)
    captured[0] = xp.asarray(after)
    if mode in ("torch compile", "torch export"):
        with pytest.raises(ValueError, match="outside the detected pattern; if what f captures"):
            RUN[mode](lambda u: J(u).to_dense(), u)
        if not EXHAUSTIVE:
            return
        J(u)
    np.testing.assert_array_equal(RUN[mode](lambda u: J(u).to_dense(), u), after)


@modes(["torch", "torch vmap", "torch compile", "jax jit vmap"])
def test_a_given_pattern_that_is_too_small_is_an_error(mode):
    xp = framework(mode)
    J = sparsa.jacobian(lambda u: u + 5 * xp.roll(u, 1), pattern=sparsa.eye(3))
    with pytest.raises(Exception, match=OUTSIDE):
        RUN[mode](lambda u: J(u).values(), xp.ones(3, dtype=xp.float64))


@pytest.mark.parametrize("change", CHANGES)
def test_the_check_inside_jit_sees_every_row_and_column(change):
    before, after = CHANGES[change]
    J = sparsa.jacobian(lambda u, W: W @ u, pattern=sparsa.to_sparse(before))
    run, u = jax.jit(lambda u, W: J(u, W).to_dense()), jnp.ones(len(before), jnp.float32)
    np.testing.assert_array_equal(run(u, before), before)
    with pytest.raises(Exception, match=OUTSIDE):
        np.asarray(run(u, after))


@modes(["torch", "torch export", "jax jit"])
def test_a_term_far_below_rounding_is_found_if_several_rows_lack_it(mode):
    xp, rows = framework(mode), np.arange(600)
    band = sum(np.roll(np.eye(600), k, 0) for k in (-1, 0, 1))
    J = sparsa.jacobian(
        lambda u, c: u * xp.roll(u, 1) - xp.roll(u, -1) + c * xp.roll(u, 3),
        pattern=sparsa.to_sparse(band),
    )
    u = xp.asarray(np.float32(2 + np.cos(rows)))
    for lacking in (rows >= 0, (rows >= 500) & (rows < 560)):
        c = xp.asarray(np.float32(1e-25 * lacking))
        with pytest.raises(Exception, match=OUTSIDE):
            RUN[mode](lambda u, c=c: J(u, c).values(), u)


@modes(["jax jit"], ["torch compile", "root"])
def test_no_compiler_drops_the_check_where_only_a_derivative_is_used(mode):
    def loss(xp):
        J = sparsa.jacobian(lambda u: u**2 + xp.roll(u, 1) ** 2, pattern=sparsa.eye(3))
        return lambda u: J(u).values().sum()

    def solved(a):
        return root(lambda x: 3 * x + jnp.roll(x, 1) - a, jnp.ones(3), pattern=sparsa.eye(3)).sum()

    with pytest.raises(Exception, match=OUTSIDE):
        if mode == "torch compile":
            compiled(torch.func.grad(loss(torch)), "inductor")(torch.ones(3))
        else:
            RUN["jax jit"](jax.grad(solved if mode == "root" else loss(jnp)), jnp.arange(3.0) + 1)


@modes(["torch"], ["torch compile", "jax jit"])
def test_two_modes_each_check_what_they_read(mode):
    """The missing entry spoils its row, and is tiny in its column."""
    xp, W = framework(mode), np.eye(8, dtype=np.float32)
    W[0], W[:, 0] = 1, 1
    J = sparsa.jacobian(lambda u, W: W @ u, pattern=sparsa.to_sparse(W), mode="both")
    W[5, 5], W[3, 5] = 1e12, 1
    W = xp.asarray(W)
    with pytest.raises(Exception, match=OUTSIDE):
        RUN[mode](lambda u: J(u, W).values(), xp.ones(8, dtype=xp.float32))


def cancelling(xp):
    """Functions whose rows lose some or all of their digits in single precision."""
    rng = np.random.default_rng(0)
    a, b = [xp.asarray(np.float32(rng.uniform(1, 2, 60))) for _ in range(2)]

    def saturated(u):
        powers = xp.exp(30 * u.reshape(20, 3))
        return (powers / powers.sum(1)[:, None]).reshape(-1)

    def all_noise(u):
        v = u + xp.roll(u, 1)
        return (a * v + b * v) - (a + b) * v

    return {
        "softmax": (saturated, None),
        "all noise": (all_noise, None),
        "large terms": (lambda u: 1e6 * all_noise(u) + u, None),
        "fft": (lambda u: xp.fft.ifft(xp.fft.fft(u)).real ** 9, sparsa.eye(60)),
    }


@pytest.mark.parametrize("name", ["softmax", "all noise", "large terms", "fft"])
@modes(["torch"], ["torch export", "jax jit"])
def test_cancellation_is_no_missing_entry(mode, name):
    xp = framework(mode)
    f, pattern = cancelling(xp)[name]
    J, u = sparsa.jacobian(f, pattern=pattern), xp.asarray(np.float32(np.cos(np.arange(60))))
    if xp is torch:
        J(u)
    found = RUN[mode](lambda u: J(u).to_dense(), u)
    dense = (torch.func if xp is torch else jax).jacfwd(f)(u)
    np.testing.assert_allclose(found, dense, rtol=1e-4, atol=1 if name == "large terms" else 1e-4)


@modes(["torch"], ["jax"])
def test_a_missing_entry_is_found_among_rows_that_cancel(mode):
    xp = framework(mode)
    noise, captured = cancelling(xp)["all noise"][0], [xp.zeros(60, dtype=xp.float32)]
    J = sparsa.jacobian(lambda u: noise(u) + captured[0] * xp.roll(u, 7))
    u = xp.ones(60, dtype=xp.float32)
    assert J(u).nnz == 120
    captured[0] = xp.asarray(np.float32(np.arange(60) == 20) / 1000)
    assert J(u).nnz == 121


@pytest.mark.parametrize("mode", ["torch", "jax jit"])
def test_a_derivative_that_is_not_finite_is_returned_and_blinds_no_other_row(mode):
    xp = framework(mode)
    u, eye = xp.asarray([0.0, 1.0, 4.0]), sparsa.eye(3)
    J = sparsa.jacobian(xp.sqrt, pattern=eye)
    np.testing.assert_array_equal(RUN[mode](lambda u: J(u).values(), u), [np.inf, 0.5, 0.25])
    J = sparsa.jacobian(
        lambda u: xp.sqrt(u) + xp.asarray([0.0, 0, 1]) * xp.roll(u, -2), pattern=eye
    )
    with pytest.raises(Exception, match=OUTSIDE):
        RUN[mode](lambda u: J(u).values(), u)


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u):
        return u.clone()

    @staticmethod
    def backward(ctx, g):
        return g.clamp(-1, 1)


def test_a_rule_that_is_not_linear_is_an_error_in_every_call():
    clipped = jax.custom_vjp(lambda u: u)
    clipped.defvjp(lambda u: (u, None), lambda _, g: (jnp.clip(g, -1, 1),))
    J, K = sparsa.jacobian(Clipped.apply), sparsa.jacobian(clipped)
    for run in 2 * [lambda: J(torch.ones(5)), lambda: np.asarray(jax.jit(K)(jnp.ones(5)).values())]:
        with pytest.raises(Exception, match="a derivative rule of f is not linear"):
            run()


@both
def test_a_function_whose_shape_changes_is_detected_again(xp):
    captured, u = [xp.eye(2)], xp.ones(2)
    J = sparsa.jacobian(lambda u: captured[0] @ u)
    J(u)
    captured[0] = xp.ones((3, 2))
    np.testing.assert_array_equal(J(u).to_dense(), np.ones((3, 2)))


def shifts(xp):
    """Ways in which a function may come to multiply a differentiated zero by other elements."""
    matrices = [sparsa.to_sparse(np.roll(np.eye(4), k, 0), layout="csr") for k in (1, 2)]
    masks = [xp.asarray(np.arange(4) == k) for k in (1, 2)]
    return {
        "shift": lambda k, a, u: a * xp.roll(u, k + 1),
        "mask": lambda k, a, u: a * masks[k] * xp.roll(u, 1),
        "pattern": lambda k, a, u: matrices[k].with_values(a) @ u,
    }


@modes(["torch"], ["jax"])
@pytest.mark.parametrize("name", ["shift", "mask", "pattern"])
def test_a_switch_between_differentiated_zeros_gives_each_its_gradient(mode, name):
    xp = framework(mode)
    transforms, captured = torch.func if xp is torch else jax, []
    u, zeros = xp.arange(4, dtype=xp.float64) + 1, xp.zeros(4, dtype=xp.float64)

    def f(u):
        return u + shifts_of[name](*captured, u)

    def loss(a, k, jacobian):
        captured[:] = k, a
        return (jacobian(u) @ u) @ u

    shifts_of, J = shifts(xp), sparsa.jacobian(f)
    for k in (0, 1, 0):
        found, expected = [transforms.grad(loss)(zeros, k, d) for d in (J, transforms.jacrev(f))]
        np.testing.assert_allclose(found, expected)


def test_training_detects_once_and_a_check_takes_three_passes(monkeypatch):
    backend, detections, evaluations = (
        sparsa._backends.select.backend_named("torch").detector,
        [],
        [],
    )
    detect, weight = backend.detect, torch.nn.Parameter(torch.zeros(9))
    monkeypatch.setattr(backend, "detect", lambda *args: detections.append(1) or detect(*args))
    J = sparsa.jacobian(
        lambda u: evaluations.append(1) or u**2 + weight * u.roll(1), mode="forward"
    )
    for step in range(3):
        J(torch.full((9,), step + 1.0)).sum().backward()
        weight.data -= 0.5 * weight.grad
    evaluations.clear()
    with torch.no_grad():
        J(torch.ones(9))
    assert (len(detections), len(evaluations)) == (1, 4)


@modes(["torch export"], ["torch compile"])
def test_a_graph_never_takes_a_trained_tensor_for_a_constant(mode):
    weight, u = torch.zeros(3), torch.arange(3.0)
    J = sparsa.jacobian(lambda u: u + weight * u.roll(1))
    J(u)
    weight.requires_grad_()
    if mode == "torch export":
        with pytest.raises(ValueError, match="call it once outside"):
            exported(lambda u: J(u).sum(), u)
    else:
        torch.compiler.reset()
        torch.compile(lambda u: (J(u) @ u).sum(), backend="aot_eager")(u).backward()
        np.testing.assert_array_equal(weight.grad, u.roll(1))


class Doubled(torch.autograd.Function):
    """The identity, with a rule that doubles."""

    generate_vmap_rule = True

    @staticmethod
    def forward(u):
        return u.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, g):
        return 2 * g


def test_the_gradient_of_an_exported_jacobian_follows_no_grad_and_refuses_own_rules():
    def f(u):
        with torch.no_grad():
            c = (u * u)[None].max(0).values
        return c * u * u

    def gradient(f):
        J, u = sparsa.jacobian(f), torch.tensor([1.0, 2.0])
        J(u)
        total = exported(lambda u: J(u).sum(), u)(u.requires_grad_())
        assert total == J(u).sum()
        return torch.autograd.grad(total, u)[0].tolist()

    assert gradient(f) == [2, 8]
    with pytest.raises(ValueError, match="derivative rules of its own"):
        gradient(lambda u: Doubled.apply(u) ** 2)


class Squared(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(u):
        return u * u

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.saved_tensors[0] * g


@sampled("is_given", [False, True], [True])
def test_a_compiled_jacobian_of_a_custom_function_has_its_gradient(is_given):
    pattern, u = sparsa.eye(2) if is_given else None, torch.tensor([1.0, 2.0])
    J = sparsa.jacobian(lambda u: Squared.apply(u) * u, pattern=pattern)
    J(u)
    torch.compiler.reset()
    torch.compile(lambda u: J(u).sum(), backend="aot_eager")(u.requires_grad_()).backward()
    assert u.grad.tolist() == [6, 12]
