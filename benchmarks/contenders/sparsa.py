"""Sparsa on PyTorch's tensors, through its public API."""

import operator
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import Fresh, Run

import sparsa
from sparsa.torch import SparseLinear, sparsify

from . import HEADS, Matrix, autograd, columns, triplets
from .autograd import CACHE, LENGTH, RECENT, SINKS, stepping


def _tensor(a: Matrix, dtype: torch.dtype = torch.float32) -> sparsa.SparseTensor:
    return sparsa.csr_tensor(a.indptr, a.indices, torch.from_numpy(a.data).to(dtype), a.shape)


def arrays(a: sparsa.SparseTensor) -> list[Any]:
    a = a.to_sparse(layout="csr")
    return [a.crow_indices(), a.col_indices(), a.values()]


def product(a: Matrix, width: int) -> Run:
    tensor, x = _tensor(a), torch.from_numpy(columns(a.shape[1], width))
    return lambda: [tensor @ x]


def step(a: Matrix, width: int, dtype: torch.dtype = torch.float32) -> Run:
    tensor = _tensor(a, dtype).requires_grad_()
    grad, x = (
        torch.from_numpy(columns(n, width, seed)).to(dtype) for seed, n in enumerate(a.shape)
    )
    return stepping(lambda _, x: tensor @ x, tensor.values(), x, grad)


step_bfloat16 = partial(step, dtype=torch.bfloat16)


def _on_new_patterns(operation: Callable[..., Any], *operands: Matrix) -> Run:
    return Fresh(lambda: [_tensor(a) for a in operands], operation)


transpose = partial(_on_new_patterns, lambda a: a.T.to_sparse(layout="csr"))
add = partial(_on_new_patterns, operator.add)
spgemm = partial(_on_new_patterns, operator.matmul)


def build(a: Matrix) -> Run:
    coordinates, values = map(torch.from_numpy, triplets(a))
    return lambda: sparsa.coo_tensor(coordinates, values, a.shape).to_sparse(layout="csr")


def read(path: Path) -> Run:
    return lambda: sparsa.load(path)


def gat(a: Matrix, width: int) -> Run:
    """The dense part is written as in DGL's `GATConv`."""
    mask = _tensor(a).pattern

    def layer(x: Any, weight: Any, of_source: Any, of_target: Any) -> torch.Tensor:
        h = (x @ weight.T).unflatten(1, (HEADS, -1))
        own, other = (h * of_target).sum(-1), (h * of_source).sum(-1)
        return sparsa.additive_attention(own.T, other.T, h.transpose(0, 1), mask).transpose(0, 1)

    return stepping(layer, *autograd.gat_operands(a.shape[0], width))


def attention(a: Matrix, width: int) -> Run:
    mask = _tensor(a).pattern

    def attend(*qkv: torch.Tensor) -> torch.Tensor:
        return sparsa.attention(*[x.transpose(0, 1) for x in qkv], mask).transpose(0, 1)

    return stepping(attend, *autograd.graph_operands(*a.shape, width))


def window(left: int, right: int, train: bool) -> Run:
    attend = partial(sparsa.attention, mask=sparsa.window_mask(LENGTH, LENGTH, left, right))
    return stepping(attend, *autograd.sequence_operands(), train=train)


def blocks(size: int) -> Run:
    groups = torch.arange(LENGTH) // size
    mask = sparsa.to_sparse(groups[:, None] == groups, layout="bsr", blocksize=(64, 64))
    return stepping(partial(sparsa.attention, mask=mask.pattern), *autograd.sequence_operands())


def decode(heads: int, shared: int, width: int, new_mask: bool) -> Run:
    qkv = autograd.cache_operands(heads, shared, width)
    make = partial(sparsa.window_mask, 1, CACHE, RECENT - 1, global_tokens=SINKS)
    mask = make()
    return lambda: [sparsa.attention(*qkv, make() if new_mask else mask, enable_gqa=shared < heads)]


layer_bfloat16 = partial(autograd.layer_step, SparseLinear.from_linear, torch.bfloat16)
layer_float32 = partial(autograd.layer_step, SparseLinear.from_linear, torch.float32)
model_bfloat16 = partial(autograd.model_step, sparsify, torch.bfloat16)
