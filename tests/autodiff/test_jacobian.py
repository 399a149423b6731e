"""Sparse Jacobians and Hessians, against the frameworks' dense ones."""

import dataclasses
import math
import pickle
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from support.exhaustive import sampled
from support.residuals import BAND, EDGES, JAX, LOOSE, MATRIX, TORCH, N

pytestmark = [
    pytest.mark.usefixtures("x64"),
    pytest.mark.filterwarnings("error:(jacobian|hessian)"),
    pytest.mark.filterwarnings("ignore:There is a performance drop"),
]
POINTS = np.random.default_rng(1).normal(size=(12, N))
U = torch.from_numpy(POINTS[0])
both = pytest.mark.parametrize("xp", [torch, jnp], ids=["torch", "jax"])


def stored(pattern):
    return sparsa.SparseTensor(pattern, np.ones(pattern.nnz)).to_dense() > 0


def dense_jacobian(xp, f):
    if xp is torch:
        return lambda u: torch.autograd.functional.jacobian(f, u)
    return jax.jit(jax.jacfwd(f))


def dense_hessian(xp, f):
    if xp is torch:
        return lambda u: torch.autograd.functional.hessian(f, u)
    return jax.jit(jax.hessian(f))


def assert_close(found, expected):
    found = found.to_dense() if isinstance(found, sparsa.SparseTensor) else found
    found, expected = [x.detach() if torch.is_tensor(x) else x for x in (found, expected)]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


def assert_matches(xp, sparse, dense, points, tight):
    """The pattern is detected at zero, or near it, and must hold at every point."""
    evaluate = sparse if xp is torch else jax.jit(sparse)
    evaluate(xp.zeros(N, dtype=xp.float64))
    expected = np.stack([dense(xp.asarray(point)) for point in points])
    assert_close(evaluate(xp.asarray(points[0])), expected[0])
    nonzero, found = (abs(expected) > 1e-13).any(0), stored(sparse.pattern)
    assert not (nonzero & ~found).any()
    assert not tight or (found == nonzero).all()


CASES = [(torch, name) for name in TORCH] + [(jnp, name) for name in JAX]


@pytest.mark.parametrize(("xp", "name"), CASES, ids=[f"{x.__name__}-{n}" for x, n in CASES])
def test_the_pattern_of_each_operation(xp, name):
    f = (TORCH if xp is torch else JAX)[name]
    assert_matches(xp, sparsa.jacobian(f), dense_jacobian(xp, f), POINTS, name not in LOOSE)

    def energy(u):
        return xp.sin(f(u)).sum()

    # The first has no reverse mode, and the rule of the second is not its derivative.
    if name not in ("while_loop", "custom_jvp") and (xp is torch or name not in TORCH):
        assert_matches(xp, sparsa.hessian(energy), dense_hessian(xp, energy), POINTS[:3], False)


def random_program(xp, seed):
    """Operations of the table on a pool of vectors, each fitted to the length of the input."""
    rng, table = np.random.default_rng(seed), TORCH if xp is torch else JAX
    names = [name for name in table if name not in ("while_loop", "custom_jvp", "nothing", "root")]
    steps = [
        (table[rng.choice(names)], rng.integers(k + 1, size=2), rng.integers(999, size=N))
        for k in range(4)
    ]

    def f(u):
        pool = [u]
        for operation, (first, second), picks in steps:
            y = xp.tanh(operation(pool[first]).reshape(-1))
            pool.append(y[picks % len(y)] + pool[second] / 3)
        return pool[-1] * pool[-2]

    return f


@pytest.mark.parametrize(
    ("xp", "seed"), [(torch, k) for k in range(30)] + [(jnp, k) for k in range(6)]
)
def test_random_programs_get_no_pattern_that_is_too_small(xp, seed):
    f = random_program(xp, seed)
    mode = (
        ("auto", "forward", "reverse", "both")[seed % 4] if seed % 3 == 0 and xp is jnp else "auto"
    )
    assert_matches(xp, sparsa.jacobian(f, mode=mode), dense_jacobian(xp, f), POINTS[:4], False)


def arrow(xp):
    return lambda u: xp.concatenate([(u**3).sum()[None], u[1:] * u[0]])


@both
def test_each_mode_gives_the_same_values_and_two_serve_an_arrow(xp):
    u, f = xp.asarray(POINTS[0]), arrow(xp)
    for mode, colors in {"forward": N, "reverse": N, "both": 3, "auto": 3}.items():
        J = sparsa.jacobian(f, mode=mode)
        assert (J.pattern, J.colors) == (None, None)
        assert_close(J(u), dense_jacobian(xp, f)(u))
        assert J.colors == colors and J(2 * u).pattern is J.pattern and J.pattern.layout == "csr"
    H = sparsa.hessian(lambda u: f(u).sum())
    assert sparsa.equal(H(u), H(u).T) and H.colors == 2


@both
def test_shapes_arguments_and_types(xp):
    def f(scale, u, *, shift):
        return scale * xp.roll(u, shift, 0)[..., :1] ** 2

    J = sparsa.jacobian(f, argnums=-1)
    for shape in [(4,), (3, 2), (2, 3, 2), (0, 2)]:
        for shift in (0, 1):
            u, scale = (
                xp.ones(shape, dtype=xp.float32),
                xp.zeros((*shape[:-1], 1), dtype=xp.float32),
            )
            assert J(scale, u, shift=shift).dtype == u.dtype
            found = J(scale + 3, u, shift=shift)
            assert found.shape == scale.shape + shape
            if shape[0]:
                assert_close(found, dense_jacobian(xp, partial(f, scale + 3, shift=shift))(u))
    assert_close(sparsa.jacobian(xp.sin)(xp.asarray(0.0)), 1)
    assert_close(sparsa.hessian(lambda u: u.sum())(xp.ones(3)), np.zeros((3, 3)))
    assert_close(
        sparsa.jacobian(lambda u: u * u)(xp.ones(2, dtype=xp.bfloat16)).to("float32"), 2 * np.eye(2)
    )


@both
def test_a_sparse_argument_keeps_its_zeros_and_its_pattern_is_part_of_the_shape(xp):
    J, u = sparsa.jacobian(lambda u, A: A @ u), xp.asarray(POINTS[0])
    A = MATRIX.to_backend("torch" if xp is torch else "jax")
    assert J(u, 0 * A).pattern == A.pattern
    assert_close(J(u, A), BAND)
    assert_close(J(u, A.T), BAND.T)


@both
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_a_given_pattern_skips_detection_and_is_that_of_the_result(xp, layout):
    def f(u):
        return xp.asarray(BAND) @ u**2 if u[0] > -9 else u

    blocksize = (2, 3) if layout[0] == "b" else None
    given, u = sparsa.to_sparse(BAND, layout=layout, blocksize=blocksize), xp.asarray(POINTS[0])
    J = sparsa.jacobian(f, pattern=given)
    assert J.pattern is given.pattern and 4 <= J.colors <= 9
    assert J(u).pattern is given.pattern
    assert_close(J(u), 2 * BAND * POINTS[0])
    H = sparsa.hessian(lambda u: u @ xp.asarray(BAND) @ u, pattern=given.pattern)
    assert_close(H(u), BAND + BAND.T)


@both
def test_a_pattern_that_does_not_fit_is_refused(xp):
    u = xp.asarray(POINTS[0])
    with pytest.raises(ValueError, match="entries outside the given pattern"):
        sparsa.jacobian(lambda u: u * xp.roll(u, 1), pattern=sparsa.eye(N))(u)
    with pytest.raises(ValueError, match=r"jacobian: the pattern has shape \[5, 5\]"):
        sparsa.jacobian(xp.sin, pattern=sparsa.eye(5))(u)
    with pytest.raises(ValueError, match=r"f gives shape \(3,\), but the pattern is for \(12,\)"):
        sparsa.jacobian(lambda u: u[:3], pattern=sparsa.eye(N))(u)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Settings:
    array: object


@both
@pytest.mark.parametrize(
    ("factor", "first", "second"),
    [
        (lambda xp, p: p.array, lambda xp: Settings(xp.zeros(N)), lambda xp: Settings(xp.ones(N))),
        (lambda xp, t: xp.arange(N) < t, lambda xp: 0.0, lambda xp: 99.0),
        (lambda xp, t: xp.full((N,), math.sqrt(t)), lambda xp: 0.0, lambda xp: 1.0),
        (lambda xp, w: xp.asarray(np.sqrt(w)), lambda xp: np.zeros(N), lambda xp: np.ones(N)),
        (lambda xp, k: xp.arange(N) < k, lambda xp: np.int64(0), lambda xp: np.int64(N)),
        (lambda xp, make: make(N), lambda xp: xp.zeros, lambda xp: xp.ones),
    ],
)
def test_no_argument_is_frozen_into_a_pattern_where_nothing_checks(xp, factor, first, second):
    J, u = sparsa.jacobian(lambda u, p: u + factor(xp, p) * xp.roll(u, 1)), xp.asarray(POINTS[:1])
    J(u[0], first(xp))
    found = (torch.func if xp is torch else jax).vmap(lambda u: J(u, second(xp)).to_dense())(u)
    assert_close(found[0], np.eye(N) + np.roll(np.eye(N), 1, 0))


def test_random_numbers_are_the_same_in_every_pass_and_inference_mode_works():
    J = sparsa.jacobian(
        lambda u: torch.nn.functional.dropout(u + u.roll(1)),
        pattern=sparsa.to_sparse(np.eye(N) + np.roll(np.eye(N), 1, 0)),
    )
    assert set(J(U).sum(1).tolist()) <= {0, 4}
    with torch.inference_mode():
        k = U.clone()
        assert_close(
            sparsa.jacobian(lambda u, a: a * k * u)(U.clone(), U.clone()), torch.diag(U**2)
        )


def test_forward_mode_is_refused_under_no_grad():
    with pytest.raises(ValueError, match="forward mode ignores"):
        sparsa.jacobian(TORCH["no_grad"], mode="forward")(U)


def written_by_a_mask(u):
    y = u.clone()
    y[u > 0] = u.mean()
    return y


@pytest.mark.parametrize(
    "f", [written_by_a_mask, lambda u: u.index_fill(0, u.argmax()[None], u.mean())]
)
def test_a_backward_pass_that_reads_values_is_dense(f):
    J = sparsa.jacobian(f)
    with pytest.warns(UserWarning, match="no rule"):
        J(-U.abs())
    assert_close(J(U), dense_jacobian(torch, f)(U))


def test_a_few_shared_parameters_cost_a_few_colours():
    def energy(u):
        return ((u[2:] - u[:2, None]) ** 4).sum()

    H, u = sparsa.hessian(energy), U
    assert_close(H(u), dense_hessian(torch, energy)(u))
    H(torch.ones(50_000))
    assert H.colors == 3


@pytest.mark.parametrize(("count", "shape"), [(1, (1, 12)), (2, (2, 1, 6, 4)), (3, (1, 4, 2, 4))])
def test_the_hessian_of_max_pooling_stays_in_its_windows(count, shape):
    def energy(u):
        return getattr(torch.nn.functional, f"max_pool{count}d")(u, 2).sin().sum()

    H, u = sparsa.hessian(energy), torch.arange(math.prod(shape)).double().cos().view(shape)
    H(-u)
    assert_close(H(u), dense_hessian(torch, energy)(u))
    assert H.colors == 2**count


@both
def test_a_captured_zero_that_is_differentiated_later_counts_from_then_on(xp):
    captured, u = [xp.zeros(N, dtype=xp.float64)] * 2, xp.asarray(POINTS[0])
    J = sparsa.jacobian(lambda u: u + captured[0] * xp.roll(u, 1) + captured[1] * xp.roll(u, 2))

    def loss(*zeros):
        captured[: len(zeros)] = zeros
        return (J(u) @ u).sum()

    assert J(u).nnz == N
    for count in (1, 2):
        grad = (torch.func if xp is torch else jax).grad(loss, tuple(range(count)))
        found = grad(*[xp.zeros(N, dtype=xp.float64) for _ in range(count)])
        assert_close(found[-1], np.roll(POINTS[0], count))


@both
def test_a_captured_zero_is_noticed_in_an_empty_pattern_too(xp):
    captured, u = [xp.zeros(N, dtype=xp.float64)], xp.asarray(POINTS[0])
    J = sparsa.jacobian(lambda u: captured[0] * u**2)

    def loss(zeros):
        captured[0] = zeros
        return J(u).sum()

    assert J(u).nnz == 0
    assert_close((torch.func if xp is torch else jax).grad(loss)(captured[0]), 2 * POINTS[0])


def test_passes_by_plain_autograd_run_in_inference_mode():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, u):
            ctx.save_for_backward(u)
            return u**3

        @staticmethod
        def backward(ctx, grad):
            return 3 * ctx.saved_tensors[0] ** 2 * grad

    J, H = sparsa.jacobian(Cube.apply), sparsa.hessian(lambda u: Cube.apply(u).sum())
    J(U), H(U)
    with torch.inference_mode():
        assert_close(J(U.clone()), torch.diag(3 * U**2))
        assert_close(H(U.clone()), torch.diag(6 * U))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_module_with_its_own_derivatives_exports_and_takes_autocast(frozen):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)
            self.J = sparsa.jacobian(lambda u: self.layer(u).sin())
            self.H = sparsa.hessian(lambda u: self.layer(u).sin().sum())

        def forward(self, u):
            return self.J(u) @ u + self.H(u) @ u

    torch.manual_seed(0)
    model, u = Model().requires_grad_(not frozen), U[:8].float()
    expected = model(u)
    torch.testing.assert_close(torch.export.export(model, (u,)).module()(u), expected)
    with torch.autocast("cpu"):
        for scale in range(1, 6):
            assert model(scale * u).isfinite().all()


@both
def test_a_captured_array_that_changes_is_noticed(xp):
    captured, u = [xp.zeros(N, dtype=xp.float64)], xp.asarray(POINTS[0])
    J = sparsa.jacobian(lambda u: u + captured[0] * xp.roll(u, 1))
    assert J(u).nnz == N
    captured[0] = u
    assert_close(J(u), np.eye(N) + POINTS[0][:, None] * np.roll(np.eye(N), 1, 0))


@both
def test_an_operation_with_no_rule_is_dense_in_what_it_reads_with_one_warning(xp):
    def f(u):
        return xp.concatenate([xp.fft.ifft(xp.fft.fft(u[:4]) ** 2).real, u[4:]])

    J, u = sparsa.jacobian(f), xp.asarray(POINTS[0])
    with pytest.warns(UserWarning, match="no rule for .*fft") as caught:
        J(u)
        assert_close(J(u), dense_jacobian(xp, f)(u))
    assert [each.filename for each in caught if "rule" in str(each.message)] == [__file__]
    assert J.pattern.nnz == 4 * 4 + 8


@both
def test_indices_that_are_arguments_may_point_anywhere(xp):
    J, u = sparsa.jacobian(lambda u, index: u[index] ** 2), xp.asarray(POINTS[0])
    with pytest.warns(UserWarning, match="indices that are arguments"):
        assert J(u, xp.asarray(EDGES[0])).nnz == 20 * N
    assert_close(J(u, xp.asarray(EDGES[1])), 2 * np.diag(POINTS[0])[EDGES[1]])


@both
@pytest.mark.parametrize(
    "f",
    [
        lambda u, a: u if u[0] > 0 else -u,
        lambda u, a: u if a.sum() > 0 else -u,
        lambda u, a: u * u[0].item(),
        lambda u, a: u * a.tolist()[0],
        lambda u, a: u * float(np.asarray(a)[0]),
        lambda u, a: u[u > 0],
        lambda u, a: sparsa.to_sparse(u.reshape(3, 4)).sum(1),
    ],
)
def test_control_flow_on_values_is_an_error_that_points_to_a_pattern(xp, f):
    with pytest.raises(ValueError, match=r"pattern=|pattern would depend"):
        sparsa.jacobian(f)(xp.asarray(POINTS[0]), xp.asarray(POINTS[1]))


@both
def test_control_flow_on_constants_and_printing_are_fine(xp):
    def f(u):
        print(u, f"{u[0]}")
        return u[xp.arange(N) < 3] if xp.ones(2).sum() > 1 else u

    assert_close(sparsa.jacobian(f)(xp.asarray(POINTS[0])), np.eye(3, N))


@both
def test_bad_arguments(xp):
    u = xp.ones(3)
    for call, error, message in [
        (lambda: sparsa.jacobian(3), TypeError, "a function is needed"),
        (lambda: sparsa.jacobian(xp.sin, (0, 1)), TypeError, "argnums"),
        (lambda: sparsa.jacobian(xp.sin, 1)(u), IndexError, "argnums is 1"),
        (lambda: sparsa.jacobian(xp.sin, mode="fast"), ValueError, "mode is 'fast'"),
        (lambda: sparsa.jacobian(xp.sin, pattern=np.eye(3)), TypeError, "to_sparse"),
        (lambda: sparsa.jacobian(np.sin)(np.ones(3)), TypeError, "PyTorch or JAX"),
        (lambda: sparsa.jacobian(xp.sin)(xp.arange(3)), TypeError, "real floating"),
        (lambda: sparsa.jacobian(xp.sin)(u * 1j), TypeError, "real floating"),
        (lambda: sparsa.jacobian(lambda u: (u, "u"))(u), TypeError, "result of f is a str"),
        (lambda: sparsa.jacobian(sparsa.diags)(u), TypeError, "values()"),
        (lambda: sparsa.hessian(xp.sin)(u), ValueError, "hessian: .* one number"),
    ]:
        with pytest.raises(error, match=message):
            call()


@both
def test_dense_intermediates_stay_implicit_and_a_dense_result_is_refused(xp):
    n = 200_000
    u = xp.linspace(1, 2, n, dtype=xp.float64)

    def f(u):
        half = u[: n // 2]
        return xp.stack([((u[n // 2 :] - half.mean()) ** 2).sum(), xp.sin(half.cumsum(0)).sum()])

    assert sparsa.jacobian(f)(u).nnz == n + n // 2
    for dense in (lambda u: u - u.mean(), lambda u: u.cumsum(0)):
        with pytest.raises(MemoryError, match="jacobian"):
            sparsa.jacobian(dense)(u)


def test_many_colours_run_in_several_batches():
    n = 5000
    u = torch.linspace(1, 2, n, dtype=torch.float64)
    J = sparsa.jacobian(arrow(torch), mode="forward")
    assert sparsa.allclose(J(u), sparsa.jacobian(arrow(torch))(u)) and J.colors == n


def test_a_long_scan_is_followed_by_the_core():
    def f(u):
        return jax.lax.scan(lambda last, x: (x, last * x), 1.0, u)[1]

    assert sparsa.jacobian(f)(jnp.ones(300_000)).nnz == 2 * 300_000 - 1


def stencil(xp):
    return lambda u, a: a * xp.roll(u, 1) * xp.sin(u) + MATRIX @ u**2


@both
def test_the_result_is_differentiable_and_maps_even_in_its_first_call(xp):
    transforms, f = torch.func if xp is torch else jax, stencil(xp)
    us, a = xp.asarray(POINTS[:3]), xp.zeros(N, dtype=xp.float64)

    def derivatives(make):
        def captured(a):
            return (make(lambda u: f(u, a))(us[0]) ** 2).sum() + make(lambda u: f(u, a))(
                us[0]
            ).sum()

        def total(u, a):
            return (make(f)(u, a) ** 2).sum()

        return [
            transforms.grad(captured)(a),
            transforms.vmap(captured)(xp.stack([a, a + 1])),
            transforms.vmap(lambda u: make(f)(u, a + 1) @ u)(us),
            *transforms.grad(total, (0, 1))(us[0], a),
            transforms.jvp(total, (us[0], a), (us[1], us[2]))[1],
        ]

    run = (lambda g: g()) if xp is torch else (lambda g: jax.jit(g)())
    for found, expected in zip(
        run(lambda: derivatives(sparsa.jacobian)),
        run(lambda: derivatives(transforms.jacrev)),
        strict=True,
    ):
        assert_close(found, expected)


def test_a_module_is_no_constant_and_gets_gradients_through_autograd():
    layer = torch.nn.Conv1d(1, 1, 3, dtype=torch.float64)
    torch.nn.init.zeros_(layer.weight)
    J = sparsa.jacobian(lambda u: layer(u[None] ** 2)[0])
    with torch.inference_mode():
        assert J(U.clone()).nnz == 30
    J(U).sum().backward()
    assert_close(layer.weight.grad[0, 0], 2 * U.unfold(0, 10, 1).sum(1))
    assert sparsa.gradcheck(
        lambda u: sparsa.hessian(lambda u: (u[1:] * u[:-1] ** 3).sum())(u), U[:4].clone()
    )


class Shifted(torch.autograd.Function):
    """It has no forward mode and no `setup_context`, and its rule is not its derivative."""

    @staticmethod
    def forward(ctx, u):
        return u.round()

    @staticmethod
    def backward(ctx, g):
        return g.roll(1)


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u):
        return u.flip(0)

    @staticmethod
    def backward(ctx, g):
        return torch.from_numpy(g.numpy()[::-1].copy())


class MaskedInNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u):
        ctx.mask = torch.from_numpy(u.detach().numpy() > 0)
        return u * ctx.mask

    @staticmethod
    def backward(ctx, g):
        return g * ctx.mask


@pytest.mark.parametrize(
    ("function", "nnz"), [(Shifted, 16), (ThroughNumpy, 24), (MaskedInNumpy, 24)]
)
def test_a_function_of_the_user_is_followed_unless_it_leaves_pytorch(function, nnz):
    def f(u):
        return torch.cat([function.apply(u[:4]) * u[:4], u[4:]])

    J = sparsa.jacobian(f)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert J(-U.abs()).nnz == nnz
    assert any(function.__name__ in str(each.message) for each in caught) == (nnz == 24)
    assert_close(J(U), dense_jacobian(torch, f)(U))
    assert not J(U).requires_grad


def test_a_custom_vjp_is_followed_in_reverse_mode():
    shifted = jax.custom_vjp(lambda u: jnp.round(u))
    shifted.defvjp(lambda u: (jnp.round(u), None), lambda _, g: (jnp.roll(g, 1),))
    J = sparsa.jacobian(jax.jit(lambda u: 3 * shifted(u)))
    assert_close(jax.jit(J)(jnp.ones(N)), 3 * np.roll(np.eye(N), 1, 1))
    assert J.pattern.nnz == N


@sampled("known", ["detected", "given", "not yet"], default=["detected", "not yet"])
def test_a_jacobian_compiles_once_its_pattern_is_known(known):
    f = TORCH["stencil"]
    J, H = sparsa.jacobian(f), sparsa.hessian(lambda u: f(u).square().sum())
    if known != "not yet":
        J(U), H(U)
    if known == "given":
        J = sparsa.jacobian(f, pattern=J.pattern)

    def step(u):
        return sparsa.linalg.solve(J(u), u) + H(u) @ u

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=known != "not yet", backend="aot_eager")
    for u in (U, U + 1):
        assert_close(compiled(u), step(u))


def test_derivatives_that_the_transforms_get_wrong_stay_with_autograd():
    def f(u):
        """Under `torch.func`, `data` stops only the inner derivative."""
        return (u.exp() * u.roll(1).data).sin().sum()

    H, expected = sparsa.hessian(f), dense_hessian(torch, f)(U)
    assert_close(H(U), expected)
    torch.compiler.reset()
    assert_close(torch.compile(lambda u: H(u).to_dense(), backend="aot_eager")(U), expected)
    with pytest.raises(ValueError, match="other derivatives under"):
        torch.func.vmap(lambda u: H(u).values())(U[None])


def test_a_jacobian_pickles_with_its_function():
    J = pickle.loads(pickle.dumps(sparsa.jacobian(torch.sin, mode="reverse")))
    assert_close(J(U), torch.diag(U.cos()))
