"""PyTorch's dispatcher: hiding operators from modes, and inspecting those that a mode receives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ...private_names import Feature, optional
from .autograd import unpack_dual
from .functorch import outside_transforms
from .modes import forward_gradients_are_enabled, in_transform, is_intercepted

_MODES = Feature("tracers, dispatch modes and tensor subclasses")
below_autograd: Callable[[], Any] = _MODES.needs("torch._C._AutoDispatchBelowAutograd")
without_overrides: Callable[[], Any] = _MODES.needs("torch._C.DisableTorchFunction")
"""A context that turns `__torch_function__` off."""

_HIDING = Feature("tracers and dispatch modes")
_disable_dispatch = _HIDING.needs("torch._C._DisableTorchDispatch")

_GRAPHS = Feature("compiled and exported graphs")
_lacks_dispatch_key = _GRAPHS.needs("torch._C._dispatch_tls_is_dispatch_key_excluded")
_FORWARD_MODE_KEYS = [
    _GRAPHS.needs("torch._C.DispatchKey.AutogradFunctionality"),
    _GRAPHS.needs("torch._C.DispatchKey.ADInplaceOrView"),
]
_make_dual = optional("torch._make_dual", forward_ad.make_dual)

DETECTION = Feature("detecting the pattern of a Jacobian")
DETECTION.needs("torch._C._is_fwd_grad_enabled")
DETECTION.needs("torch.ops.aten.add.Tensor._schema")
DETECTION.needs("torch.utils._python_dispatch.TorchDispatchMode")
TorchDispatchMode: Any = optional("torch.utils._python_dispatch.TorchDispatchMode", object)
_DECOMPOSITIONS = DETECTION.needs("torch._decomp.decomposition_table")


def without_dispatch() -> Any:
    """A context that turns `__torch_dispatch__` off."""
    is_needed = _HIDING.is_available or is_intercepted()
    return _disable_dispatch() if is_needed else contextlib.nullcontext()


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """A context in which no transform, tracer or dispatch mode sees an operator."""
    with outside_transforms(), torch.inference_mode(False), without_dispatch():
        yield


def lasting_tensor(array: Any) -> torch.Tensor:
    """A tensor on a NumPy array's memory that stays valid after the active transforms and modes."""
    if not (in_transform() or is_intercepted() or torch.is_inference_mode_enabled()):
        return torch.from_numpy(array)
    with unobserved():
        return torch.from_numpy(array)


def may_be_dual_in_graph(tensors: Sequence[torch.Tensor], are_traced: bool) -> bool:
    """Whether these unwrapped tensors may have tangents, from a dual level that a graph entered."""
    _GRAPHS.check()
    if any(map(_lacks_dispatch_key, _FORWARD_MODE_KEYS)):
        # This is inference mode, or the inside of an operator. `unpack_dual` would fail here.
        return False
    if not are_traced:
        return any(unpack_dual(tensor, level=0)[1] is not None for tensor in tensors)
    # A tracer would record `unpack_dual`. Instead, `make_dual` fails outside a dual level.
    with unobserved(), without_overrides():
        try:
            _make_dual(*torch.zeros(2, device="cpu"), level=0)
        except RuntimeError:
            return False
    return True


# The functions below are for `DETECTION`, and may be called once that has been checked.


def in_function_forward() -> bool:
    """Whether the `forward` of an `autograd.Function` runs, which turns both autograd modes off."""
    return not (torch.is_grad_enabled() or forward_gradients_are_enabled())


def name_of(op: Any) -> str:
    """An operator's name, without its namespace or the underscore of an in-place form."""
    return str(op._schema.name.partition("::")[2].removesuffix("_"))


def arguments_of(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """All of an operator's arguments by name, and the names of those that it writes to."""
    formal = op._schema.arguments
    values = [*args, *[kwargs.get(each.name, each.default_value) for each in formal[len(args) :]]]
    written = [each.name for each in formal if each.alias_info and each.alias_info.is_write]
    return dict(zip([each.name for each in formal], values, strict=True)), written


def decomposition(op: Any) -> Callable[..., Any] | None:
    """PyTorch's definition of a backward operator by simpler operators, if it has one."""
    if not name_of(op).endswith(("backward", "forward")) or op._schema.is_mutable:
        return None
    found: Callable[..., Any] | None = _DECOMPOSITIONS.get(op)
    return found


def call_out_of_place(op: Any, named: dict[str, Any]) -> Any:
    """Calls the form of an operator that writes to no argument."""
    keywords = {each.name for each in op._schema.arguments if each.kwarg_only}
    packet = getattr(getattr(torch.ops, op.namespace), name_of(op))
    positional = [value for name, value in named.items() if name not in keywords]
    return packet(*positional, **{name: named[name] for name in keywords & named.keys()})
