"""Refusing to lose a derivative at an `autograd.Function`.

PyTorch tracks only the plain tensors among the arguments and results of a `Function`. So reading a
sparse argument that needs a derivative raises, and so does using a sparse result.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._backends.base import is_compiling, uncompiled
from .._backends.torch import private, running_functions
from .base import SHARED_GUARDS, Guard, TensorBase


def _described(name: str) -> str:
    if name == "CheckpointFunction":
        return "a reentrant checkpoint"
    return f"the autograd.Function {name}" if name else "an autograd.Function"


def _advice(name: str, line: str) -> str:
    first = "write `use_reentrant=False`, or " if name == "CheckpointFunction" else ""
    return f"{first}{line}; if it needs no derivative, write `A.detach()`"


def _untracked_argument(name: str) -> str:
    line = (
        "pass `A.values()` and `A.pattern`, and build `sparsa.SparseTensor(pattern, values)` inside"
    )
    return (
        f"PyTorch cannot track a SparseTensor that is an argument of {_described(name)}, so its "
        f"derivative would be lost; {_advice(name, line)}"
    )


def _has_tangent(value: Any) -> bool:
    if not (private.in_forward_mode() and isinstance(value, torch.Tensor)):
        return False
    with private.forward_gradients_enabled(True), torch.no_grad():
        return private.has_derivative(value)


class _MadeInFunction:
    """The guard of a tensor that was made inside a `Function` whose inputs need a derivative.

    The `Function` may keep the tensor for its own `backward`. Any other use with autograd on would
    lose that derivative.
    """

    def __init__(self, name: str, values: torch.Tensor, ctx: Any, backward: int) -> None:
        self.name, self._backward = name, backward
        self._node = None if ctx is None else weakref.ref(ctx)
        self._required_grad = values.requires_grad

    def is_attached(self, values: torch.Tensor) -> bool:
        """Whether the `Function` has also returned the values themselves."""
        return values.requires_grad and not self._required_grad

    def check(self, operation: str, tensor: TensorBase, differentiable: bool) -> None:
        if not differentiable or self.is_attached(tensor._array):
            return
        if is_compiling():
            is_lost = torch.is_grad_enabled()
        else:
            is_recording = torch.is_grad_enabled() or private.in_forward_mode()
            is_lost = is_recording and not running_functions.running() and not self._is_kept(tensor)
        if is_lost:
            line = "return `A.values()`, and build `sparsa.SparseTensor(pattern, values)` outside"
            raise TypeError(
                f"{operation}: PyTorch cannot track a SparseTensor that was made inside "
                f"{_described(self.name)}, so its derivative would be lost; "
                + _advice(self.name, line)
            )

    def _is_kept(self, tensor: TensorBase) -> bool:
        """Whether this is a later backward pass, in which the `Function` may read what it kept."""
        if private.running_backward() in (-1, self._backward):
            return False
        node = None if self._node is None else self._node()
        if node is not None and node is private.running_node():
            # If a checkpoint's recomputation meets this same tensor, it is a cached constant.
            tensor._guards = ()
        return self._node is None or node is not None


def guards_for(values: Any) -> Sequence[Guard]:
    """The guards of a tensor that is being made on `values`."""
    if not (isinstance(values, torch.Tensor) and _is_inexact(values.dtype)):
        return () if is_compiling() else getattr(values, SHARED_GUARDS, ())
    if is_compiling():
        from .._backends.torch.traced_functions import function_being_recorded

        name = "" if torch.is_grad_enabled() else function_being_recorded() or _name_of_recorded()
        return [_MadeInFunction(name, values, None, -1)] if name else ()
    call = _recorded()
    if call is None:
        return getattr(values, SHARED_GUARDS, ())
    backward = private.running_backward() if private.FUNCTION_RESULTS.is_available else -1
    return [_MadeInFunction(call.name, values, call.ctx, backward)]


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _recorded() -> running_functions.FunctionCall | None:
    """The running `Function`, if any of its inputs needs a derivative."""
    for call in running_functions.running()[::-1]:
        if call.is_recorded or any(map(_has_tangent, call.arguments)):
            return call
    return None


@private.constant_while_compiling
def _name_of_recorded() -> str:
    """The name of a `Function` that calls the compiled code and has differentiated inputs."""
    call = _recorded()
    return "" if call is None else call.name


def _holders(items: Any) -> Iterator[Any]:
    """The sparse tensors among arguments, and the `_sparse_values` of objects that hold one."""
    for item in items:
        if isinstance(item, (tuple, list, dict)):
            yield from _holders(item.values() if isinstance(item, dict) else item)
        elif isinstance(item, TensorBase):
            yield item
        elif hasattr(type(item), "_sparse_values"):
            yield item._sparse_values


def _loses(call: running_functions.FunctionCall, tensor: TensorBase) -> bool:
    """Whether `call` would lose the derivative of `tensor`, if that is one of its arguments."""
    values = tensor._array
    if any(isinstance(x, _MadeInFunction) and not x.is_attached(values) for x in tensor._guards):
        return not call.is_under_no_grad
    needs_gradient = values.requires_grad and not (call.is_under_no_grad or call.recomputes)
    return (needs_gradient or _has_tangent(values)) and not call.takes(values)


def check_tracked(tensor: TensorBase) -> None:
    """Raises if a running `Function` takes `tensor`, and would lose its derivative."""
    values = tensor._array
    if not isinstance(values, torch.Tensor):
        return
    if is_compiling():
        from .._backends.torch.traced_functions import function_taking

        # On this error Dynamo runs the code uncompiled, which raises it again.
        name = (function_taking(tensor, values) or _losing()) if values.requires_grad else ""
        if name:
            raise TypeError(_untracked_argument(name))
    elif values.requires_grad or tensor._guards or private.in_forward_mode():
        _check_running(tensor)


@uncompiled
def _check_running(tensor: TensorBase) -> None:
    for call in running_functions.running():
        is_argument = any(x is tensor or x is tensor._array for x in _holders(call.arguments))
        if is_argument and _loses(call, tensor):
            raise TypeError(_untracked_argument(call.name))


@private.constant_while_compiling
def _losing() -> str:
    """The name of a `Function` around the compiled code that loses an argument's derivative."""
    for call in running_functions.running():
        for item in _holders(call.arguments):
            is_ours = isinstance(item, TensorBase) and isinstance(item._array, torch.Tensor)
            if is_ours and _loses(call, item):
                return call.name
    return ""
