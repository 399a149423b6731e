"""A 3 × 3 sparse leaf of PyTorch, its dense twin, and a dense operand."""

import torch

import sparsa

DENSE = torch.tensor([[0, 0.2, 0], [-0.3, 0, 0.5], [0, 0.7, 0.1]], dtype=torch.float64)
X = torch.arange(9.0, dtype=torch.float64).reshape(3, 3).cos() + 2


def matrix():
    return sparsa.to_sparse(DENSE, layout="csr").requires_grad_()
