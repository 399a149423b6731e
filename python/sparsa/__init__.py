"""Sparse tensors whose derivatives are right, stay sparse, and are fast on a CPU.

A `SparseTensor` is an immutable `Pattern` and an array of values from NumPy, PyTorch or JAX. That
framework differentiates the values, and every gradient keeps the pattern.
"""

from . import _imports, _jax, _torch_hooks, linalg
from ._build import (
    Assembly,
    bsc_tensor,
    bsr_tensor,
    coo_tensor,
    csc_tensor,
    csr_tensor,
    diags,
    eye,
)
from ._convert import to_sparse
from ._core import __version__
from ._files import load, save
from ._functions import block_diag, cat, kron, matmul, sampled_matmul, sparse_mask, stack
from ._gradcheck import gradcheck
from ._pattern import Pattern
from ._tensor import SparseTensor
from ._vjp import vjp

__all__ = [
    "Assembly",
    "Pattern",
    "SparseTensor",
    "__version__",
    "block_diag",
    "bsc_tensor",
    "bsr_tensor",
    "cat",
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
    "sampled_matmul",
    "save",
    "sparse_mask",
    "stack",
    "to_sparse",
    "vjp",
]

_imports.publish(__name__)
_imports.when_imported("jax", _jax.register_pytree)
_imports.when_imported("torch", _torch_hooks.register)


def __getattr__(name: str) -> object:
    """Loads `sparsa.torch`, and with it PyTorch, when it is first used."""
    if name == "torch":
        import sparsa.torch

        return sparsa.torch
    raise AttributeError(f"module 'sparsa' has no attribute {name!r}")
