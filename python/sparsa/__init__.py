"""Sparse tensors whose derivatives are right, stay sparse, and are fast on a CPU.

A `SparseTensor` is an immutable `Pattern` and an array of values from NumPy, PyTorch or JAX. That
framework differentiates the values, and every gradient keeps the pattern.
"""

from . import _imports, linalg
from ._autodiff.gradcheck import gradcheck
from ._autodiff.jacobian import SparseDerivative, hessian, jacobian
from ._autodiff.vjp import vjp
from ._caches import cache_info, clear_caches, set_cache_budget
from ._core import __version__
from ._engine.pattern import Pattern
from ._interop import hooks as _hooks
from ._tensor import hints as _hints
from ._tensor.attention import additive_attention, attention
from ._tensor.constructors import (
    Assembly,
    bsc_tensor,
    bsr_tensor,
    coo_tensor,
    csc_tensor,
    csr_tensor,
    to_sparse,
)
from ._tensor.conv import conv, conv_transpose, max_pool, voxelize
from ._tensor.edges import edge_dot, gather_mm, propagate, scatter, scatter_softmax
from ._tensor.files import load, save
from ._tensor.functions import (
    allclose,
    block,
    block_diag,
    cat,
    einsum,
    equal,
    kron,
    matmul,
    maximum,
    minimum,
    sampled_add,
    sampled_matmul,
    sparse_mask,
    stack,
    tensordot,
    transpose,
    where,
)
from ._tensor.generate import diags, eye, random, window_mask, zeros
from ._tensor.graphs import partition, sample_neighbors
from ._tensor.tensor import SparseTensor

__all__ = [
    "Assembly",
    "Pattern",
    "SparseDerivative",
    "SparseTensor",
    "__version__",
    "additive_attention",
    "allclose",
    "attention",
    "block",
    "block_diag",
    "bsc_tensor",
    "bsr_tensor",
    "cache_info",
    "cat",
    "clear_caches",
    "conv",
    "conv_transpose",
    "coo_tensor",
    "csc_tensor",
    "csr_tensor",
    "diags",
    "edge_dot",
    "einsum",
    "equal",
    "eye",
    "gather_mm",
    "gradcheck",
    "hessian",
    "jacobian",
    "kron",
    "linalg",
    "load",
    "matmul",
    "max_pool",
    "maximum",
    "minimum",
    "partition",
    "propagate",
    "random",
    "sample_neighbors",
    "sampled_add",
    "sampled_matmul",
    "save",
    "scatter",
    "scatter_softmax",
    "set_cache_budget",
    "sparse_mask",
    "stack",
    "tensordot",
    "to_sparse",
    "transpose",
    "vjp",
    "voxelize",
    "where",
    "window_mask",
    "zeros",
]

_imports.publish(__name__)
_hooks.install()


def __getattr__(name: str) -> object:
    """Loads `sparsa.jax`, `sparsa.torch` or `sparsa.pyg`, with its framework, on first use."""
    if name == "jax":
        import sparsa.jax

        return sparsa.jax
    if name == "torch":
        import sparsa.torch

        return sparsa.torch
    if name == "pyg":
        import sparsa.pyg

        return sparsa.pyg
    raise AttributeError(_hints.for_function(name))
