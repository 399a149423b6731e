"""`sparsa.linalg`: shapes, types, errors, higher derivatives and cost. The table has the modes."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.linalg import LinAlgError
from torch import func

import sparsa
from sparsa.linalg import factorize, logdet, slogdet, solve, solve_triangular
from support import ROOT
from support.operands import LAYOUTS, assert_close
from support.torch_samples import chain


def matrix(rows):
    return sparsa.to_sparse(torch.tensor(rows, dtype=torch.float64)).requires_grad_()


def dominant(shape, dtype=torch.float64):
    """A dense batch of Hermitian positive definite matrices with different zeros."""
    generator = torch.Generator().manual_seed(0)
    entries = torch.rand(shape, generator=generator, dtype=dtype)
    entries = entries * (torch.rand(shape, generator=generator) < 0.3)
    return entries + entries.mH + 2 * shape[-1] * torch.eye(shape[-1])


METHODS = ("auto", "cholesky", "ldl", "lu", "cg", "minres", "bicgstab", "gmres")


def test_the_known_case():
    a, b = matrix([[2, 1], [0, 4]]), torch.tensor([4.0, 8.0], requires_grad=True)
    x = solve(a, b)
    x.sum().backward()
    assert_close([x, b.grad, a.grad.values()], [[1, 2], [0.5, 0.125], [-0.5, -1, -0.25]])
    assert a.grad.pattern is a.pattern


def forms(dense):
    """The tensor with each run of its dimensions sparse, and a matrix in each layout."""
    for start in range(dense.ndim):
        for end in range(start + 1, dense.ndim + 1):
            others = [dim for dim in range(dense.ndim) if not start <= dim < end]
            mask = sparsa.to_sparse((dense != 0).sum(others) if others else dense != 0)
            values = dense[(slice(None),) * start + tuple(mask.indices())]
            tensor = mask.with_values(values, batch_dims=start)
            yield tensor
            if end - start == 2:
                yield from (tensor.to_sparse(layout=layout) for layout in LAYOUTS[1:])


@pytest.mark.parametrize(
    ("batch", "rhs"),
    [
        ((), (4,)),
        ((), (4, 0)),
        ((), (2, 3, 4, 2)),
        ((2,), (4,)),
        ((2,), (2, 4)),
        ((4,), (4, 4)),
        ((1,), (3, 4, 2)),
        ((0,), (4, 2)),
        ((2, 3), (2, 3, 4)),
        ((2, 1), (5, 1, 3, 4, 2)),
        ((1, 3), (2, 1, 4, 1)),
    ],
)
def test_shapes_follow_pytorch_in_every_form(batch, rhs):
    dense = dominant((*batch, 4, 4))
    b = torch.rand(rhs, dtype=torch.float64, requires_grad=True)

    def results(module, a, leaf):
        lower = solve_triangular(a, b, upper=False) if module is sparsa else None
        outputs = [
            module.linalg.solve(a, b),
            torch.linalg.solve(a.tril(), b) if lower is None else lower,
            module.linalg.slogdet(a).logabsdet,
        ]
        return outputs, torch.autograd.grad(sum(y.sin().sum() for y in outputs), [leaf, b])

    for a in forms(dense):
        a.requires_grad_()
        assert_close(results(sparsa, a, a.values()), results(torch, a.to_dense(), a.values()))
        assert_close(factorize(a).solve(b), torch.linalg.solve(dense, b))


@pytest.mark.parametrize("method", METHODS)
def test_orders_zero_and_one(method):
    empty = sparsa.to_sparse(np.zeros((0, 0)))
    assert solve(empty, np.zeros((0, 3)), method).shape == (0, 3)
    assert (logdet(empty), tuple(slogdet(empty))) == (0, (1, 0))
    assert_close(solve(sparsa.to_sparse(np.array([[4.0]])), [2.0], method), np.array([0.5]))


@pytest.mark.parametrize("method", METHODS)
def test_types_are_promoted(method):
    a, dense = sparsa.to_sparse(np.array([[2, 1], [1, 3]])), np.array([[2, 1], [1, 3]])
    for b in ([1, 2], [1j, 2], np.float32([1, 2]), sparsa.to_sparse(np.array([0.0, 2.0]))):
        expected = np.linalg.solve(dense, b.to_dense() if hasattr(b, "to_dense") else b)
        found = solve(a, b, method)
        assert found.dtype == expected.dtype
        assert_close(found, expected)
    assert solve(a, torch.ones(2), method).dtype == torch.float32


def test_members_of_a_batch_are_solved_each_to_its_own_scale():
    members = [chain(30), chain(30, 2.5) * 1e-30, chain(30) + sparsa.diags([[1.0]], [29])]
    a, b = sparsa.stack(members), torch.ones(3, 30, dtype=torch.float64)
    b[0] *= 1e30
    for method in ("auto", "bicgstab"):
        assert_close((a @ solve(a, b, method)[..., None])[..., 0] / b, torch.ones(3, 30), 1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_a_gradient_is_not_symmetrised(method):
    a = matrix([[2, 1], [1, 3]])
    dense = a.to_dense()
    outputs = solve(a, torch.tensor([1.0, 0]), method), torch.linalg.inv(dense)[:, 0]
    assert_close(*[torch.autograd.grad(x[1], a.values())[0] for x in outputs])


def test_stored_zeros_without_a_mirror_image_get_their_gradient():
    a = chain(5).extend(sparsa.coo_tensor([[0], [4]], [0.0], (5, 5))).detach().requires_grad_()
    logdet(a).backward()
    assert_close(a.grad, sparsa.sparse_mask(torch.linalg.inv(a.to_dense()).T, a).to_dense())


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_derivatives_of_fourth_order_in_every_mix_of_modes(dtype):
    a = sparsa.to_sparse(dominant((4, 4), dtype).roll(1, 0) / 8)
    b, values = torch.ones(4, dtype=dtype), a.values()

    def ours(a):
        return slogdet(a).logabsdet + solve(a, b).real.sum()

    def theirs(a):
        rest, total = a.to_dense().roll(-1, 0), 0
        system = torch.cat([rest, b[:, None]], 1)
        for k in range(4):
            total = total + system[k, k].abs().log()
            row, unit = system[k] / system[k, k], torch.eye(4)[k]
            system = system - torch.outer(system[:, k] - unit, row)
        return total + system[:, 4].real.sum()

    def derivative(f, modes):
        # Each level has its own direction, so that a wrong order of factors shows.
        def moved(*ts):
            steps = [t * (values * (k + 2) * 7).cos() for k, t in enumerate(ts)]
            return f(a.with_values(values + sum(steps)))

        for level, mode in enumerate(modes):
            moved = mode(moved, level)
        return moved(*torch.zeros(4, dtype=torch.float64))

    r, f = func.grad, func.jacfwd
    expected = derivative(theirs, (r, r, r, r))
    for modes in [(r, r, r, r), (f, f, f, f), (r, f, r, f), (f, r, f, r), (f, f, f, r)]:
        assert_close(derivative(ours, modes), expected)


def test_gradients_of_a_vmapped_solve_sum_over_what_was_shared():
    a, b = sparsa.to_sparse(dominant((4, 4))), torch.rand(3, 4, dtype=torch.float64)

    def shared(solver):
        def total(values, b):
            many_b = func.vmap(lambda b: solver(a.with_values(values), b))(b)
            many_a = func.vmap(lambda k: solver(a.with_values(values * k), b[0]))(b[:, 0] + 1)
            return (many_a + many_b).sin().sum()

        return func.grad(total, (0, 1))(a.values(), b)

    assert_close(shared(solve), shared(lambda a, b: torch.linalg.solve(a.to_dense(), b)))


def test_determinants_follow_numpy():
    cases = [
        [[0, 1], [1, 0]],
        [[2, 2], [2, 2]],
        [[1, 2], [0, 0]],
        [[0, 0], [0, 0]],
        [[1j, 1], [0, 2]],
    ]
    for rows in map(np.array, cases):
        assert_close(slogdet(sparsa.to_sparse(rows)), np.linalg.slogdet(rows))
    batch = np.array(cases[:4], float)
    assert_close(slogdet(sparsa.to_sparse(batch)), np.linalg.slogdet(batch))
    assert_close(logdet(sparsa.to_sparse(batch[0] + 0j)), np.pi * 1j)


def test_a_determinant_needs_no_usable_inverse_and_does_not_overflow():
    a = sparsa.diags([np.full(3000, 1e200), np.full(2999, -3e200)], [0, 1])
    assert_close([logdet(a), *slogdet(a)], [3000 * np.log(1e200), 1, 3000 * np.log(1e200)])


def test_functions_of_torch_linalg():
    a, b = matrix([[2, 1], [0, 4]]), torch.ones(2, 1, dtype=torch.float64)
    for f in (
        lambda a: torch.linalg.solve(a, b),
        lambda a: torch.linalg.solve_triangular(a, b, upper=True),
        lambda a: torch.linalg.lstsq(a, b).solution,
        torch.logdet,
        torch.slogdet,
        torch.linalg.slogdet,
    ):
        assert_close(f(a), f(a.to_dense()))


@pytest.mark.parametrize(
    ("rows", "method", "cause"),
    [
        ([[1, 2], [2, 4]], "auto", "singular"),
        ([[1, 2], [0, 0]], "lu", "singular: row 1 is zero"),
        ([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]], "auto", "singular"),
        ([[1, 2], [2, 1]], "cholesky", "not positive definite"),
        ([[1, 2], [2, 1]], "cg", "not positive definite"),
        ([[2, 0], [1, 2]], "cholesky", "not Hermitian"),
        ([[2, 0], [1, 2]], "cg", "not Hermitian"),
        ([[1, 1], [1, 1]], "bicgstab", "bicgstab did not converge"),
        *[([[1, np.nan], [0, 1]], method, r"non-finite value at \(0, 1\)") for method in METHODS],
    ],
)
def test_numerical_failures_name_their_cause(rows, method, cause):
    a, b = matrix(rows), torch.eye(len(rows))[0]
    with pytest.raises(LinAlgError, match=f"solve: .*{cause}"):
        solve(a, b, method)
    with pytest.raises(LinAlgError, match=cause):
        factorize(a, method).solve(b)


def test_failures_of_the_other_operations():
    singular = matrix([[1, 2], [2, 4]])
    for cause, f in {
        "factorize: the matrix is singular": lambda: factorize(singular),
        "logdet: the matrix is singular": lambda: logdet(singular),
        "logdet: .*negative determinant": lambda: logdet(matrix([[0, 1], [1, 0]])),
        "slogdet: .*non-finite": lambda: slogdet(matrix([[np.inf]])),
        "slogdet: the matrix is singular": lambda: slogdet(singular)[1].backward(),
        "solve: matrix 1 of the batch": lambda: solve(matrix([[[1]], [[0]]]), [1.0]),
        "diagonal is zero in row 1": lambda: solve_triangular(
            matrix([[1, 0], [1, 0]]), [1, 1], False
        ),
    }.items():
        with pytest.raises(LinAlgError, match=cause):
            f()


def test_the_other_triangle_is_not_even_checked():
    assert_close(solve_triangular(matrix([[2, np.nan], [1, 1]]), [2, 3], upper=False), [1, 2])


@pytest.mark.parametrize("method", ["cg", "bicgstab"])
def test_an_iteration_can_fail_in_the_backward_pass_alone(method):
    b = torch.zeros(50, dtype=torch.float64, requires_grad=True)
    x = solve(chain(50), b, method, maxiter=3)
    with pytest.raises(LinAlgError, match=r"did not converge .*gradient.* after 3 iterations"):
        x.sum().backward()


def test_bad_arguments():
    a, b = matrix([[2, 1], [0, 4]]), np.ones(2)
    wide = matrix([[1, 2, 3], [4, 5, 6]])
    for error, message, f in [
        (ValueError, "solve: A has shape .*square", lambda: solve(wide, b)),
        (ValueError, "solve_triangular: .*square", lambda: solve_triangular(wide, b, True)),
        (ValueError, "factorize: .*square", lambda: factorize(wide)),
        (ValueError, "logdet: .*square", lambda: logdet(wide[0])),
        (ValueError, "slogdet: .*square", lambda: slogdet(wide)),
        (ValueError, "as many rows", lambda: solve(a, np.ones(3))),
        (ValueError, "as many rows", lambda: solve(a, 1.0)),
        (ValueError, "broadcast", lambda: solve(sparsa.stack([a, a]), np.ones((3, 2, 1)))),
        (ValueError, 'solve: method is "qr"', lambda: solve(a, b, "qr")),
        (ValueError, 'factorize: method is "qr"', lambda: factorize(a, "qr")),
        (ValueError, "need cg, minres, bicgstab or gmres", lambda: solve(a, b, rtol=1e-3)),
        (ValueError, "rtol is NaN", lambda: solve(a, b, "cg", rtol=np.nan)),
        (ValueError, "maxiter is -1", lambda: solve(a, b, "cg", maxiter=-1)),
        (TypeError, "must be sparse", lambda: solve(np.eye(2), b)),
        (MemoryError, "logdet", lambda: logdet(sparsa.coo_tensor([[0], [0]], [1], (2**50, 2**50)))),
    ]:
        with pytest.raises(error, match=message):
            f()


def test_a_compiled_graph_solves_with_each_new_set_of_values():
    a, b = sparsa.to_sparse(dominant((4, 4))), torch.ones(4, dtype=torch.float64)

    def f(values, rtol):
        matrix = a.with_values(values)
        return factorize(matrix).solve(solve(matrix, b, "cg", rtol=rtol)).sum() + logdet(matrix)

    torch.compiler.reset()
    compiled = torch.compile(f, fullgraph=True, backend="aot_eager")
    inputs = [((a.values() * k).requires_grad_(), 10.0**-k) for k in (1, 7, 13)]
    # All forward passes run first, so each backward pass needs factors that were replaced.
    outputs = [[g(*given) for given in inputs] for g in (compiled, f)]
    assert_close(*[(y, torch.autograd.grad(sum(y), [v for v, _ in inputs])) for y in outputs])


def test_memory_stays_in_proportion_to_the_fill():
    script = """if True:
        import resource, torch, sparsa
        from sparsa.linalg import logdet, solve, solve_triangular
        ones = torch.ones(100_000, dtype=torch.float64)
        for upper in (-1, -2):
            a = sparsa.diags([-ones[1:], 4 * ones, upper * ones[1:]], [-1, 0, 1]).requires_grad_()
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            (solve(a, ones).sum() + solve_triangular(a, ones, True).sum()).backward()
            (gradient,) = torch.autograd.grad(logdet(a), a.values())
            assert abs(gradient @ a.values() - len(ones)) < 1e-6
            assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_topology_example_stiffens_its_beam_with_the_same_material():
    example = runpy.run_path(str(ROOT / "examples/topology.py"))
    beam, solid = example["Beam"](24, 8), torch.ones(24 * 8, dtype=torch.float64)
    # Beam theory, with shear: the half beam is a cantilever of length 24 and depth 8.
    assert beam.compliance(solid) == pytest.approx(4 * 3**3 + 1.2 * 2.6 * 3, rel=0.1)
    density, history = example["optimise"](24, 8, steps=20, volume=0.5)
    assert density.mean() == pytest.approx(0.5, abs=1e-4)
    assert history[-1] < history[0] / 3
