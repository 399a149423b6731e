"""Copies of functions in which some global names mean other functions.

PyG's layers call `softmax`, `scatter` and the like by name, and these have no hook. A copy of the
calling method reaches our replacements, while PyG and all other models stay as they are.
"""

from __future__ import annotations

import builtins
import dis
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

REPLACEMENTS: dict[int, Any] = {}
"""For the `id` of a function, the one that copies call in its place."""

# Code with these would write to the copy's own namespace, or read it directly.
_UNSAFE_OPERATIONS = {"STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_UNSAFE_NAMES = {"globals", "eval", "exec"}


class _Globals(dict[str, Any]):
    """A module's names as they are at each read, with the replacements."""

    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__({name: x for name, x in names.items() if name.startswith("__")})
        self._names = names

    def __missing__(self, name: str) -> Any:
        found = self._names.get(name, self)
        if found is self:
            return vars(builtins)[name]
        return REPLACEMENTS.get(id(found), found)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.cache
def rebound(function: FunctionType) -> FunctionType | None:
    """A copy of the function that calls the replacements, or None if it would call none."""
    known = function.__globals__
    if REPLACEMENTS.keys().isdisjoint(map(id, known.values())):
        return None
    instructions = list(_instructions(function.__code__))
    names = {step.argval for step in instructions if step.opname == "LOAD_GLOBAL"}
    if not any(id(known.get(name)) in REPLACEMENTS for name in names):
        return None
    if names & _UNSAFE_NAMES or any(step.opname in _UNSAFE_OPERATIONS for step in instructions):
        return None
    copy = FunctionType(
        function.__code__, _Globals(known), None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
