"""Code written for `torch.sparse` or SciPy, with only the constructor changed."""

import importlib.util
import pickle
import re

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import torch

import sparsa
from support.operands import assert_close

DENSE = np.array([[4.0, 1, 0, 0], [1, 5, 0, -2], [0, 0, 3, 0], [0, -2, 0, 6]])
# The oldest Python that we accept has no JAX that we accept.
BCOO = (
    [importlib.import_module("jax.experimental.sparse").BCOO]
    if importlib.util.find_spec("jax")
    else []
)
X = np.arange(8.0).reshape(4, 2) - 3


def plain(x):
    """Any library's result as dense arrays and numbers."""
    if isinstance(x, (tuple, list)):
        return [plain(each) for each in x]
    if scipy.sparse.issparse(x):
        return x.toarray()
    return x.to_dense() if hasattr(x, "to_dense") else x


TORCH = """
A.is_sparse, A.is_cuda, A.is_leaf, A.is_coalesced(), A.is_signed(), A.is_same_size(A)
A._nnz(), A._indices(), A._values(), A.element_size(), A.nelement(), A.ndimension()
A.mm(x), A.mv(x[:, 0]), torch.mv(A, x[:, 0]), torch.sparse.mm(A, A), torch.smm(A, x)
A.float(), A.double(), A.bool(), A.int(), A.long(), A.cfloat(), A.cpu(), A.type_as(A.float())
A.to_sparse_csr().crow_indices(), A.to_sparse_csc().row_indices(), A.to_sparse_coo()
A.to_sparse_bsr((2, 2)).values(), A.to_sparse_bsc((2, 1))._nnz(), A.to_sparse_csr().is_sparse_csr
A.sparse_mask(A), x.matmul(x.T).sparse_mask(A), A.narrow_copy(0, 1, 2), A.select(0, 1), A.unbind(1)
torch.hstack([A, A]), torch.vstack([A, A]), torch.dstack([A, A]), torch.hstack([A[0], A[1]])
A.absolute(), A.negative(), A.arctan(), torch.arcsinh(A), A.fix(), A.conj_physical()
A.subtract(A.t()), A.multiply(A), A.divide(2), A.true_divide(4), A.floor_divide(2), A // 2
torch.div(A, 4, rounding_mode="trunc"), torch.pow(A, 2), torch.zeros_like(A), torch.any(A)
torch.sspaddmm(x.to_sparse(), A, x), torch.addmv(x[:, 1], A.to_sparse_csr(), x[:, 0], beta=2)
"""
TORCH_DENSE = """
torch.gt(A, 1), torch.lt(x[:, 0], A), x[:, 0] >= A, torch.ne(A, A.T * 2), torch.equal(A, A)
torch.where(A > 1, A, 0), torch.where(A > 1), torch.maximum(A, -A), torch.min(A.to_dense(), -A)
torch.logical_and(A, A.triu()), (x[:, 0] > 0) & (A > 0), torch.allclose(A.to_dense(), A)
torch.topk(A, 2).values, torch.argmax(A, dim=0), torch.max(A, 1), A.min(), torch.nonzero(A)
torch.var(A, 1), torch.std(A, dim=0, unbiased=False), torch.var(A, False), torch.prod(A, 0)
torch.split(A, 3), torch.chunk(A, 2, 1), torch.flatten(A), torch.narrow_copy(A, 1, -2, 1)
torch.index_put(A, (torch.tensor([0]), torch.tensor([3])), x[0, 0]), torch.count_nonzero(A)
torch.diagonal_scatter(A, x[:, 0]), A.clamp_min(-1), A.swapaxes(0, 1), torch.select(A, 1, -1)
torch.masked_fill(A, A > 3, -1.0), torch.ones(4, 4).masked_fill(A > 3, 0), torch.linalg.norm(A, 1)
torch.masked.amax(A, 1, mask=x[:, 0] > 0), torch.masked.mean(A, 1, mask=A != 0), A.adjoint()
x[:, 0].where(A > 1, 0), (x[:, 0] > 0).where(A != 0, x[:, 1] < 0), x[:, :1].where(A < 0, other=A)
torch.triangular_solve(x, A, transpose=True)[0], torch.broadcast_to(A, (2, 4, 4))
"""
SCIPY = """
A.toarray(), A.todense(), A.tocsr(), A.tocsc(), A.tocoo(), A.tobsr((2, 2)), A.copy(), A.transpose()
A.astype(np.int32), A.dot(x), A.dot(A), A.dot(2), A.multiply(A), A.multiply(x[:, :1]), A.power(2)
A.sum(axis=0), A.mean(axis=1), A.max(), A.count_nonzero()
np.ravel(plain(A.min(axis=0))), np.ravel(A.argmax(axis=1))
A > 1, A != A.T * 2, A.maximum(-A), A.minimum(0), A.conjugate(), x.T @ A, np.float64(2) * A
np.abs(A), np.sin(A), np.sqrt(abs(A)), np.expm1(A), np.rint(A / 3), np.negative(A)
np.sum(A), np.mean(A, axis=0), np.max(A), np.nonzero(A), np.shape(A), np.ndim(A), np.iscomplexobj(A)
spla.cg(A, x[:, 0], rtol=1e-12)[0], spla.gmres(A, x[:, 0], rtol=1e-12)[0], spla.eigsh(A, 2)[0]
spla.lsqr(A[:, :3], x[:, 0])[0], spla.svds(A[:3], 2)[1], spla.aslinearoperator(A * 1j).H @ x
"""


def compare(line, ours, theirs, x):
    found, expected = (
        plain(eval(line, globals(), {"A": a, "x": x, "spla": scipy.sparse.linalg}))
        for a in (ours, theirs)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("line", TORCH.strip().splitlines())
def test_code_written_for_torch_sparse(line):
    theirs = torch.tensor(DENSE).to_sparse()
    options = {"size": (4, 4), "check_invariants": True, "is_coalesced": True}
    ours = sparsa.coo_tensor(theirs.indices(), theirs.values(), **options)
    compare(line, ours, theirs, torch.tensor(X))


@pytest.mark.parametrize("line", TORCH_DENSE.strip().splitlines())
def test_code_written_for_dense_pytorch(line):
    compare(line, sparsa.to_sparse(torch.tensor(DENSE)), torch.tensor(DENSE), torch.tensor(X))


@pytest.mark.parametrize("line", SCIPY.strip().splitlines())
def test_code_written_for_scipy(line):
    theirs = scipy.sparse.csr_array(DENSE)
    compare(line, sparsa.csr_tensor(theirs.indptr, theirs.indices, theirs.data), theirs, X)


def test_numpy_functions_keep_their_own_conventions_or_raise():
    a = sparsa.to_sparse(DENSE)
    found = [np.var(a), np.std(a, 0, ddof=1), np.cbrt(a), np.maximum(0, a), np.where(a > 1, a, 0)]
    assert_close(
        found,
        [DENSE.var(), DENSE.std(0, ddof=1), np.cbrt(DENSE), DENSE.clip(0), DENSE * (DENSE > 1)],
    )
    for f in (np.size, np.trace, np.tril, np.triu, lambda x: np.concatenate([x, x], 1)):
        assert_close(f(a), f(DENSE))
    total = np.ones((4, 4))
    total += a
    assert_close(total, DENSE + 1)
    values = torch.ones(a.nnz, requires_grad=True)
    assert np.sin(a.with_values(values)).requires_grad
    for fills in (np.exp, np.cos, np.isfinite, lambda a: np.add(a, 1), lambda a: np.power(2, a)):
        with pytest.raises(ValueError, match="map_values"):
            fills(a)
    for refused in (np.add.reduce, np.cumsum, np.linalg.inv, lambda a: np.arctan2(a, a)):
        with pytest.raises(TypeError, match="to_dense"):
            refused(a)
    with pytest.raises(ValueError, match="derivative that would be lost"):
        np.cbrt(a.with_values(values))


def test_another_librarys_operand_is_converted_with_its_gradient():
    a, values = sparsa.to_sparse(DENSE), torch.ones(4, dtype=torch.float64, requires_grad=True)
    eyes = [
        scipy.sparse.eye_array(4),
        torch.eye(4, dtype=torch.float64).to_sparse_csr(),
        *[kind.fromdense(np.eye(4)) for kind in BCOO],
    ]
    for eye in eyes:
        found = [
            a + eye,
            a @ eye,
            a.maximum(eye),
            sparsa.sparse_mask(a, eye),
            sparsa.cat([eye, a])[4:],
        ]
        expected = [
            DENSE + np.eye(4),
            DENSE,
            np.maximum(DENSE, np.eye(4)),
            DENSE * np.eye(4),
            DENSE,
        ]
        assert_close(found, expected)
        assert_close([sparsa.linalg.solve(eye, X), sparsa.matmul(eye, X)], [X, X])
    assert_close([eyes[0] + a, eyes[1] @ a], [DENSE + np.eye(4), DENSE])
    (a * torch.sparse_coo_tensor([range(4)] * 2, values)).sum().backward()
    assert values.grad.tolist() == [4, 5, 3, 6]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_numpy_values_are_read_afresh_and_saved_for_the_backward_pass(dtype):
    a, x = sparsa.to_sparse(DENSE), torch.tensor(X, dtype=dtype, requires_grad=True)
    before = a @ x
    a.values()[:] *= 2
    assert before.dtype == dtype
    assert_close([before, x.T @ a], [DENSE @ X, 2 * X.T @ DENSE])
    assert_close(torch.autograd.grad(before.sum(), x)[0][:, 0], DENSE.sum(0))


def test_every_other_attribute_says_what_to_write_and_that_runs():
    a = sparsa.to_sparse(torch.tensor(DENSE))
    owners = (scipy.sparse.csr_array, torch.Tensor, *BCOO)
    names = {name for owner in owners for name in dir(owner) if name[0] != "_"} - {*dir(a)}
    scope = {"torch": torch, "sparsa": sparsa, "i": 0, "j": 0, "axis": 0, "offset": 0, "value": 1}
    scope |= {"values": 1.0, "rows": [0], "cols": [1], "shape": (4, 4), "format": "csr", "other": a}
    scope |= {"dtype": "float32", "mat1": a, "mat2": a, "gradient": a, "hook": print}
    for name in sorted(names):
        with pytest.raises(AttributeError, match="write `") as caught:
            getattr(a, name)
        for line in re.findall(r"`([^`]*)`", str(caught.value)):
            tensor = a.clone().requires_grad_(name in ("backward", "register_hook"))
            if name not in ("volatile", "imag", "name"):
                exec(line.removesuffix("(...)"), {**scope, "A": tensor})
    with pytest.raises(TypeError, match="index_put"):
        a[0, 0] = 1
    with pytest.raises(TypeError, match=r"A = A\.abs\("):
        torch.abs_(a)
    with pytest.raises(AttributeError, match=r"sparsa\.cat\(tensors, 0\)"):
        sparsa.vstack([a, a])
    assert not hasattr(a, "nothing_of_the_kind")


def test_the_masked_reductions_of_dense_tensors_are_as_they_were():
    assert pickle.loads(pickle.dumps(torch.masked.sum)) is torch.masked.sum
    x = torch.tensor(DENSE)
    assert torch.masked.sum(x, 1, mask=x > 1).tolist() == [4, 5, 3, 6]
