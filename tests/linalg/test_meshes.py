"""Unstructured meshes: dissection, complex symmetry, batches of small systems, and eigenpairs."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
import torch
from numpy.linalg import LinAlgError

from sparsa.linalg import eigsh, selected_inverse, slogdet, solve
from support import meshes
from support.meshes import mesh
from support.operands import assert_close
from support.problems import scattered, wave

from .test_solvers import ours


def damped(own):
    return meshes.helmholtz(own, 0.1)


EQUATIONS = [meshes.diffusion, meshes.elasticity, meshes.helmholtz, meshes.advection, damped]


@pytest.mark.parametrize("equation", [*EQUATIONS, meshes.stokes])
@pytest.mark.parametrize("sides", [(1, 1), (1, 1, 1)])
def test_a_dissected_mesh_has_the_solution_and_the_determinant_of_superlu(equation, sides):
    matrix = equation(mesh(200 if equation is meshes.stokes else 1_400, *sides))
    # A second component, and a row that touches all of the first.
    matrix = sp.block_diag([matrix, sp.eye_array(3)], format="lil")
    matrix[-1, :-3] = matrix[:-3, -1] = 1e-3
    theirs, b = scipy.sparse.linalg.splu(matrix.tocsc()), wave(matrix.shape[0])
    a = ours(matrix.tocsr())
    assert_close(solve(a, matrix @ b), b, 1e-7)
    assert_close(slogdet(a).logabsdet, np.log(abs(theirs.U.diagonal())).sum())


@pytest.mark.parametrize("method", ["auto", "ldl"])
@pytest.mark.parametrize("has_diagonal", [False, True])
def test_a_complex_symmetric_matrix_and_its_gradients(method, has_diagonal):
    half = sp.triu(scattered(120, 120, 8, dtype=complex), 1)
    matrix = damped(mesh(150, 1, 1)) if has_diagonal else sp.csr_array(half + half.T)
    a, twin = (
        ours(matrix, "torch").requires_grad_(),
        torch.tensor(matrix.toarray(), requires_grad=True),
    )
    b, stored = torch.tensor(wave(len(twin), 2) @ [1, 1j]), twin != 0
    pairs = [
        (solve(a, b, method), torch.linalg.solve(twin, b)),
        (torch.mul(*slogdet(a, method)), torch.mul(*torch.linalg.slogdet(twin))),
        (selected_inverse(a, method).to_dense(), twin.inverse() * stored),
    ]
    for found, expected in pairs:
        assert_close(found, expected)
    weights = torch.tensor(wave(*twin.shape))
    for side in zip(*pairs, strict=True):
        (side[0].real.sum() + side[1].abs() + (side[2] * weights).imag.sum()).backward()
    assert_close(a.grad, twin.grad * stored, 1e-7)
    with pytest.raises(LinAlgError, match="Hermitian"):
        solve(ours(sp.csr_array(matrix + sp.triu(matrix, 1))), b, "ldl")


@pytest.mark.parametrize("equation", EQUATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_systems_in_a_batch_have_the_bits_that_they_have_alone(equation, dtype):
    matrix = equation(mesh(50, 1, 1))
    a, entries = ours(matrix), matrix.tocoo()
    values = (
        matrix.data
        * (2 + wave(21, 1))
        * np.where(entries.row == entries.col, 1 + wave(21, 1) ** 2, 1)
    )
    # One is indefinite, one unsymmetric, one needs pivoting, and two have no solution.
    values[0] *= -1
    values[5, 1] *= 3
    values[9] *= np.where(entries.row == entries.col, 1e-4, 1)
    values[10], values[20, 2] = 0, np.nan
    values = values.astype(np.result_type(dtype, 1j) if equation is damped else dtype)
    b = wave(matrix.shape[0]).astype(dtype)
    together = solve(a.with_values(values, batch_dims=1), b, on_failure="nan")
    alone = [solve(a.with_values(own), b, on_failure="nan") for own in values]
    np.testing.assert_array_equal(together, alone)
    assert np.isnan(together).any(1).nonzero()[0].tolist() == [10, 20]
    for k in 0, 1, 5, 9, 19:
        dense = a.with_values(values[k]).to_dense()
        assert (
            abs(dense @ together[k] - b)
            <= 200 * np.finfo(dtype).eps * (abs(dense) @ abs(together[k]) + abs(b))
        ).all()


@pytest.mark.parametrize("outlier", [0.0, 30.0, 1e7])
def test_a_long_search_keeps_its_vectors_orthogonal(outlier):
    """It leaves out most reorthogonalisations. The two copies make every eigenvalue double."""
    half = meshes.diffusion(mesh(2_400, 1, 1))
    half += sp.csr_array(([outlier], ([7], [7])), half.shape)
    matrix = sp.block_diag([half, half], format="csr")
    values, vectors = eigsh(ours(matrix), 6, which="LA")
    assert_close(values, np.sort(scipy.sparse.linalg.eigsh(half, 3, which="LA")[0]).repeat(2))
    assert_close(vectors.T @ vectors, np.eye(6), 1e-13)
    assert_close(matrix @ vectors / values, vectors)
