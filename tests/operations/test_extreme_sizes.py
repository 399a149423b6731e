"""Empty tensors, very long rows, and shapes that no dense array could have."""

import math

import numpy as np
import pytest
import torch

import sparsa
from support.operands import assert_close, every_layout


@every_layout
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (3, 4)])
def test_empty_tensors(layout, shape):
    a = sparsa.to_sparse(torch.zeros(shape), layout=layout).requires_grad_()
    zeros, x = torch.zeros(shape[0]), torch.ones(shape[1], 2, requires_grad=True)
    results = [a.sum(1), a.mean(1, stored=True), a.amax(1), a.norm(2, 1), a.softmax(1).sum(1)]
    results += [(a @ x)[:, 0], (a @ a.T).sum(1), sparsa.matmul(a, x, "amax")[:, 0]]
    assert_close(results, [zeros] * len(results))
    assert_close(a.logsumexp(1), zeros - math.inf)
    sum(results).sum().backward()
    assert a.grad.nnz == 0 and not x.grad.any()


def test_one_very_long_row():
    n = 3_000_000
    a = sparsa.csr_tensor([0, 0, n, n], np.arange(n), np.full(n, 0.1, np.float32))
    assert_close(a.sum(1), np.array([0, n / 10, 0]), 1e-5)
    assert_close(a.softmax(1).values().astype(float).sum(), 1, 1e-5)
    assert_close(a.to(np.float64) @ np.ones(n), np.array([0, n / 10, 0]), 1e-7)


def test_shapes_whose_product_passes_2_to_the_64():
    n = 2**40
    indices = [[n - 1, 0, n - 1], [5, 5, n - 2], [n - 3, 7, 0]]
    a = sparsa.coo_tensor(indices, [1.0, 2.0, 3.0], (n, n, n), requires_grad=True)
    reshaped = a.reshape(2**60, -1)
    assert divmod((n - 1) * n * n + 5 * n + n - 3, 2**60) in zip(
        *reshaped.indices().tolist(), strict=True
    )
    assert reshaped.reshape(n, n, n).pattern == a.pattern
    matrix = a.sum(2)
    results = [a[-1, 5, -3], (matrix @ matrix.T).sum(), (a + a.permute(2, 1, 0)).amax()]
    results += [
        a[::2, 5:6].sum(),
        matrix.softmax(1).sum(),
        (a * a[:1]).sum(),
        a.mean() * float(n) ** 3,
    ]
    assert_close(results, [1, 18, 3, 2, 2, 4, 6], 1e-6)
    results[1].backward()
    assert a.grad.values().tolist() == [6, 6, 6]
    assert str(n) in repr(a)


def test_a_result_too_large_for_memory_is_an_error():
    n = 10**6
    column = sparsa.coo_tensor([np.arange(n), np.zeros(n, int)], np.ones(n), (n, 1))
    a, huge = sparsa.eye(n, dtype=torch.float32), sparsa.coo_tensor([[0], [0]], [1.0], (2**50, 2))
    calls = [
        a.to_dense,
        lambda: a + torch.ones(1),
        lambda: column @ column.T,
        lambda: column * column.T,
    ]
    calls += [lambda: sparsa.kron(a, a), lambda: column + column.T, lambda: sparsa.eye(2**50)]
    calls += [lambda: huge.sum(1), lambda: huge @ np.ones(2), lambda: huge.to_sparse(layout="csr")]
    calls += [lambda: column[:, np.zeros(n, int)]]
    for call in calls:
        with pytest.raises(MemoryError):
            call()


HUGE = 2**40


def test_nothing_is_dense_where_an_operand_broadcasts():
    a = sparsa.coo_tensor([[1, HUGE - 1], [2, 5]], [3.0, -4.0], (HUGE, HUGE))
    row = sparsa.coo_tensor([[0], [5]], [True], (1, HUGE))
    assert ((a != 0) & row).values().tolist() == [True]
    assert a.masked_fill(row, 0).values().tolist() == [3, 0]
    assert a.where(row, 0).values().tolist() == [-4]
    assert a.filter(row).indices().tolist() == [[HUGE - 1], [5]]
    assert a.keep_topk(1, 0).nnz == 2
    assert a[a < 0].to_dense().tolist() == [-4]
    assert a.nonzero().tolist() == [[1, 2], [HUGE - 1, 5]]
    assert a.index_put((7, 7), 1).nnz == 3
    assert (bool(a.any()), bool(a.all()), int(a.count_nonzero()), a.prod()) == (True, False, 2, 0)
    assert a.equal(a.T.T) and not a.allclose(a.T)
    assert a[1].topk(3).indices.tolist() == [2, 0, 1]
    for dense_result in (lambda: a.argmax(1), lambda: a.diagonal_scatter(1), lambda: a.topk(1)):
        with pytest.raises(MemoryError):
            dense_result()
