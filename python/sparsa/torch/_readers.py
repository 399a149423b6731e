"""Finding the layers whose `weight` is read by the forward pass of a module above them.

Such code may do anything to it. No input is at hand, so this reads the bytecode of `forward` and of
what that calls, and errs on the side of finding too many.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

# What a `SparseParameter` answers as a dense weight would.
_HARMLESS = {"dtype", "device", "shape", "ndim", "size", "requires_grad"}
# These see that the weight is no tensor, and call the layer.
_AWARE = {"torch.nn.modules.transformer", "torch.nn.modules.module", "sparsa.torch._linear"}
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")

Path = tuple[str, ...] | None
"""The attributes that lead from `self` to a layer, or None if it comes from elsewhere."""


def _functions(item: Any) -> list[FunctionType]:
    """The functions behind a method, property or decorated function."""
    item = getattr(item, "fget", None) or getattr(item, "__func__", item)
    if not isinstance(item, FunctionType):
        return []
    found = [item, inspect.unwrap(item)]
    return [f for f in found if isinstance(f, FunctionType) and f.__module__ not in _AWARE]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _reached(kind: type) -> Iterator[CodeType]:
    """The code of `forward`, and of the methods and neighbouring functions that it names."""

    def methods(name: str) -> list[FunctionType]:
        return [f for base in kind.__mro__ for f in _functions(vars(base).get(name))]

    waiting, seen = methods("forward"), set()
    while waiting:
        function = waiting.pop()
        if function in seen:
            continue
        seen.add(function)
        for code in _codes(function.__code__):
            yield code
            for name in code.co_names:
                near = _functions(function.__globals__.get(name))
                waiting += methods(name) + [f for f in near if f.__module__ == function.__module__]


def _reads(code: CodeType) -> Iterator[Path]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for k, step in enumerate(steps):
        if step.argval != "weight":
            continue
        if step.opname == "LOAD_CONST" and "getattr" in code.co_names:
            yield None
        if step.opname not in _ATTRIBUTE:
            continue
        start = k
        while steps[start - 1].opname in _ATTRIBUTE:
            start -= 1
        after, root = steps[k + 1], steps[start - 1].argval
        is_harmless = after.opname in _ATTRIBUTE and after.argval in _HARMLESS
        if not is_harmless and steps[start - 2].argval != "isinstance":
            # One instruction may load two variables.
            is_own = (root[-1] if isinstance(root, tuple) else root) == "self"
            yield tuple(each.argval for each in steps[start:k]) if is_own else None


def read_by_parents(model: torch.nn.Module) -> set[torch.nn.Module]:
    paths = {
        kind: {path for code in _reached(kind) for path in _reads(code)}
        for kind in {type(module) for module in model.modules()}
    }
    found: set[torch.nn.Module] = set()
    for module in model.modules():
        for path in paths[type(module)]:
            if path is None:
                found.update(list(module.modules())[1:])
            elif path:
                layer: Any = module
                for name in path:
                    layer = getattr(layer, name, None)
                found.update([layer] if isinstance(layer, torch.nn.Module) else [])
    return found
