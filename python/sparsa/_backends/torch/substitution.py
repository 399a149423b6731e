"""Finding the differentiated tensors that a function captures, and running it with others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..base import Array, Leaves, is_compiling
from ..interfaces import DifferentiatedInputs, JacobianOf, Replace
from . import private

ACTIVE: list[TorchFunctionMode] = []
"""The modes of this module that are running on any thread. They cannot see into Sparsa's own
operations, so while there is one, those skip their fast path and pass their operands to `shown`.
"""


def shown(tensors: Leaves) -> Leaves:
    """The tensors as an active mode replaces them. Without one, `positive` returns its argument."""
    return [tensor if tensor.dtype == torch.bool else tensor.positive() for tensor in tensors]


def is_differentiated(tensor: torch.Tensor) -> bool:
    if not is_compiling():
        return private.has_derivative(tensor)
    is_recorded = tensor.requires_grad and torch.is_grad_enabled()
    unpack_dual: Any = torch.autograd.forward_ad.unpack_dual
    return is_recorded or unpack_dual(tensor).tangent is not None


def _mapped(replace: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_mapped(replace, item) for item in value])
    return replace(value) if isinstance(value, torch.Tensor) else value


class _Replacing(TorchFunctionMode):
    """Passes each operand of each function through `replace`, and each new result to `note`."""

    def __init__(
        self, replace: Callable[[torch.Tensor], Any], note: Callable[[torch.Tensor], Any]
    ) -> None:
        self.replace, self.note = replace, note

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = {name: _mapped(self.replace, value) for name, value in (kwargs or {}).items()}
        result = function(*_mapped(self.replace, args), **named)
        if not (args and result is args[0]):
            _mapped(self.note, list(result) if isinstance(result, tuple) else result)
        return result


def _under(mode: _Replacing, f: Callable[[Array, Replace], Array], x: Array) -> Array:
    if is_compiling():
        with mode:
            return f(x, None)
    ACTIVE.append(mode)
    try:
        # A mode does not see the operands of an old-style `autograd.Function`, so the arguments of
        # `f` are replaced beforehand.
        with mode:
            return f(x, mode.replace)
    finally:
        ACTIVE.remove(mode)


def inputs_of(
    function: JacobianOf, x: Array, moves_arguments: bool = False
) -> tuple[DifferentiatedInputs, Leaves]:
    """Runs the function, and lists the tensors that it reads but did not make.

    Returns those that are differentiated, and in an export the other floating-point ones; under
    Dynamo those include intermediates. With `moves_arguments`, all floating-point arguments count
    as differentiated.
    """
    captured: list[torch.Tensor] = []
    constants: list[torch.Tensor] = []
    point = x.detach()
    made = {} if is_compiling() else {id(point): point}

    def look_at(tensor: torch.Tensor, moves: bool = False) -> torch.Tensor:
        if not is_compiling() and id(tensor) in made:
            return tensor
        if not (moves or is_differentiated(tensor)):
            is_listed = private.is_exporting() and tensor.is_floating_point()
            if is_listed and not any(tensor is known for known in constants):
                constants.append(tensor)
            return tensor
        if not any(tensor is known for known in captured):
            captured.append(tensor)
        # Dynamo cannot look up a tensor by its id. Detaching keeps results from looking captured.
        return tensor.detach() if is_compiling() else tensor

    def note(result: torch.Tensor) -> None:
        if not is_compiling():
            made[id(result)] = result

    def substituted(x: Array, others: Leaves) -> Array:
        def replace(tensor: torch.Tensor) -> Array:
            for known, other in zip(captured, others, strict=True):
                if tensor is known:
                    return other
            return tensor

        return _under(_Replacing(replace, lambda _: None), function.f, x)

    def primal(x: Array, replace: Replace) -> Array:
        if moves_arguments:
            return function.primal(x, lambda tensor: look_at(tensor, tensor.is_floating_point()))
        return function.primal(x, replace)

    _under(_Replacing(look_at, note), primal, point)
    others = [c for c in constants if not any(c is known for known in captured)]
    return DifferentiatedInputs(substituted, x, captured, is_differentiated(x)), others
