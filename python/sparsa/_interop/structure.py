"""A sparse tensor as a node of a framework's trees: its values are the one leaf."""

from __future__ import annotations

import base64
import json
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._backends.base import Shape
from .._engine.pattern import Pattern, wrapped
from .._pickling import pickled, unpickled
from .._tensor.tensor import SparseTensor

Context: TypeAlias = tuple[Pattern, Shape, Shape]

NAME = "sparsa.SparseTensor"


def flatten(tensor: SparseTensor) -> tuple[list[Any], Context]:
    return [tensor._values], (tensor._pattern, tensor._batch, tensor._dense)


def unflatten(context: Context, leaves: Any) -> SparseTensor:
    (values,) = leaves
    return SparseTensor._make(context[0], context[1], context[2], values)


def dumps(context: Context) -> str:
    """The text by which an exported graph knows a sparse input or output."""
    words = base64.b64encode(context[0]._native.in_full().astype("<i8").tobytes()).decode()
    return json.dumps(pickled(pattern=words, batch=context[1], dense=context[2]))


def loads(text: str | bytes) -> Context:
    words, batch, dense = unpickled(
        "SparseTensor", json.loads(text), pattern=str, batch=list, dense=list
    )
    numbers = np.frombuffer(base64.b64decode(words), "<i8").astype(np.int64)
    native, _ = _core.Pattern.resolve(numbers)
    return wrapped(native), tuple(batch), tuple(dense)
