"""Finding the `autograd.Function` that Dynamo is tracing. Importing this loads Dynamo."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from . import private, running_functions

_NOTED = threading.local()
_COMPTIME = private.comptime()


def _with_items(variables: Iterable[Any]) -> Iterator[Any]:
    """Dynamo's variables, and those in the lists and tuples among them."""
    for variable in variables:
        # A variable that is still lazy has not been read, and realising it would add guards.
        if variable is not None and variable.is_realized():
            yield variable.realize()
            items = getattr(variable, "items", None)
            yield from _with_items(items if isinstance(items, list) else [])


def _note_function(context: Any) -> None:
    (_, own), *callers = private.traced_calls(context)
    wanted, _NOTED.function = [own[name].realize() for name in ("tensor", "values")], ""
    for code, variables in callers:
        name = running_functions.function_of(code)
        if name:
            given = [*_with_items(map(variables.get, running_functions.argument_names(code)))]
            found = [any(item is each for item in given) for each in wanted]
            _NOTED.function = name if found == [True, False] else ""


@private.constant_while_compiling
def _noted_function() -> str:
    return str(vars(_NOTED).pop("function"))


def function_taking(tensor: Any, values: torch.Tensor) -> str:
    """The name of a `Function` that Dynamo is tracing, if it takes `tensor` and not `values`."""
    _COMPTIME(_note_function)
    return _noted_function()


def _note_recorded(context: Any) -> None:
    names = [running_functions.function_of(code) for code, _ in private.traced_calls(context)]
    is_recorded = private.traces_function_with_backward(context)
    if names[-1] and not private.forward_gradients_are_enabled():
        # PyTorch has called this `forward` eagerly, and Dynamo compiles it before it has a frame.
        is_recorded = running_functions.call_of(
            names[-1], *private.compiled_frame(context)
        ).is_recorded
    _NOTED.function = next(filter(None, reversed(names)), "") if is_recorded else ""


def function_being_recorded() -> str:
    """The name of a `Function` whose `forward` Dynamo is tracing, if an input needs a gradient."""
    _COMPTIME(_note_recorded)
    return _noted_function()


def _note_count(context: Any) -> None:
    operator = private.traced_function_operator()
    _NOTED.count = sum(node.target is operator for node in context.graph().nodes)


@private.constant_while_compiling
def _noted_count() -> int:
    return int(vars(_NOTED).pop("count"))


def count_functions() -> int:
    """How many `Function`s, each with its `backward`, Dynamo has put into its graph so far."""
    _COMPTIME(_note_count)
    return _noted_count()
