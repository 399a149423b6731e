"""Rules of pattern, layout and type, and inputs at the edges."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import sparsa
from support.operands import LAYOUTS, Operand, Sparse, assert_close, densified

every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def example(layout, seed=0, **parts):
    operand = Operand(Sparse((6, 12), **parts), layout, np.random.default_rng(seed))
    return operand.ours(operand.values)


def test_constructors_sort_sum_and_copy():
    indices, values = np.array([[1, 0, 1], [0, 2, 0]]), np.array([1.0, -0.0, 4.0])
    a = sparsa.coo_tensor(indices, values)
    assert (a.shape, a.indices().tolist(), a.values().tolist()) == (
        (2, 3),
        [[0, 1], [2, 0]],
        [0, 5],
    )
    b = sparsa.coo_tensor(a.indices(), a.values())
    assert not np.shares_memory(a.values(), b.values())
    indices[:], a.indices()[:] = 9, 9
    assert a.pattern == b.pattern and hash(a.pattern) == hash(b.pattern)
    assert sparsa.SparseTensor(a.pattern, b.values()).values() is b.values()
    blocks = sparsa.bsc_tensor([0, 3], [1, 0, 1], np.arange(6.0).reshape(3, 1, 2))
    assert (blocks.nnz, blocks.to_dense().tolist()) == (4, [[2, 3], [4, 6]])
    assert blocks.row_indices().tolist() == [0, 1]


def test_the_backend_follows_the_values():
    assert isinstance(sparsa.coo_tensor(torch.tensor([[0]]), [1.0]).values(), np.ndarray)
    assert sparsa.eye(2, dtype=torch.float16).dtype == torch.float16
    assert sparsa.coo_tensor([0], [1], requires_grad=True).values().is_leaf
    x = torch.tensor(2.0, requires_grad=True)
    sparsa.coo_tensor([0, 1], [x, 3 * x]).sum().backward()
    assert x.grad == 4
    a, wide = sparsa.eye(2, dtype=torch.float32), sparsa.eye(2)
    mixed = [a @ np.ones(2), wide @ torch.ones(2), a + wide, np.ones(2) * a, np.float64(2) * a]
    assert [result.dtype for result in mixed] == [torch.float32] * 5


@every_layout
def test_which_layout_and_pattern_a_result_has(layout):
    a, other, x = example(layout), example("csc", 1), np.ones((6, 12))
    keepers = [a.sin(), 2 * a, a * x, a + a, a * a, a.softmax(0), a[:], a.reshape(6, 12)]
    keepers += [sparsa.sparse_mask(other, a), sparsa.sampled_matmul(x[:, :6], x, a), sum([a, a])]
    keepers += [(a * np.ones((2, 1, 1))).sum(0), a + example(layout)]
    assert all(result.pattern is a.pattern for result in keepers)
    assert a.T.layout == {"csr": "csc", "csc": "csr", "bsr": "bsc", "bsc": "bsr"}.get(layout, "coo")
    assert a.T.T.pattern == a.pattern
    inherited = layout if layout in ("csr", "csc") else "coo"
    matrices = [a + other, a * other, a @ other.T, a[1:], a.tril(), a.reshape(12, 6), a.prune(0.5)]
    matrices += [sparsa.cat([a, other]), sparsa.kron(a, other), a.extend(other), a[[0, 0]]]
    assert {result.layout for result in matrices} == {inherited}
    assert {result.layout for result in (a[0], a[None], a.diagonal(), sparsa.stack([a, a]))} == {
        "coo"
    }
    assert (a + other).pattern is (a + other).pattern


def test_when_a_result_is_dense():
    cube, hybrid = sparsa.stack([example("csr")] * 2), example("coo", dense=(2,))
    sparse = [cube.sum(0), cube.amax(1, True), hybrid.sum(2), cube[0, 0], hybrid[0], hybrid[..., 0]]
    dense = [cube.sum((0, 1)), cube.logsumexp(0), hybrid.sum(0), hybrid[0, 0], hybrid[0, 0, [1]]]
    assert all(isinstance(result, sparsa.SparseTensor) for result in sparse)
    assert all(isinstance(result, np.ndarray) for result in dense)


@every_layout
def test_unstored_positions_never_meet_an_infinity(layout):
    a = sparsa.diags([2.0, 3.0], layout=layout)
    x = np.array([[1, math.inf], [math.nan, 1]])
    assert_close(a @ x, np.array([[2, math.inf], [math.nan, 3]]))
    assert_close(a * x, np.diag([2, 3]))
    odd = sparsa.to_sparse(x, layout=layout)
    assert_close(sparsa.sampled_matmul(a, odd, a), np.diag([2, 3]))
    assert_close([odd.amax(1), odd.amin(0)], [x.max(1), x.min(0)])
    assert_close(odd.logsumexp(1), np.array([math.inf, math.nan]))
    assert odd.prune(5).nnz == 2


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


def test_a_grid_of_rows_and_columns_is_never_listed():
    picks = np.arange(0, 10**6, 2)
    assert sparsa.eye(10**6, layout="csr")[np.ix_(picks, picks)].nnz == len(picks)


@every_layout
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "int32", "int64", "uint32"])
def test_integers_and_booleans(layout, dtype):
    a = example(layout).map_values(lambda v: (np.abs(v) * 100).astype(dtype))
    d = a.to_dense()
    for backend in ["numpy"] if dtype == "uint32" else ["numpy", "torch"]:
        b = a.to_backend(backend)
        same = [b @ b.T, b @ d.T, b + b.tril(), b * b.triu(), b.amax(0), b[[1, 1]]]
        assert_close(
            same, [d @ d.T, d @ d.T, d + np.tril(d), d * np.triu(d), d.max(0), d[[1, 1]]], 0
        )
        assert {result.dtype for result in same} == {b.dtype}
        assert_close([b.sum(0), b.mean(), b.norm()], [d.sum(0), d.mean(), np.linalg.norm(d)], 1e-6)
    with pytest.raises(TypeError, match="no gradient"):
        a.to_backend("torch").requires_grad_()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_accumulate_in_single_precision(dtype):
    n = 8192
    ones = torch.ones(n, dtype=dtype, requires_grad=True)
    row = sparsa.coo_tensor([[0] * n, range(n)], ones)
    merged = sparsa.coo_tensor([0] * n, ones)
    sums = [
        row.sum(1),
        row @ ones,
        (row @ row.T).values(),
        merged.values(),
        (16 * row).mean() * 512,
    ]
    assert [total.item() for total in sums] == [n] * 5
    merged[[0] * n].sum().backward()
    assert ones.grad[0] == n


def test_the_norm_has_a_second_derivative_at_a_stored_zero():
    a, v = sparsa.eye(2), torch.tensor([0.0, 2.0], dtype=torch.float64)
    assert_close(torch.func.hessian(lambda v: a.with_values(v).norm())(v), np.diag([0.5, 0]))
    assert_close(torch.func.grad(lambda v: a.with_values(v).norm())(0 * v), np.zeros(2))


A = sparsa.csr_tensor([0, 1, 3], [1, 0, 2], [2.0, -3.0, 5.0])
BAD_INPUT = [
    (
        lambda: sparsa.csr_tensor([0, 1, 3], [0, 0, 1], [1.0, 2.0]),
        ValueError,
        "3 values are needed",
    ),
    (lambda: sparsa.csr_tensor([0, 2, 1], [0], [1.0]), ValueError, r"crow_indices\[1\] is 2"),
    (lambda: sparsa.csc_tensor([1, 1], [0], [1.0]), ValueError, r"ccol_indices\[0\] is 1"),
    (lambda: sparsa.csr_tensor([], [], []), ValueError, "crow_indices"),
    (lambda: sparsa.bsr_tensor([0, 1], [0], [1.0]), ValueError, "blocks, rows, columns"),
    (lambda: sparsa.coo_tensor([[0], [-1]], [1.0], (2, 2)), IndexError, "coo_tensor: index -1"),
    (lambda: sparsa.coo_tensor([[2]], [1.0], (2,)), ValueError, "index 2 is out of range"),
    (lambda: sparsa.coo_tensor([[0.5]], [1.0]), TypeError, "integers are needed"),
    (lambda: sparsa.coo_tensor([[0], [0, 1]], [1.0]), ValueError, "indices is not an array"),
    (lambda: sparsa.coo_tensor([[0]], ["a"]), TypeError, "unsupported type"),
    (lambda: sparsa.coo_tensor([[0]], [1.0], (-1,)), ValueError, "shape is"),
    (lambda: sparsa.coo_tensor([[0]], [[1.0, 2.0]], (1, 3)), ValueError, "values has shape"),
    (lambda: sparsa.diags([[1.0], [1.0]], [0, 0]), ValueError, "offsets"),
    (lambda: sparsa.SparseTensor(A.pattern, np.ones(2)), ValueError, "values has shape"),
    (lambda: A.with_values(np.ones(3), batch_dims=-1), ValueError, "batch_dims"),
    (lambda: A[2], IndexError, "index 2 is out of range for dimension 0"),
    (lambda: A[10**30], IndexError, "out of range"),
    (lambda: A[0, 0, 0], IndexError, "too many"),
    (lambda: A[0.5], IndexError, "integers"),
    (lambda: A[[True]], IndexError, "mask"),
    (lambda: A[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
    (lambda: A[::0], ValueError, "step"),
    (lambda: A @ np.ones(2), ValueError, r"matmul: shapes \[2, 3\] and \[2\]"),
    (lambda: A.with_values(A.to_scipy()), TypeError, "to_sparse"),
    (lambda: sparsa.matmul(A, np.ones(3), "prod"), ValueError, "reduce"),
    (lambda: sparsa.matmul(np.ones(3), np.ones(3)), TypeError, "must be sparse"),
    (lambda: sparsa.sampled_matmul(np.ones((2, 1)), np.ones((1, 2)), A), ValueError, "mask"),
    (lambda: sparsa.sparse_mask(np.ones((2, 3)), np.ones((2, 3))), TypeError, "mask"),
    (lambda: A + np.ones(2), ValueError, "broadcast"),
    (lambda: A + 1, ValueError, "map_values"),
    (lambda: A.cos(), ValueError, "map_values"),
    (lambda: A**0, ValueError, "map_values"),
    (lambda: A / A, ValueError, "map_values"),
    (lambda: 1 / A, ValueError, "map_values"),
    (lambda: A.sum(2), IndexError, "sum: dim 2"),
    (lambda: A.sum((0, -2)), ValueError, "twice"),
    (lambda: A.sum("a"), TypeError, "sum: dim"),
    (lambda: abs(A).to("uint64").amax(), TypeError, "amax: extremes of uint64"),
    (lambda: A.reshape(4, -1), ValueError, "reshape"),
    (lambda: A.to_sparse(layout="ell"), ValueError, "layout"),
    (lambda: A.to_sparse(layout="bsr", blocksize=(2, 2)), ValueError, "multiple"),
    (lambda: A[None].to_sparse(layout="csr"), ValueError, "two sparse dimensions"),
    (lambda: A.ccol_indices(), ValueError, "ccol_indices"),
    (lambda: A.requires_grad_(), TypeError, "to_backend"),
    (lambda: sparsa.cat([]), ValueError, "cat"),
    (lambda: sparsa.cat([A, A.T]), ValueError, "cat: shapes"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_INPUT)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_repr_and_spy():
    import matplotlib

    matplotlib.use("agg")
    assert repr(A).splitlines()[1:] == ["  (0, 1)  2.", "  (1, 0)  -3.", "  (1, 2)  5."]
    assert len(repr(sparsa.eye(10**5)).splitlines()) == 10
    assert A.spy(values=True).images[0].get_array().tolist() == [[None, 2, None], [-3, None, 5]]
    assert sparsa.eye(10**5).spy().images[0].get_array().count() == 512


@pytest.mark.parametrize("other", [0, np.zeros((6, 12)), torch.zeros(6, 12), example("csr")])
def test_comparing_is_by_element_and_not_a_test_of_identity(other):
    a = example("csr")
    expected = np.asarray(a.to_dense()) != np.asarray(densified(other))
    assert_close([a != other, other != a], [expected] * 2)
    assert a not in (None, "auto")
    assert {a: 1}[a] == 1


def test_odd_operands_and_shapes():
    with pytest.raises(TypeError, match="unsupported type"):
        example("csr") * Fraction(1, 2)
    with pytest.raises(ValueError, match="coo_tensor: values is not an array"):
        sparsa.coo_tensor([[0, 1]], [torch.ones(2), torch.ones(3)])
    assert sparsa.coo_tensor([], [], np.array([3, 4])).shape == (3, 4)
