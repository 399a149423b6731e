"""What a user of PyTorch would write for a device without Sparsa."""

from typing import Any

import torch
from torch import Tensor


class CsrProduct:
    """`A @ x` on a fixed pattern, with every product by `torch.sparse`, which is cuSPARSE on CUDA.

    Autograd's own backward pass would form the dense matrix. This one takes a sampled product, and
    a product with the transpose, whose indices are sorted beforehand.
    """

    def __init__(self, rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> None:
        """The entries must be sorted by row and then by column."""
        self.shape, self.order = shape, columns.argsort(stable=True).int()
        self.indices = _compressed(rows, shape[0]), columns.int()
        self.transposed = _compressed(columns[self.order], shape[1]), rows[self.order].int()

    def matrix(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(*self.indices, values, self.shape, check_invariants=False)

    def transpose(self, values: Tensor) -> Tensor:
        moved, shape = values.index_select(0, self.order), self.shape[::-1]
        return torch.sparse_csr_tensor(*self.transposed, moved, shape, check_invariants=False)

    def __call__(self, values: Tensor, x: Tensor) -> Tensor:
        # The sampled product has no kernel for 16-bit floats.
        dtype = torch.promote_types(x.dtype, torch.float32)
        return _Product.apply(self, values.to(dtype), x.to(dtype)).to(x.dtype)


def _compressed(rows: Tensor, count: int) -> Tensor:
    return torch.searchsorted(rows, torch.arange(count + 1, device=rows.device), out_int32=True)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: CsrProduct, values: Tensor, x: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(values, x)
        return torch.mm(pattern.matrix(values), x)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[None, Tensor, Tensor]:
        pattern, (values, x), cotangent = ctx.pattern, ctx.saved_tensors, cotangent.contiguous()
        sampled = torch.sparse.sampled_addmm(pattern.matrix(values), cotangent, x.T, beta=0)
        return None, sampled.values(), torch.mm(pattern.transpose(values), cotangent)


def product(rows: Tensor, columns: Tensor, values: Tensor, x: Tensor, reduce: str) -> Tensor:
    terms = values[:, None] * x.index_select(0, columns)
    if reduce == "sum":
        return torch.zeros_like(x).index_add(0, rows, terms)
    index = rows[:, None].expand_as(terms)
    return torch.zeros_like(x).scatter_reduce(0, index, terms, reduce, include_self=False)


def attention(rows: Tensor, columns: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention by gathers, on arrays of the shape `(nodes, heads, depth)`."""
    scores = (q.index_select(0, rows) * k.index_select(0, columns)).sum(-1) / q.shape[-1] ** 0.5
    peaks = scores.new_zeros(q.shape[:2]).scatter_reduce(
        0, rows[:, None].expand_as(scores), scores.detach(), "amax", include_self=False
    )
    powers = (scores - peaks.index_select(0, rows)).exp()
    weights = powers / torch.zeros_like(peaks).index_add(0, rows, powers).index_select(0, rows)
    return torch.zeros_like(v).index_add(0, rows, weights[..., None] * v.index_select(0, columns))
