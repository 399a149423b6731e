"""`sparsa.jax.LinearSolver` in lineax, optimistix and diffrax, against their dense solvers."""

import math
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix
import pytest
from jax.extend.core import jaxprs_in_params

import sparsa
from sparsa.jax import LinearSolver
from support.exhaustive import EXHAUSTIVE

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("error:LinearSolver")]
exhaustive = pytest.mark.skipif(not EXHAUSTIVE, reason="SPARSA_EXHAUSTIVE is not set")


def assert_close(found, expected, rtol=1e-9):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=1e-12)


def largest_array(jaxpr):
    """The most elements that an array or a sparse matrix's values have in a program."""
    sizes = [0]
    for eqn in jaxpr.eqns:
        sizes += [math.prod(getattr(var.aval, "shape", ())) for var in eqn.outvars]
        sizes += map(largest_array, jaxprs_in_params(eqn.params))
    return max(sizes)


def operator_of(matrix):
    vector = jax.ShapeDtypeStruct(matrix.shape[1:], matrix.dtype)
    return lineax.FunctionLinearOperator(lambda v: matrix @ v, vector)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((5, 5), complex), ((7, 4), float), *[((5, 5), float), ((4, 7), complex)] * EXHAUSTIVE],
)
def test_solves_and_their_derivatives(shape, dtype):
    rng = np.random.default_rng(0)

    def normal(*size):
        numbers = rng.normal(size=size) + 1j * rng.normal(size=size)
        return jnp.asarray(numbers if dtype is complex else numbers.real)

    band = sparsa.to_sparse(sum(np.eye(*shape, k) for k in (-3, 0, 1, 3)), layout="csr")
    values, b = normal(band.nnz), normal(shape[0])

    def sparse(values, b):
        matrix = sparsa.SparseTensor(band.pattern, values)
        return lineax.linear_solve(operator_of(matrix), b, LinearSolver()).value

    def dense(values, b):
        return jnp.linalg.pinv(sparsa.SparseTensor(band.pattern, values).to_dense()) @ b

    def results(solve):
        slopes = jax.grad(lambda *both: (abs(solve(*both)) ** 2).sum(), (0, 1))
        batch = jax.vmap(solve, (0, None))(jnp.stack([values, values**2]), b)
        return jax.jvp(solve, (values, b), (values**2, b**2)), slopes(values, b), batch

    assert_close(jax.jit(lambda: results(sparse))(), jax.jit(lambda: results(dense))())


@exhaustive
def test_an_operator_on_trees_and_its_transposed_and_conjugated_states():
    def linear(x):
        return 2j * x["a"] + x["b"], (x["b"] * (1 + 1j) - x["a"][0, 0])[None]

    x = {"a": jnp.arange(4.0).reshape(2, 2) + 1j, "b": jnp.array(3 - 2j)}
    operator, solver = lineax.FunctionLinearOperator(linear, x), LinearSolver("lu")
    state = jax.jit(lambda: solver.init(operator, {}))()
    for own, changed, expected in [
        (operator, state, x),
        (operator.T, solver.transpose(state, {})[0], linear(x)),
        (lineax.conj(operator), solver.conj(state, {})[0], x),
    ]:
        assert_close(solver.compute(changed, own.mv(expected), {})[0], expected)


@pytest.mark.parametrize("rows", [2, *[3] * EXHAUSTIVE])
def test_failures_are_reported_for_each_member(rows):
    def solve(matrix, b, throw=False):
        operator = lineax.MatrixLinearOperator(matrix)
        solution = lineax.linear_solve(operator, b, LinearSolver(), throw=throw)
        kinds = lineax.RESULTS.successful, lineax.RESULTS.singular, lineax.RESULTS.nonfinite_input
        return solution.value, jnp.stack([solution.result == kind for kind in kinds]).argmax()

    good, b = 2 * jnp.eye(rows, 2), jnp.ones(rows)
    matrices = jnp.stack([good, jnp.ones((rows, 2)), good * jnp.nan, good])
    x, kinds = jax.jit(jax.vmap(solve))(matrices, jnp.stack([b, b, b, b * jnp.nan]))
    assert kinds.tolist() == [0, 1, 1, 2]
    assert_close(x[0], jnp.full(2, 0.5))
    assert jnp.isnan(x[1:]).all()
    if rows == 2:
        with pytest.raises(RuntimeError, match="non-finite"):
            solve(matrices[1], b, throw=True)


def test_patterns_are_checked_and_bad_arguments_refused():
    vector = jnp.ones(4)
    operator = lineax.FunctionLinearOperator(lambda v: 2 * v + jnp.roll(v, 1), vector)
    with pytest.raises(Exception, match="too small"):
        lineax.linear_solve(operator, vector, LinearSolver(pattern=sparsa.eye(4))).value.tolist()
    with pytest.raises(ValueError, match="4 unknowns"):
        lineax.linear_solve(operator, vector, LinearSolver(pattern=sparsa.eye(3)))
    with pytest.raises(ValueError, match=r"LinearSolver.*qr"):
        LinearSolver("qr")
    with pytest.raises(TypeError, match="to_sparse"):
        LinearSolver(pattern=np.eye(4))
    mixed = lineax.FunctionLinearOperator(lambda v: v, (vector, vector.astype("float32")))
    with pytest.raises(TypeError, match="dtypes"):
        LinearSolver().init(mixed, {})


def test_traced_indices_warn_unless_a_pattern_is_given():
    order, b = np.array([2, 0, 1]), jnp.array([1.0, 2.0, 4.0])
    operator = lineax.FunctionLinearOperator(lambda v: 2 * v + v[order], b)
    with pytest.warns(UserWarning, match="pass `pattern=`"):
        found = lineax.linear_solve(operator, operator.mv(b), LinearSolver()).value
    solver = LinearSolver(pattern=sparsa.to_sparse(np.eye(3)[order]))
    assert_close([found, lineax.linear_solve(operator, operator.mv(b), solver).value], [b, b])


def heat(u, rate):
    """A nonlinear diffusion, with a captured index and a write, which lineax turns into tracers."""
    following = np.roll(np.arange(u.size), -1)
    return (rate * (u[following] - 2 * u + jnp.roll(u, 1)) - u**3).at[0].set(1 - u[0])


def optimised(kind, linear_solver, n):
    def find(rate):
        settings = {} if linear_solver is None else {"linear_solver": linear_solver}
        solver, start = kind(1e-11, 1e-11, **settings), jnp.ones(n)
        if isinstance(solver, optimistix.AbstractRootFinder):
            return optimistix.root_find(lambda u, r: heat(u, r) + 0.9, solver, start, rate).value
        fit = optimistix.least_squares(lambda u, r: (heat(u, r), u - 0.5), solver, start, rate)
        return fit.value

    return find


def integrated(kind, linear_solver, n, finder=None, adjoint=None):
    def find(rate):
        settings = {} if linear_solver is None else {"linear_solver": linear_solver}
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, u, rate: heat(u, rate)),
            kind(root_finder=(finder or partial(diffrax.VeryChord, 0.1, 0.1))(**settings)),
            *(0.0, 0.2, 0.05, jnp.linspace(0.5, 1.0, n), rate),
            adjoint=adjoint or diffrax.RecursiveCheckpointAdjoint(),
            max_steps=4,
        ).ys[0]

    return find


def gradient(find):
    return jax.value_and_grad(lambda rate: (find(rate) ** 2).sum())


@pytest.mark.parametrize(
    ("run", "kind"),
    [
        (integrated, diffrax.ImplicitEuler),
        *[
            (optimised, optimistix.Newton),
            (optimised, optimistix.LevenbergMarquardt),
            (optimised, optimistix.Chord),
            (optimised, optimistix.GaussNewton),
            (integrated, diffrax.Kvaerno3),
            (integrated, diffrax.Kvaerno5),
            (partial(integrated, finder=partial(optimistix.Newton, 1e-9, 1e-9)), diffrax.Kvaerno3),
        ]
        * EXHAUSTIVE,
    ],
)
def test_gradients_are_right_and_neither_pass_forms_a_dense_matrix(run, kind):
    n = 200
    traced = jax.jit(gradient(run(kind, LinearSolver(), n))).trace(3.0)
    assert largest_array(traced.jaxpr.jaxpr) < 30 * n
    found = traced.lower().compile()(3.0)
    # The dense solver is the reference, and shows that a dense matrix would be seen.
    traced = jax.jit(gradient(run(kind, None, n))).trace(3.0)
    assert largest_array(traced.jaxpr.jaxpr) >= n * n
    assert_close(found, traced.lower().compile()(3.0), 1e-8)


@pytest.mark.parametrize(
    ("run", "kind"), [(optimised, optimistix.LevenbergMarquardt), (integrated, diffrax.Kvaerno3)]
)
def test_fits_and_runge_kutta_stages_trace_no_dense_matrix(run, kind):
    n = 200
    program = jax.make_jaxpr(gradient(run(kind, LinearSolver(), n)))(3.0)
    assert largest_array(program.jaxpr) < 30 * n


@exhaustive
def test_forward_mode_under_vmap_through_an_integrator_with_a_given_pattern():
    n, rates, step = 6, jnp.array([1.0, 3.0]), 1e-4
    solver = LinearSolver(pattern=sparsa.jacobian(heat)(jnp.ones(n), 1.0))
    newton = partial(optimistix.Newton, 1e-11, 1e-11)
    find = integrated(diffrax.ImplicitEuler, solver, n, newton, diffrax.ForwardMode())
    both = jax.jit(jax.vmap(lambda rate: jax.jvp(find, (rate,), (1.0,))))
    differences = (both(rates + step)[0] - both(rates - step)[0]) / (2 * step)
    assert_close(both(rates)[1], differences, 1e-5)
