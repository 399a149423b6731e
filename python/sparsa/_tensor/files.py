"""Reading and writing files."""

from __future__ import annotations

import os

import numpy as np

from .. import _core
from .._backends.base import uncompiled
from .._engine.pattern import wrapped
from .tensor import SparseTensor


def _text(operation: str, path: str | os.PathLike[str]) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(
            f"{operation}: path is a {type(path).__name__}, but a file's name is needed"
        )
    return os.fsdecode(path)


@uncompiled
def load(path: str | os.PathLike[str]) -> SparseTensor:
    """Reads a tensor with NumPy values, in the format that the extension names.

    That is `.mtx` or `.mm` (Matrix Market) or `.tns` (FROSTT), each optionally `.gz`, or `.npz`
    (SciPy), in any letter case. A file without values gives ones.
    """
    pattern, values = _core.load(_text("load", path))
    return SparseTensor(wrapped(pattern), values)


@uncompiled
def save(path: str | os.PathLike[str], tensor: SparseTensor) -> None:
    """Writes a tensor in one of the formats of `load`. A failure leaves an existing file whole."""
    if not isinstance(tensor, SparseTensor):
        raise TypeError(f"save: tensor is a {type(tensor).__name__}, but a SparseTensor is needed")
    values = tensor._backend.to_numpy(tensor._checked("save"), "save")
    if values.dtype.kind == "u" and values.itemsize > 1:
        if values.size and values.max() > np.iinfo(np.int64).max:
            raise ValueError(f"save: the value {values.max()} is beyond the largest, 2**63 - 1")
        values = values.astype(np.int64)
    _core.save(_text("save", path), tensor._pattern._native, len(tensor._batch), values)
