"""Results that follow from the edges alone, cached while `edge_index` lives and is unchanged."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._backends.torch import private
from .._errors import reported_as
from .._tensor.constructors import Assembly

_CACHES: weakref.WeakKeyDictionary[Any, _core.Cache] = weakref.WeakKeyDictionary()


def _is_same(kept: Any, given: Any) -> bool:
    if not isinstance(given, Tensor):
        return type(kept) is type(given) and bool(kept == given)
    return isinstance(kept, Tensor) and kept.dtype == given.dtype and torch.equal(kept, given)


def _copied(items: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x.clone() if isinstance(x, Tensor) else x for x in items])


def remembered(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, ...]:
    """`function(*arguments)`, a tuple. The function is pure, and its first argument holds indices.

    No tensor may have a gradient. Contents are compared, since a tensor's version misses writes
    through NumPy or `data`. The cache holds copies, so the caller may write to the results.
    """
    storage = arguments[0].untyped_storage()
    cache = _CACHES.get(storage) or _CACHES.setdefault(storage, _core.Cache())
    given = [function, torch.get_default_dtype(), *arguments]
    outline = [(x.shape, x.storage_offset()) if isinstance(x, Tensor) else x for x in given]
    key = [hash(tuple(outline)) % 2**32]
    known = cache.find(key)
    if known is not None and len(known[0]) == len(given) and all(map(_is_same, known[0], given)):
        results = _copied(known[1])
    else:
        results = function(*arguments)
        # The results are about as large as the arguments.
        size = 2 * sum(x.nbytes for x in arguments if isinstance(x, Tensor))
        cache.keep(key, (_copied(given), _copied(results)), size)
    if isinstance(results[0], Tensor):
        # What is computed from the new edges is then found again, although they are a new tensor.
        _CACHES[results[0].untyped_storage()] = cache
    return results


def _assembly(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> tuple[Assembly]:
    with private.unobserved():
        return (reported_as("edge_index")(Assembly)([rows, columns], shape, layout="csr"),)


def assembled(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> Assembly:
    """The matrix pattern of these edges. Reusing it reuses the plans that are cached in it."""
    assembly: Assembly = remembered(_assembly, (rows, columns, shape))[0]
    return assembly
