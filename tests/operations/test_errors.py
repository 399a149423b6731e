"""The type and the message of the error for each common mistake."""

from fractions import Fraction

import numpy as np
import pytest
import torch

import sparsa
from support.samples import example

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


def test_odd_operands_and_shapes():
    with pytest.raises(TypeError, match="unsupported type"):
        example("csr") * Fraction(1, 2)
    with pytest.raises(ValueError, match="coo_tensor: values is not an array"):
        sparsa.coo_tensor([[0, 1]], [torch.ones(2), torch.ones(3)])
    assert sparsa.coo_tensor([], [], np.array([3, 4])).shape == (3, 4)
