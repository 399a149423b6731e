"""Rows for a `DataLoader`, which asks for a list of samples and then stacks them.

Each sample is indexed only when something reads it. So the default collate function can take a
whole batch of rows from the tensor in one step. Any other code sees a list of ordinary tensors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .tensor import SparseTensor


class PendingRow(SparseTensor):
    """Becomes the `SparseTensor` `source[index]` when any attribute is read."""

    def __getattribute__(self, name: str) -> Any:
        state = _state(self)
        row = state["source"][state["index"]]
        state.clear()
        state.update(row.__dict__)
        object.__setattr__(self, "__class__", SparseTensor)
        return getattr(self, name)


def _state(row: PendingRow) -> dict[str, Any]:
    state: dict[str, Any] = object.__getattribute__(row, "__dict__")
    return state


def rows(source: SparseTensor, indices: Sequence[Any]) -> list[Any]:
    """`[source[index] for index in indices]`."""
    is_matrix_like = not source._batch and source.sparse_dim() > 1
    if not (is_matrix_like and all(type(index) is int for index in indices)):
        return [source[index] for index in indices]
    pending = [object.__new__(PendingRow) for _ in indices]
    for row, index in zip(pending, indices, strict=True):
        _state(row).update(source=source, index=index)
    return pending


def taken_together(samples: Sequence[Any]) -> SparseTensor | None:
    """The stack of `samples`, if they are pending rows of one tensor."""
    states = [_state(sample) for sample in samples if type(sample) is PendingRow]
    if len(states) < len(samples) or len({id(state["source"]) for state in states}) != 1:
        return None
    taken: SparseTensor = states[0]["source"][[state["index"] for state in states]]
    return taken.to_sparse(layout="coo")
