"""Which framework an array belongs to. A backend is loaded when it is first needed."""

from __future__ import annotations

import sys

import numpy as np

from .base import is_compiling
from .interfaces import Backend
from .numpy import BACKEND as NUMPY

BY_TYPE: dict[type, Backend] = {np.ndarray: NUMPY}
"""The cache of `backend_of`, which fast paths read directly."""


def backend_named(name: str) -> Backend:
    """Loads a backend, and with it its framework."""
    if name == "numpy":
        return NUMPY
    # The framework is imported first, since its import hook may itself load the backend.
    if name == "torch":
        import torch  # noqa: F401

        from .torch.backend import BACKEND as TORCH

        return TORCH
    if name == "jax":
        import jax  # noqa: F401

        from .jax.backend import BACKEND as JAX

        return JAX
    raise ValueError(f"to_backend: backend is {name!r}, but it must be numpy, torch or jax")


def backend_of(array: object) -> Backend:
    """The backend of an array. Any other object, such as a list, gets NumPy's."""
    if is_compiling():
        is_tensor = isinstance(array, sys.modules["torch"].Tensor)
        return backend_named("torch") if is_tensor else NUMPY
    backend = BY_TYPE.get(type(array))
    if backend is None:
        torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
        is_tensor = torch is not None and isinstance(array, torch.Tensor)
        if not (is_tensor or (jax is not None and isinstance(array, jax.Array))):
            return NUMPY
        backend = backend_named("torch" if is_tensor else "jax")
        # Only plain types are cached: not every JAX tracer is an array, and a subclass could leak.
        if type(array).__name__ in ("Tensor", "Parameter", "ArrayImpl"):
            BY_TYPE[type(array)] = backend
    return backend
