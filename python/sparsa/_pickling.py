"""The state that is pickled: a dictionary of plain data with a format version.

Every later release must go on reading each version; `tests/stored` has a sample of it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_VERSION = 1


def pickled(**fields: Any) -> dict[str, Any]:
    return {"version": _VERSION, **fields}


def unpickled(kind: str, state: object, **types: type | tuple[type, ...]) -> list[Any]:
    """The fields of a pickled state, after checking its version and their types."""
    version = state.get("version") if isinstance(state, dict) else None
    if not isinstance(state, dict) or not isinstance(version, int) or version != _VERSION:
        raise ValueError(
            f"{kind}: the stored format version is {version!r}, but this Sparsa reads {_VERSION}"
        )
    for name, expected in types.items():
        if name not in state or not isinstance(state[name], expected):
            raise ValueError(f"{kind}: the stored {name} is missing or damaged")
    return [state[name] for name in types]


def packed(indices: NDArray[np.int64]) -> dict[str, Any]:
    """An index array as plain data, since `torch.load` rejects NumPy's classes by default."""
    dtype = "<i4" if indices.max(initial=0) < 2**31 else "<i8"
    data = bytearray(np.ascontiguousarray(indices.ravel(), dtype).data)
    return {"dtype": dtype, "shape": indices.shape, "data": data}


def unpacked(kind: str, stored: Any) -> Any:
    """The inverse of `packed`. An array is returned unchanged."""
    if not isinstance(stored, dict):
        return stored
    try:
        return np.frombuffer(stored["data"], stored["dtype"]).reshape(stored["shape"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{kind}: the stored indices are damaged: {error}") from None
