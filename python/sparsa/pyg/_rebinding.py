"""Copies of functions in which some global names mean other functions.

PyG's layers call `softmax`, `scatter` and the like by name, and these have no hook. A copy of the
calling method reaches our replacements, while PyG and all other models stay as they are.
"""

from __future__ import annotations

import builtins
import dis
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

REPLACEMENTS: dict[int, Any] = {}
"""For the `id` of a function, the one that copies call in its place."""

# Code with these would write to the copy's own namespace, or read it directly.
_UNSAFE_OPERATIONS = {"STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_UNSAFE_NAMES = {"globals", "eval", "exec"}


def _is_pygs_module(x: Any) -> bool:
    return type(x) is ModuleType and x.__name__.partition(".")[0] == "torch_geometric"


class _Module:
    """One of PyG's modules with the replacements, for calls such as `nn.global_add_pool(...)`."""

    def __init__(self, module: ModuleType) -> None:
        vars(self)["_module"] = module

    def __getattr__(self, name: str) -> Any:
        return _replaced(getattr(self._module, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)


def _replaced(x: Any) -> Any:
    return _Module(x) if _is_pygs_module(x) else REPLACEMENTS.get(id(x), x)


class _Globals(dict[str, Any]):
    """A module's names as they are at each read, with the replacements."""

    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__({name: x for name, x in names.items() if name.startswith("__")})
        self._names = names

    def __missing__(self, name: str) -> Any:
        found = self._names.get(name, self)
        if found is self:
            return vars(builtins)[name]
        return _replaced(found)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _globals_read(known: dict[str, Any], instructions: list[dis.Instruction]) -> Iterator[Any]:
    """The global objects that the code reads, and the members of PyG's modules among them."""
    found = None
    for step in instructions:
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and _is_pygs_module(found):
            found = vars(found).get(step.argval)
        elif step.opname != "EXTENDED_ARG":
            found = known.get(step.argval) if step.opname == "LOAD_GLOBAL" else None
        yield found


@functools.cache
def rebound(function: FunctionType) -> FunctionType | None:
    """A copy of the function that calls the replacements, or None if it would call none."""
    known, instructions = function.__globals__, list(_instructions(function.__code__))
    if REPLACEMENTS.keys().isdisjoint(map(id, _globals_read(known, instructions))):
        return None
    names = {step.argval for step in instructions if step.opname == "LOAD_GLOBAL"}
    if names & _UNSAFE_NAMES or any(step.opname in _UNSAFE_OPERATIONS for step in instructions):
        return None
    copy = FunctionType(
        function.__code__, _Globals(known), None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
