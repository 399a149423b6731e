"""Small PyTorch matrices, for tests whose values and gradients are written out."""

import numpy as np
import torch

import sparsa
from support.operands import assert_close

F64 = torch.float64


def tensor(values):
    return torch.tensor(values, dtype=F64, requires_grad=True)


def leaf(rows, layout):
    """A matrix whose None are unstored."""
    stored = [(i, j, v) for i, row in enumerate(rows) for j, v in enumerate(row) if v is not None]
    i, j, values = zip(*stored, strict=True)
    a = sparsa.coo_tensor([i, j], values, (len(rows), len(rows[0])), dtype=F64)
    return a.to_sparse(layout=layout).detach().requires_grad_()


def diagonal(values, layout):
    return sparsa.diags(values, layout=layout, dtype=F64, requires_grad=True)


def check(output, value, *pairs):
    """Compares a result, and the gradients of (input, expected in row-major order) pairs."""
    assert_close(output, value)
    grads = torch.autograd.grad(output, [given for given, _ in pairs])
    for grad, (given, expected) in zip(grads, pairs, strict=True):
        if isinstance(given, sparsa.SparseTensor):
            assert grad.pattern is given.pattern
            grad = grad.to_sparse(layout="coo").values()
        assert_close(grad, np.array(expected))
