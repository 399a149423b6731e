"""Functions of `torch` called on sparse tensors."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sparsa
from support.operands import assert_close
from support.torch_samples import DENSE, X, matrix

SPELLINGS = [
    lambda a: [torch.matmul(a, X), torch.matmul(X, a), torch.mm(a, X), torch.mv(a, X[0])],
    lambda a: [X @ a, X.mm(a), X.matmul(a), torch.sparse.mm(a, X), torch.mm(a, a)],
    lambda a: [torch.bmm(a[None], X[None]), torch.addmm(X, a, X, beta=2), F.linear(X, a, X[0])],
    lambda a: [X + a, X - a, X * a, a / X, torch.add(a, a, alpha=2), torch.sub(X, a)],
    lambda a: [torch.mul(2, a), torch.div(a, 2), torch.pow(a, 2), torch.neg(a), torch.abs(a)],
    lambda a: [torch.sin(a), torch.arctan(a), torch.relu(a), F.relu(a), F.leaky_relu(a, 0.1)],
    lambda a: [F.gelu(a), F.elu(a), F.dropout(a, 0.5, False), torch.clamp(a, max=0.3)],
    lambda a: [torch.sum(a), torch.sum(a, dim=0), torch.mean(a, 1, True), torch.amax(a, 0)],
    lambda a: [torch.max(a), torch.norm(a), torch.linalg.norm(a), torch.linalg.vector_norm(a, 1)],
    lambda a: [a.sum(axis=0), a.mean(axis=1, keepdims=True), a.amin(axis=0), a.amax(axis=1)],
    lambda a: [
        torch.sum(a, axis=1),
        torch.cat([a, a], axis=1),
        a.to(torch.half).mean(dtype=X.dtype),
    ],
    lambda a: [torch.t(a), torch.transpose(a, 0, 1), torch.permute(a, (1, 0)), torch.trace(a)],
    lambda a: [torch.reshape(a, (9,)), torch.unsqueeze(a, 0), torch.squeeze(a), torch.clone(a)],
    lambda a: [torch.tril(a), torch.triu(a, 1), torch.diagonal(a), torch.kron(a, a)],
    lambda a: [torch.cat([a, a], dim=1), torch.stack([a, a]), torch.block_diag(a, a)],
    lambda a: [torch.index_select(a, 0, torch.tensor([2, 2])), torch.real(a), X.clone().add_(a)],
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_torch_functions_match_the_dense_twin(spelling):
    assert_close(spelling(matrix()), spelling(DENSE))


def test_functions_of_torch_sparse():
    a = matrix()
    assert_close([torch.sparse.sum(a), torch.sparse.sum(a, 1)], [DENSE.sum(), DENSE.sum(1)])
    for softmax in (torch.sparse.softmax, torch.softmax, F.softmax):
        assert_close(softmax(a, dim=1), a.softmax(1))
    assert_close(torch.sparse.mm(a, X, "amax"), sparsa.matmul(a, X, "amax"))
    assert_close(torch.sparse.sampled_addmm(a, X, X), DENSE + X @ X * (DENSE != 0))
    assert_close(torch.sparse.spsolve(a, X[0]), torch.linalg.solve(DENSE, X[0]))
    assert_close(X.sparse_mask(a), X * (DENSE != 0))
    assert a.to_sparse(layout=torch.sparse_bsc).layout == "bsc"


def test_to_takes_other_tensors_and_non_blocking():
    assert matrix().to("cpu", torch.float32, non_blocking=True).dtype == torch.float32
    assert matrix().to(np.dtype("float32")).dtype == torch.float32
    assert matrix().to(sparsa.eye(2, dtype="float32")).dtype == torch.float32


@pytest.mark.parametrize(
    "call",
    [
        torch.cumsum,
        torch.linalg.inv,
        torch.exp,
        torch.sigmoid,
        F.softplus,
        np.asarray,
        torch.as_tensor,
    ],
)
def test_nothing_densifies_silently(call):
    with pytest.raises((TypeError, ValueError), match="to_dense"):
        call(matrix(), *([0] if call is torch.cumsum else []))


def test_an_unsupported_function_suggests_a_call_that_works():
    a = sparsa.to_sparse(torch.eye(9) * torch.arange(1.0, 10))
    for f in (torch.matrix_exp, torch.lobpcg, torch.linalg.inv, lambda a: torch.cumsum(a, 0)):
        with pytest.raises(TypeError, match="give it `to_dense") as caught:
            f(a)
        assert "map_values" not in str(caught.value)
        assert f(a.to_dense()) is not None
    for f in (torch.erfc, torch.special.i0, torch.nn.functional.softplus):
        with pytest.raises(TypeError, match="map_values"):
            f(a)
        assert_close(a.map_values(f).values(), f(a.values()))
    with pytest.raises(TypeError, match=r"`to_scipy`.*scikit-learn"):
        np.asarray(a)
