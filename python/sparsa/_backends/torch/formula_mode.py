"""Running a function with `formulas.py` in place of PyTorch's wrong derivative rules."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..base import Array
from . import private
from .formulas import FORMULAS


def _detached(value: Any) -> Any:
    """Detaches a dense or sparse tensor, or each one in a tuple or list."""
    if isinstance(value, (tuple, list)):
        items = [_detached(item) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return value.detach() if hasattr(value, "detach") else value


def _by_formula(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The function's result from its formula, or None to leave it to PyTorch."""
    (formula, in_place), first = FORMULAS[function], next(iter([*args, *kwargs.values()]), None)
    if not (isinstance(first, torch.Tensor) and first.is_floating_point() and first.numel()):
        return None
    if in_place:
        args = (first.clone(), *args[1:])
    plain = [_detached(x) for x in args]
    named = {name: _detached(x) for name, x in kwargs.items()}
    saving: Any = contextlib.nullcontext()
    if not torch.compiler.is_dynamo_compiling() and private.has_saved_tensor_hooks():
        # A checkpoint evaluates its function again without formulas, and expects the same tensors.
        plain, named = list(args), kwargs
        saving = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x)
    own = function(*([plain[0].clone(), *plain[1:]] if in_place else plain), **named)
    several = isinstance(own, (tuple, list))
    like = (own[0] if several else own).detach()
    with saving:
        result = formula(like, *args, **kwargs)
    if result is None:
        return own if named is kwargs and not in_place else None
    result = result.to(like.dtype).contiguous()
    if in_place:
        return first.copy_(result)
    return (result, *own[1:]) if several else result


class _FormulaMode(TorchFunctionMode):
    """Replaces functions by their formulas, and makes forward mode and exports obey `no_grad`."""

    def __init__(self) -> None:
        self.has_gradients = torch.is_grad_enabled()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = None
        if function in FORMULAS and kwargs.get("out") is None:
            result = _by_formula(function, args, kwargs)
        if result is None:
            result = function(*args, **kwargs)
        if not self.has_gradients or torch.is_grad_enabled() or kwargs.get("requires_grad"):
            return result
        return result if any(result is x for x in args) else _detached(result)


def with_formulas(f: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def function(x: Array) -> Array:
        with _FormulaMode():
            return f(x)

    return function
