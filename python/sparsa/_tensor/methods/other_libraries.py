"""Conversion to the sparse arrays of other libraries, each imported when it is first needed."""

from __future__ import annotations

from typing import Any

from ..base import TensorBase
from .conversions import to_backend


def to_scipy(self: TensorBase) -> Any:
    """A copy as a SciPy sparse array, in this layout where SciPy has it."""
    from ..convert import scipy

    return scipy.to_scipy(self)


def to_torch_sparse(self: TensorBase) -> Any:
    """A `torch.sparse` tensor in this layout. It is differentiable to second order."""
    tensor = to_backend(self, "torch")
    from ..convert import torch_sparse

    return torch_sparse.to_torch_sparse(tensor)


def to_jax_sparse(self: TensorBase) -> Any:
    """JAX's `BCSR` for `csr` with no batch, and otherwise its `BCOO`. It is differentiable."""
    tensor = to_backend(self, "jax")
    from ..convert import jax_sparse

    return jax_sparse.to_jax_sparse(tensor)
