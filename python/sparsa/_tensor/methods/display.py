"""The `repr` of a tensor."""

from __future__ import annotations

import numpy as np

from ..base import TensorBase
from .autograd import detach, requires_grad


def describe(tensor: TensorBase) -> str:
    """The shape and layout, and the first and last entries. It never raises."""
    pattern, values, xp = tensor.pattern, tensor._array, tensor._backend
    if not tensor._values_fit() or not hasattr(values, "reshape"):
        shown = f"of shape {tuple(values.shape)}" if hasattr(values, "shape") else repr(values)
        return f"SparseTensor({pattern}, with transformed values {shown})"
    facts = [f"shape={tensor.shape}", f"nnz={pattern.nnz}", f"layout={pattern.layout!r}"]
    if pattern.layout in ("bsr", "bsc"):
        facts.append(f"blocksize={pattern.blocksize}")
    if tensor._batch:
        facts.append(f"batch_dims={len(tensor._batch)}")
    if tensor._dense:
        facts.append(f"dense_dim={len(tensor._dense)}")
    facts += [f"dtype={xp.dtype(values)}", f"backend={xp.name!r}"]
    if xp.name == "torch" and values.device.type != "cpu":
        facts.append(f"device='{values.device}'")
    if requires_grad(tensor):
        facts.append("requires_grad=True")
    header = f"SparseTensor({', '.join(facts)})"
    try:
        return "\n".join([header, *_entries(tensor)])
    except (ValueError, TypeError, RuntimeError):
        # The values cannot be read, as under a transform or on the meta device.
        return header


def _entries(tensor: TensorBase) -> list[str]:
    nnz, xp = tensor.nnz, tensor._backend
    slots = list(range(nnz)) if nnz <= 10 else [0, 1, 2, 3, *range(nnz - 4, nnz)]
    flat = detach(tensor)._read("repr").reshape((*tensor._batch, nnz, *tensor._dense))
    coordinates = tensor.pattern._native.indices()[:, slots]
    lines = []
    for slot, position in zip(slots, coordinates.T.tolist(), strict=True):
        item = flat[(*[slice(None)] * len(tensor._batch), slot)]
        item = xp.cast(item, "float32") if xp.dtype(item) == "bfloat16" else item
        shown = np.array2string(xp.to_numpy(item, "repr"), threshold=6, edgeitems=2, precision=6)
        lines.append(f"  {tuple(position)}  {' '.join(shown.split())}")
    return lines if nnz <= 10 else [*lines[:4], "  ...", *lines[4:]]
