"""Sparse tensors whose derivatives are right, stay sparse, and are fast on a CPU.

A `SparseTensor` is an immutable `Pattern` and an array of values from NumPy, PyTorch or JAX. That
framework differentiates the values, and every gradient keeps the pattern.
"""

from . import _imports, linalg
from ._autodiff.gradcheck import gradcheck
from ._autodiff.vjp import vjp
from ._caches import cache_info, clear_caches, set_cache_budget
from ._core import __version__
from ._engine.pattern import Pattern
from ._interop import bridge as _bridge
from ._interop import hooks as _hooks
from ._interop.convert import to_sparse
from ._tensor.attention import additive_attention, attention
from ._tensor.build import (
    Assembly,
    bsc_tensor,
    bsr_tensor,
    coo_tensor,
    csc_tensor,
    csr_tensor,
    diags,
    eye,
)
from ._tensor.files import load, save
from ._tensor.functions import (
    block_diag,
    cat,
    kron,
    matmul,
    sampled_add,
    sampled_matmul,
    sparse_mask,
    stack,
)
from ._tensor.tensor import SparseTensor

__all__ = [
    "Assembly",
    "Pattern",
    "SparseTensor",
    "__version__",
    "additive_attention",
    "attention",
    "block_diag",
    "bsc_tensor",
    "bsr_tensor",
    "cache_info",
    "cat",
    "clear_caches",
    "coo_tensor",
    "csc_tensor",
    "csr_tensor",
    "diags",
    "eye",
    "gradcheck",
    "kron",
    "linalg",
    "load",
    "matmul",
    "sampled_add",
    "sampled_matmul",
    "save",
    "set_cache_budget",
    "sparse_mask",
    "stack",
    "to_sparse",
    "vjp",
]

_imports.publish(__name__)
SparseTensor._interop = _bridge
_hooks.install()


def __getattr__(name: str) -> object:
    """Loads `sparsa.torch`, and with it PyTorch, when it is first used."""
    if name == "torch":
        import sparsa.torch

        return sparsa.torch
    raise AttributeError(f"module 'sparsa' has no attribute {name!r}")
