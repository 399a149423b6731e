"""Registers Sparsa's types with PyTorch and JAX as soon as the program imports them.

Sparsa never imports a framework for this. Without the registration a framework would reject sparse
tensors and exported graphs; no result would change.
"""

from __future__ import annotations

import contextlib
from typing import Any

import wrapt

from .._tensor.overrides import implements
from . import numpy_functions  # noqa: F401 (it registers NumPy's handlers)

# An unsupported release of a framework must still import. Its backend raises when it is first used.
_UNLESS_UNSUPPORTED = contextlib.suppress(ImportError)


@implements("__torch_function__")
def _torch_function(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from .torch_functions import dispatch

    return dispatch(func, args, kwargs)


def _register_with_torch(module: Any) -> None:
    with _UNLESS_UNSUPPORTED:
        from . import torch_hooks

        torch_hooks.register()


def _register_with_jax(module: Any) -> None:
    with _UNLESS_UNSUPPORTED:
        from . import jax_hooks

        jax_hooks.register()


def install() -> None:
    wrapt.register_post_import_hook(_register_with_torch, "torch")
    wrapt.register_post_import_hook(_register_with_jax, "jax")
