"""Solves, determinants, eigenpairs and least squares."""

import numpy as np
import torch

import sparsa
from sparsa._backends.base import HALF
from support.operands import SMALL, Dense, M, N, Sparse

from .common import A, Entries

OPS = Entries()
op = OPS.add


SQUARE = Sparse((N, N))
SHIFT = sparsa.eye(6) * 5
MIX = np.diag([-1.0, 1, 1, 1, 1, 1])[[0, 2, 3, 1, 4, 5]]
SPARSE_MIX = sparsa.to_sparse(MIX)
GUESS = MIX[:, :2]


def use_torch_constants(monkeypatch):
    """Moves the constants that our side of an entry captures from NumPy to PyTorch."""
    monkeypatch.setitem(globals(), "GUESS", torch.tensor(GUESS))
    for name, value in globals().items():
        if isinstance(value, sparsa.SparseTensor):
            monkeypatch.setitem(globals(), name, value.to_backend("torch"))


def invertible(a):
    """`a` with a dominant diagonal, in its own layout."""
    if isinstance(a, torch.Tensor):
        return a + 5 * torch.eye(6)
    options = {"blocksize": a.pattern.blocksize} if a.layout[0] == "b" else {}
    return (a + SHIFT).to_sparse(layout=a.layout, **options)


def definite(a):
    return invertible((a + a.transpose(-1, -2).conj()) / 2)


def shuffled(a):
    """Invertible, with a negative determinant and zeros on the diagonal."""
    left = torch.tensor(MIX, dtype=a.dtype) if isinstance(a, torch.Tensor) else SPARSE_MIX
    return left @ invertible(a)


def linalg(name, specs, ours, oracle, make=invertible):
    """Adds an operation on `make(a)`. The shift has a fixed size; `test_linalg` has large cases."""
    op(
        name,
        specs,
        lambda a, *rest: ours(make(a), *rest),
        lambda a, *rest: oracle(make(a), *rest),
        dense=True,
    )


def solver(*args, **options):
    return lambda a, b: sparsa.linalg.solve(a, b, *args, **options)


def twice(a, b):
    factors = sparsa.linalg.factorize(a)
    return factors.solve(factors.solve(b))


def weighted(parts):
    return parts.sign * 3 + parts.logabsdet


def solved(a, b):
    """`torch.linalg.solve` mistakes the axes that vmap adds for a batch of vectors."""
    return torch.linalg.inv(a) @ b


RHS = Dense((N, 2))
linalg("solve vector", (SQUARE, Dense((N,))), solver(), solved)
linalg("solve lu", (SQUARE, RHS), solver("lu"), solved, shuffled)
linalg("solve cholesky", (SQUARE, RHS), solver("cholesky"), solved, definite)
linalg("solve cg", (SQUARE, RHS), solver("cg", rtol=1e-14), solved, definite)
linalg("solve bicgstab", (SQUARE, RHS), solver("bicgstab", rtol=1e-14), solved)
linalg("solve heads", (Sparse((N, N), batch=(2,)), Dense((2, 1, N, 1))), solver(), solved)
linalg("solve members", (Sparse((2, N, N)), Dense((N,))), solver(), solved)
linalg("factorize", (SQUARE, RHS), twice, lambda a, b: solved(a, solved(a, b)))
linalg(
    "solve_triangular",
    (SQUARE, RHS),
    lambda a, b: sparsa.linalg.solve_triangular(a, b, upper=True),
    lambda a, b: solved(a.triu(), b),
)
linalg(
    "solve_triangular unit",
    (SQUARE, RHS),
    lambda a, b: sparsa.linalg.solve_triangular(a, b, upper=False, unitriangular=True),
    lambda a, b: solved(a.tril(-1) + torch.eye(6), b),
)


def determinant(a):
    """By elimination in plain arithmetic, whose derivatives are right in every mode."""
    product = 1
    while a.shape[-1]:
        product = product * a[..., 0, 0]
        a = a[..., 1:, 1:] - a[..., 1:, :1] * a[..., :1, 1:] / a[..., :1, :1]
    return product


def log_determinant(a):
    return determinant(a).log()


linalg("logdet", SQUARE, sparsa.linalg.logdet, log_determinant)
linalg("logdet definite", Sparse((N, N), (2,)), sparsa.linalg.logdet, log_determinant, definite)
linalg("logdet members", Sparse((2, N, N)), sparsa.linalg.logdet, log_determinant)
op(
    "slogdet",
    SQUARE,
    lambda a: weighted(sparsa.linalg.slogdet(shuffled(a))),
    lambda a: -determinant(invertible(a)).sgn() * 3 + log_determinant(invertible(a)).real,
    dense=True,
)


def indefinite(a):
    """Hermitian, with eigenvalues of both signs that lie apart."""
    shift = torch.tensor(GRADES) if isinstance(a, torch.Tensor) else SPARSE_GRADES
    return definite(a) + shift


def adjoint(x):
    return x.swapaxes(-1, -2).conj()


def through_samples(a, b):
    """`S Sᴴ b` for the `S` that a sample applies, which is the same in any order of elimination."""
    factors = sparsa.linalg.factorize(a)
    return factors.sample(adjoint(factors.sample(SHIFT / 5)) @ b)


def preconditioned(a, b):
    factors = sparsa.linalg.factorize(a + SHIFT)
    return sparsa.linalg.solve(a, b, "gmres", rtol=1e-14, x0=b, preconditioner=factors)


def with_inverse(a, b):
    return sparsa.linalg.solve(a, b, "cg", rtol=1e-14, preconditioner=(2 * SHIFT - a) / 25)


def with_multigrid(a, b):
    blocks = [sparsa.linalg.amg(a[:4, :4], GUESS[:4], blocksize=2), SHIFT[:2, :2] / 25]
    return sparsa.linalg.solve(a, b, "cg", rtol=1e-14, preconditioner=blocks)


def rebuilt(left, values, right):
    """A matrix that depends on each pair, but not on the phase of a vector."""
    return (left * values[..., None, :] ** 2 / 16) @ right


def lowest(a, m=None, **options):
    values, vectors = sparsa.linalg.eigsh(a, 2, m, **options)
    return rebuilt(vectors, values, adjoint(vectors))


def eigh(a):
    """PyTorch's eigenpairs. Each round of the fixed-point iteration adds an order of derivative."""
    centres, basis = torch.linalg.eigh(a.detach())
    eye = torch.eye(6, dtype=a.dtype)
    change, mixing = basis.mH @ a @ basis - centres[..., None] * eye, eye
    for _ in range(3):
        image = change @ mixing
        values = centres + image.diagonal(0, -2, -1).real
        mixing = eye + (1 - eye) * image / (values[..., None, :] - centres[..., None] + eye)
    return values, basis @ mixing / (mixing * mixing.conj()).real.sum(-2, True).sqrt()


def dense_lowest(a, m=None):
    root = torch.eye(6, dtype=a.dtype) if m is None else torch.linalg.inv(torch.linalg.cholesky(m))
    values, vectors = eigh(root @ a @ root.mH)
    vectors = root.mH @ vectors[..., :2]
    return rebuilt(vectors, values[..., :2], vectors.mH)


def dense_greatest(a):
    values, vectors = eigh(a @ a.mH)
    left, values = vectors[..., -2:], values[..., -2:].sqrt()
    return rebuilt(left, values, left.mH @ a / values[..., None])


def widened(a):
    """Of full rank, with singular values that lie apart."""
    return a + (torch.tensor(WIDE) if isinstance(a, torch.Tensor) else SPARSE_WIDE)


def exponential(a, b):
    term = total = b
    for order in range(1, 24):
        term = a @ term / order
        total = total + term
    return total


GRADES = np.diag([-14, 2, -10, 0, -2, 4]).astype(np.int8)
WIDE = (np.eye(6, 12) * np.array([[3], [8], [3], [3], [6], [3]])).astype(np.int8)
SPARSE_GRADES, SPARSE_WIDE = sparsa.to_sparse(GRADES), sparsa.to_sparse(WIDE)
linalg("solve ldl", (SQUARE, RHS), solver("ldl"), solved, indefinite)
linalg("solve minres", (SQUARE, RHS), solver("minres", rtol=1e-14), solved, indefinite)
linalg("solve with an approximate inverse", (SQUARE, RHS), with_inverse, solved, definite)
linalg(
    "solve_ex",
    (SQUARE, RHS),
    lambda a, b: sparsa.linalg.solve_ex(a, b, "gmres", rtol=1e-14)[0],
    solved,
)
linalg("solve with multigrid", (SQUARE, RHS), with_multigrid, solved, definite)
linalg("solve gmres from older factors", (SQUARE, RHS), preconditioned, solved)
linalg(
    "solve adjoint",
    (SQUARE, RHS),
    lambda a, b: sparsa.linalg.factorize(a, "gmres", rtol=1e-14, preconditioner="ilu").solve(
        b, True
    ),
    lambda a, b: solved(a.mH, b),
)
linalg("sample", (SQUARE, RHS), through_samples, solved, definite)
op(
    "selected_inverse",
    (Sparse((2, N, N)),),
    lambda a: sparsa.sparse_mask(sparsa.linalg.selected_inverse(invertible(a)), a),
    lambda a: torch.linalg.inv(invertible(a)) * a.stored,
    dense=True,
)
op("expm_multiply", (SQUARE, RHS), sparsa.linalg.expm_multiply, exponential, dense=True)
linalg("eigsh", Sparse((N, N), (2,)), lambda a: lowest(a, which="SA"), dense_lowest, indefinite)
op(
    "eigsh generalised",
    (SQUARE, SQUARE),
    lambda a, m: lowest(indefinite(a), definite(m) / 4, sigma=-20),
    lambda a, m: dense_lowest(indefinite(a), definite(m) / 4),
    dense=True,
)
linalg("svds", A, lambda a: rebuilt(*sparsa.linalg.svds(a, 2)), dense_greatest, widened)
linalg(
    "lstsq wide",
    (A, RHS),
    sparsa.linalg.lstsq,
    lambda a, b: a.mH @ solved(a @ a.mH, b),
    widened,
)
op(
    "lstsq damped",
    (Sparse((M, N)), Dense((M,)), Dense((), positive=True)),
    lambda a, b, damp: sparsa.linalg.lstsq(a, b, damp.real),
    lambda a, b, damp: solved(a.mH @ a + damp.real**2 * torch.eye(6, dtype=a.dtype), a.mH @ b),
    dense=True,
)


def least(a):
    return rebuilt(*sparsa.linalg.svds(a, 2, which="SM"))


def dense_least(a):
    values, vectors = eigh(a @ a.mH)
    left, values = vectors[..., :2], values[..., :2].sqrt()
    return rebuilt(left, values, left.mH @ a / values[..., None])


STEPS = {
    width: np.eye(6, width, dtype=np.int8) * np.array([[3], [18], [6], [12], [9], [15]], np.int8)
    for width in (6, SMALL[M])
}
SQUARE_STEPS, WIDE_STEPS = (sparsa.to_sparse(steps) for steps in STEPS.values())


def graded(a):
    """With singular values and eigenvalues that all lie apart."""
    if isinstance(a, torch.Tensor):
        return a + torch.tensor(STEPS[a.shape[-1]])
    return a + (SQUARE_STEPS if a.shape[-1] == 6 else WIDE_STEPS)


def buckled(a, m):
    values, vectors = sparsa.linalg.eigsh(definite(a), 2, indefinite(m), 0.0)
    return rebuilt(vectors, values, adjoint(vectors))


def dense_buckled(a, m):
    root = torch.linalg.inv(torch.linalg.cholesky(definite(a)))
    inverses, vectors = eigh(root @ indefinite(m) @ root.mH)
    chosen = torch.eye(6)[:, [0, 5]].to(a.dtype)
    vectors, inverses = root.mH @ vectors @ chosen, inverses @ chosen.real
    return rebuilt(
        vectors / inverses.abs().sqrt()[..., None, :],
        1 / inverses,
        (vectors / inverses.abs().sqrt()[..., None, :]).mH,
    )


def dominant(a):
    """Depends on two pairs, but not on the phases of their vectors."""
    values, vectors = sparsa.linalg.eigs(a, 2)
    found, xp = rebuilt(vectors, values, adjoint(vectors)).real, a._backend
    # No complex type is as narrow as a 16-bit float.
    return xp.cast(found, xp.dtype(a.values().real)) if xp.dtype(a.values()) in HALF else found


def dense_dominant(a):
    """By a fixed-point iteration, as in `eigh`."""
    a = a * (1 + 0j)
    centres, basis = torch.linalg.eig(a.detach())
    eye = torch.eye(6, dtype=a.dtype)
    change, mixing = torch.linalg.inv(basis) @ a @ basis - centres[..., None] * eye, eye
    for _ in range(3):
        image = change @ mixing
        values = centres + image.diagonal(0, -2, -1)
        mixing = eye + (1 - eye) * image / (values[..., None, :] - centres[..., None] + eye)
    vectors, is_wanted = basis @ mixing, centres.real > 13.5
    vectors = vectors / (vectors * vectors.conj()).real.sum(-2, True).sqrt()
    return rebuilt(vectors, values * is_wanted, vectors.mH).real


linalg("svds least", A, least, dense_least, graded)
linalg("eigs", Sparse((N, N), (2,)), dominant, dense_dominant, graded)
op("eigsh buckling", (SQUARE, SQUARE), buckled, dense_buckled, dense=True)
linalg(
    "eigsh preconditioned",
    SQUARE,
    lambda a: lowest(a, which="SA", v0=GUESS, preconditioner="jacobi"),
    dense_lowest,
    indefinite,
)
