"""Telling each framework about us as soon as it is imported, which we wait for and never cause.

No result depends on that. Without it a framework refuses our tensors, or an exported graph.
"""

from __future__ import annotations

import contextlib
from typing import Any

import wrapt

# A framework that we cannot work with must still import. Its backend says why when it is used.
_UNLESS_UNSUPPORTED = contextlib.suppress(ImportError)


def _tell_torch(module: Any) -> None:
    with _UNLESS_UNSUPPORTED:
        from . import torch_hooks

        torch_hooks.register()


def _tell_jax(module: Any) -> None:
    with _UNLESS_UNSUPPORTED:
        from . import jax_hooks

        jax_hooks.register()


def install() -> None:
    wrapt.register_post_import_hook(_tell_torch, "torch")
    wrapt.register_post_import_hook(_tell_jax, "jax")
