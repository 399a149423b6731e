"""Asking Dynamo about the values that it is tracing. Importing this loads Dynamo.

Each question has two steps: a `comptime` callback stores the answer in `_NOTED`, and a function
whose result Dynamo treats as a constant takes it out.
"""

from __future__ import annotations

import threading
from typing import Any

import torch

from . import private

_NOTED = threading.local()
_COMPTIME = private.comptime()


def _note(context: Any) -> None:
    size = context.get_local("size")
    _NOTED.size = size.as_python_constant() if size.is_python_constant() else size.as_fake()


def _described(size: Any) -> tuple[int, bool, bool]:
    return private.example_size(size), private.is_symbolic(size), private.is_data_dependent(size)


@private.constant_while_compiling
def _noted() -> tuple[int, bool, bool]:
    return _described(vars(_NOTED).pop("size"))


def _note_axis(context: Any) -> None:
    _NOTED.axis = private.unwrap_once(context.get_local("tensor").as_fake())[1] or 0


@private.constant_while_compiling
def _noted_axis() -> int:
    return int(vars(_NOTED).pop("axis"))


def mapped_axis(tensor: torch.Tensor) -> int:
    """The axis that the innermost `vmap` has taken from a tensor, or 0 if it has none."""
    _COMPTIME(_note_axis)
    return _noted_axis()


def example(size: int) -> tuple[int, bool, bool]:
    """A size's `example_size`, whether it is symbolic, and whether it depends on data."""
    if not torch.compiler.is_dynamo_compiling():
        return _described(size)
    _COMPTIME(_note)
    return _noted()
