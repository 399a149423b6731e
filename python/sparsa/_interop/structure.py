"""A sparse tensor as a pytree node. Its values are the only leaf."""

from __future__ import annotations

import base64
import json
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._backends.base import Shape, is_compiling
from .._backends.select import backend_of
from .._engine.pattern import Pattern, wrapped
from .._pickling import pickled, unpickled
from .._tensor.factorization import Factorization
from .._tensor.preconditioners import Multigrid
from .._tensor.tensor import SparseTensor

Context: TypeAlias = tuple[Pattern, Shape, Shape]

NAME = "sparsa.SparseTensor"
PREPARED: dict[Any, str] = {
    Factorization: "sparsa.linalg.Factorization",
    Multigrid: "sparsa.linalg.Multigrid",
}


def flatten(tensor: SparseTensor) -> tuple[list[Any], Context]:
    return [tensor._read("tree_flatten")], (tensor._pattern, tensor._batch, tensor._dense)


class _MemberBatch(tuple[int, ...]):
    """The batch shape inside a `vmap` or `scan`. `whole` is the one outside."""

    whole: Shape


class _InvalidBatch(tuple[int, ...]):
    """A batch shape after `vmap` has removed or added an axis that is not a batch dimension."""


def unflatten(context: Context, leaves: Any) -> SparseTensor:
    (values,), (pattern, batch, dense) = leaves, context
    if len(batch) > 0 or isinstance(batch, _MemberBatch):
        batch = _batch_of(values, batch, pattern._values_shape + dense)
    return SparseTensor._make(pattern, batch, dense, values)


def _batch_of(values: Any, batch: Shape, member: Shape) -> Shape:
    """The batch shape after a transform has removed leading axes of values, or restored them.

    A shape that does not fit the values makes the tensor raise when it is used.
    """
    whole = batch.whole if isinstance(batch, _MemberBatch) else batch
    shape = getattr(values, "shape", None)
    if not isinstance(shape, tuple) or isinstance(batch, _InvalidBatch):
        return batch
    taken = len(whole) + len(member) - len(shape)
    if not 0 <= taken <= len(whole) or tuple(shape) != whole[taken:] + member:
        return batch
    # Where sizes are equal, the shape does not tell which axis was removed or added.
    change, xp = len(shape) - len(member) - len(batch), backend_of(values)
    if change == -1 and batch[0] in shape and xp.tracing.mapped_axis(values) >= len(batch):
        return batch if is_compiling() else _InvalidBatch(batch)
    if (
        change == 1
        and shape[0] in member
        and not is_compiling()
        and xp.tracing.maps_to_inner_axis()
    ):
        return _InvalidBatch(batch)
    if taken == 0 or is_compiling():
        return whole[taken:]
    left = _MemberBatch(whole[taken:])
    left.whole = whole
    return left


def text_of(pattern: Pattern) -> str:
    return base64.b64encode(pattern._native.in_full().astype("<i8").tobytes()).decode()


def pattern_of(text: str) -> Pattern:
    numbers = np.frombuffer(base64.b64decode(text), "<i8").astype(np.int64)
    return wrapped(_core.Pattern.resolve(numbers)[0])


def dumps(context: Context) -> str:
    """Serialises the context of a sparse input or output of an exported graph."""
    return json.dumps(pickled(pattern=text_of(context[0]), batch=context[1], dense=context[2]))


def loads(text: str | bytes) -> Context:
    pattern, batch, dense = unpickled(
        "SparseTensor", json.loads(text), pattern=str, batch=list, dense=list
    )
    return pattern_of(pattern), tuple(batch), tuple(dense)


def dumps_settings(settings: tuple[Any, ...]) -> str:
    """Serialises the context of a `Factorization` or a `Multigrid`."""
    return json.dumps(pickled(settings=settings))


def loads_settings(text: str | bytes) -> tuple[Any, ...]:
    return tuple(unpickled("Factorization", json.loads(text), settings=list)[0])
