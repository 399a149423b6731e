"""Matrices with PyTorch's values: a 3 × 3 leaf with its dense twin, and a tridiagonal one."""

import torch

import sparsa

DENSE = torch.tensor([[0, 0.2, 0], [-0.3, 0, 0.5], [0, 0.7, 0.1]], dtype=torch.float64)
X = torch.arange(9.0, dtype=torch.float64).reshape(3, 3).cos() + 2


def matrix():
    return sparsa.to_sparse(DENSE, layout="csr").requires_grad_()


def chain(order, diagonal=4.0):
    ones = torch.ones(order, dtype=torch.float64)
    return sparsa.diags([-ones[1:], diagonal * ones, -ones[1:]], [-1, 0, 1])
