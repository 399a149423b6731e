"""PyTorch: its CSR kernels, which are MKL's, and its dense layers and attention."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from timing import Run

from . import Matrix, autograd, columns
from .autograd import CACHE, LENGTH, RECENT, SINKS, stepping

_csr = partial(torch.sparse_csr_tensor, check_invariants=False)


def _parts(a: Matrix) -> list[torch.Tensor]:
    return [torch.from_numpy(array) for array in (a.indptr, a.indices, a.data)]


def product(a: Matrix, width: int) -> Run:
    tensor, x = _csr(*_parts(a), a.shape), torch.from_numpy(columns(a.shape[1], width))
    return lambda: [tensor @ x]


def step(a: Matrix, width: int) -> Run:
    """What an expert would write: 32-bit indices, a cached transpose and `sampled_addmm`."""
    *structure, values = _parts(a)
    slots = Matrix((np.arange(a.nnz, dtype=np.int32), a.indices, a.indptr), a.shape)
    *transposed, order = _parts(slots.T.tocsr())

    class Tuned(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
            ctx.a = _csr(*structure, values, a.shape)
            ctx.save_for_backward(values, x)
            return ctx.a @ x

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> Any:
            values, x = ctx.saved_tensors
            sampled = torch.sparse.sampled_addmm(
                ctx.a, grad.view(-1, width), x.view(-1, width).T, beta=0
            )
            flipped = _csr(*transposed, values.index_select(0, order), a.shape[::-1])
            return sampled.values(), flipped @ grad

    grad, x = (torch.from_numpy(columns(n, width, seed)) for seed, n in enumerate(a.shape))
    return stepping(Tuned.apply, values, x, grad)


def _chunks(x: torch.Tensor, size: int) -> torch.Tensor:
    """A view of `(1, heads, length, d)` as `(chunks, heads, size, d)`."""
    return x.squeeze(0).unflatten(1, (-1, size)).transpose(0, 1)


def _joined(x: torch.Tensor) -> torch.Tensor:
    return x.transpose(0, 1).flatten(1, 2)[None]


def window(left: int, right: int, train: bool) -> Run:
    """Each chunk of `left` queries meets its own and neighbouring keys. `right` is 0 or `left`."""
    places, count = torch.arange(LENGTH), LENGTH // left
    ahead = places - places[:, None]
    band, span = F.pad((-left <= ahead) & (ahead <= right), (left, right)), 2 * left + right
    allowed = torch.stack([band[k : k + left, k : k + span] for k in range(0, LENGTH, left)])
    bias = torch.where(allowed[:, None], 0, -torch.inf)

    def around(x: torch.Tensor) -> torch.Tensor:
        chunks = _chunks(F.pad(x, (0, 0, left, right)), left)
        return torch.cat([chunks[k : k + count] for k in range(span // left)], 2)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return _joined(F.scaled_dot_product_attention(_chunks(q, left), around(k), around(v), bias))

    return stepping(attend, *autograd.sequence_operands(), train=train)


def blocks(size: int) -> Run:
    def attend(*qkv: torch.Tensor) -> torch.Tensor:
        return _joined(F.scaled_dot_product_attention(*[_chunks(x, size) for x in qkv]))

    return stepping(attend, *autograd.sequence_operands())


def decode(heads: int, shared: int, width: int, new_mask: bool) -> Run:
    q, *cache = autograd.cache_operands(heads, shared, width)

    def make() -> torch.Tensor:
        return torch.cat([torch.arange(SINKS), torch.arange(CACHE - RECENT, CACHE)])

    kept = make()

    def run() -> list[torch.Tensor]:
        keys = make() if new_mask else kept
        k, v = (x.index_select(2, keys) for x in cache)
        return [F.scaled_dot_product_attention(q, k, v, enable_gqa=shared < heads)]

    return run


layer_bfloat16 = partial(autograd.layer_step, lambda layer: layer, torch.bfloat16)
layer_float32 = partial(autograd.layer_step, lambda layer: layer, torch.float32)
model_bfloat16 = partial(autograd.model_step, lambda model: model, torch.bfloat16)
model_float32 = partial(autograd.model_step, lambda model: model, torch.float32)
