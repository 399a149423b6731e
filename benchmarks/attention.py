"""Attention on graphs, and on the bands and blocks of long sequences."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from inputs import Matrix
from products import Case, needs
from timing import OURS, Result, Run, contest

import sparsa

Results = dict[str, Result]
PRODUCT = "our product at width 128"
GATHERS = "gathers"
LENGTH = 4096


def operands(rows: int, cols: int, heads: int, width: int) -> list[torch.Tensor]:
    """Queries, keys, values and a cotangent, as a layer has them: views of `(n, heads, width)`."""
    return [torch.randn(n, heads, width).transpose(0, 1) for n in (rows, cols, cols, rows)]


def stepping(attend: Callable[..., torch.Tensor], arrays: list[torch.Tensor], back: bool) -> Run:
    leaves = [array.detach().requires_grad_(back) for array in arrays[:3]]

    def step() -> Any:
        y = attend(*leaves)
        return y, *(torch.autograd.grad(y, leaves, arrays[3]) if back else ())

    return step


def on_graph(a: Matrix, heads: int = 8, width: int = 16) -> Results:
    product, arrays = Case(a, heads * width), operands(*a.shape, heads, width)
    mask = product.tensor().pattern
    rows, cols = (torch.from_numpy(index).long() for index in a.tocoo().coords)

    def by_gathers(*arrays: torch.Tensor) -> torch.Tensor:
        needs(12.0 * a.nnz * heads * width)
        q, k, v = (array.transpose(0, 1) for array in arrays)
        scores = (q.index_select(0, rows) * k.index_select(0, cols)).sum(-1) / width**0.5
        zeros, places = torch.zeros(len(q), heads), rows[:, None].expand(-1, heads)
        peaks = zeros.scatter_reduce(0, places, scores.detach(), "amax", include_self=False)
        weights = (scores - peaks.index_select(0, rows)).exp()
        weights = weights / zeros.index_add(0, rows, weights).index_select(0, rows)
        terms = weights[..., None] * v.index_select(0, cols)
        return torch.zeros_like(q).index_add(0, rows, terms).transpose(0, 1)

    contenders = {
        OURS: lambda: stepping(lambda *qkv: sparsa.attention(*qkv, mask), arrays, True),
        GATHERS: lambda: stepping(by_gathers, arrays, True),
    }
    return contest(contenders) | contest({PRODUCT: product.ours})


def _chunks(x: torch.Tensor, size: int) -> torch.Tensor:
    return x.unflatten(1, (-1, size)).transpose(0, 1)


def _window(reach: int, layout: str) -> tuple[Any, Callable[..., torch.Tensor]]:
    """Each chunk of `reach` queries meets three chunks of keys, under a dense mask."""
    places = torch.arange(LENGTH)
    band = (places[:, None] - places).abs() <= reach
    mask = sparsa.to_sparse(band, layout=layout, blocksize=(64, 64) if layout == "bsr" else None)
    padded = F.pad(band, (reach, reach))
    own = [padded[k : k + reach, k : k + 3 * reach] for k in range(0, LENGTH, reach)]
    bias = torch.where(torch.stack(own)[:, None], 0, -torch.inf)

    def around(x: torch.Tensor) -> torch.Tensor:
        chunks = _chunks(F.pad(x, (0, 0, reach, reach)), reach)
        return torch.cat([chunks[:-2], chunks[1:-1], chunks[2:]], 2)

    def dense(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(_chunks(q, reach), around(k), around(v), bias)

    return (mask if layout == "bsr" else mask.pattern), dense


def _blocks(size: int) -> tuple[Any, Callable[..., torch.Tensor]]:
    """Each block attends to itself, which PyTorch computes with no mask and no waste."""
    groups = torch.arange(LENGTH) // size
    mask = sparsa.to_sparse(groups[:, None] == groups, layout="bsr", blocksize=(64, 64))
    return mask.pattern, lambda *qkv: F.scaled_dot_product_attention(
        *[_chunks(x, size) for x in qkv]
    )


SEQUENCES = {
    "window of 64, csr": lambda: _window(64, "csr"),
    "window of 256, csr": lambda: _window(256, "csr"),
    "window of 256, boolean bsr": lambda: _window(256, "bsr"),
    "blocks of 64": lambda: _blocks(64),
    "blocks of 256": lambda: _blocks(256),
}


def on_sequence(name: str, back: bool) -> Results:
    (mask, dense), arrays = SEQUENCES[name](), operands(LENGTH, LENGTH, 8, 64)
    return contest(
        {
            OURS: lambda: stepping(lambda *qkv: sparsa.attention(*qkv, mask), arrays, back),
            "dense": lambda: stepping(
                lambda *qkv: dense(*qkv).transpose(0, 1).flatten(1, 2), arrays, back
            ),
        }
    )
