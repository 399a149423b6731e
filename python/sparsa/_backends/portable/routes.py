"""The device form of the routed product: for each matrix, a gather, a product and a scatter."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from ... import _core
from ..arrays import Arrays
from ..base import Array, Leaves, Shape
from .batches import chunk_length, to_batch
from .transfers import on_device

_X, _WEIGHTS, _Y, _SCALES = range(4)


def routed(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    rows: list[_core.IndexArray],
    starts: Sequence[int],
    matrix: Sequence[int],
    distinct: bool,
    omit: int,
) -> Array:
    given = dict(zip([role for role in range(4) if role != omit], arrays, strict=False))
    index = dict(
        zip((_X, _Y, _SCALES), [on_device(xp, own, arrays[0]) for own in rows], strict=False)
    )
    step = chunk_length([own[..., :1] for own in arrays], (*shape[:-1], max(matrix)))

    def terms(number: int, chunk: slice) -> Array:
        read = {role: xp.gather(given[role], index[role][chunk]) for role in index if role != omit}
        rows, scales = read[_Y if omit == _X else _X], read.get(_SCALES)
        rows = rows if scales is None else rows * scales
        if omit == _WEIGHTS:
            products = rows.swapaxes(-1, -2) @ read[_Y]
            return products.reshape(*products.shape[:-2], 1, shape[-1])
        own = given[_WEIGHTS][..., number, :].reshape(*given[_WEIGHTS].shape[:-2], *matrix)
        products = rows @ (own.swapaxes(-1, -2) if omit == _X else own)
        return (products * read[_Y]).sum(-1)[..., None] if omit == _SCALES else products

    total, sums = (
        xp.full((*shape[:-2], 1, shape[-1]) if omit == _WEIGHTS else shape, 0, arrays[0]),
        [],
    )
    for number, (start, end) in enumerate(itertools.pairwise(starts)):
        own = total
        for chunk in (slice(at, min(at + step, end)) for at in range(start, end, step)):
            more = to_batch(xp, terms(number, chunk), shape[:-2])
            if omit == _WEIGHTS:
                own = own + more
            else:
                total = xp.scatter(total, index[omit][chunk], more, "sum")
        sums.append(own if omit == _WEIGHTS else None)
    if omit != _WEIGHTS:
        return total
    return xp.module.concatenate(sums, axis=-2) if sums else total[..., :0, :]


FORMS: dict[str, Callable[..., Array]] = {"routed": routed}
