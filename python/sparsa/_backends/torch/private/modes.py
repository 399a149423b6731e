"""Which transforms, tracers and modes are active. Every operation asks, so all have fallbacks."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from ...private_names import exists, optional
from . import fallbacks
from .fallbacks import is_recorded as is_recorded

DYNAMO = "torch._dynamo"
"""The module of the compiler. Importing it takes a second, so Sparsa never does that first."""

is_dynamo_compiling = torch.compiler.is_dynamo_compiling
in_transform: Callable[[], bool] = optional(
    "torch._C._are_functorch_transforms_active", fallbacks.in_transform
)
"""Whether a transform of `torch.func` is active."""
is_jit_tracing: Callable[[], bool] = optional("torch._C._is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
frame_hook: Callable[[], Any] = optional(
    "torch._C._dynamo.eval_frame.get_eval_frame_callback", lambda: DYNAMO in sys.modules
)
"""Returns something true if Dynamo may compile the Python frames that start now."""
forward_gradients_are_enabled: Callable[[], bool] = optional(
    "torch._C._is_fwd_grad_enabled", lambda: False
)
"""False at least inside the `forward` of an `autograd.Function`, and in inference mode."""

_FORWARD: Any = (
    forward_ad if exists("torch.autograd.forward_ad._current_level") else fallbacks.ForwardLevel()
)
_is_autocasting = optional(
    "torch._C._is_any_autocast_enabled",
    lambda: any(map(torch.is_autocast_enabled, ("cpu", "cuda"))),
)
_dispatch_modes = optional("torch._C._len_torch_dispatch_stack") or fallbacks.dispatch_mode_probe()
_PRE_DISPATCH = optional("torch._C.DispatchKey.PreDispatch")
_has_dispatch_key = optional("torch._C._dispatch_tls_is_dispatch_key_included")
if _PRE_DISPATCH is None or _has_dispatch_key is None:
    _has_dispatch_key = lambda key: is_recorded()  # noqa: E731


def in_forward_mode() -> bool:
    """Whether Python code has entered a dual level. A graph can enter one without this noticing."""
    return bool(_FORWARD._current_level >= 0)


def is_intercepted() -> bool:
    """Whether a tracer or a dispatch mode must see every operator."""
    return bool(_dispatch_modes() or is_jit_tracing() or _has_dispatch_key(_PRE_DISPATCH))


def is_watched() -> bool:
    """Whether a transform, forward mode, a tracer, a dispatch mode or autocast is active."""
    return bool(
        in_transform()
        or _FORWARD._current_level >= 0
        or frame_hook()
        or _dispatch_modes()
        or is_jit_tracing()
        or _has_dispatch_key(_PRE_DISPATCH)
        or _is_autocasting()
    )
