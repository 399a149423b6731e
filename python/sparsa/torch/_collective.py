"""What ranks tell each other before they exchange data."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import torch
import torch.distributed as dist

Group: TypeAlias = "dist.ProcessGroup | None"


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


@contextlib.contextmanager
def communicating(operation: str) -> Iterator[None]:
    """Names the operation in an error of the transport."""
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(
            f"{operation}: the exchange with the other ranks failed; one of them may have died, "
            f"or may not have made this call: {error}"
        ) from error


def _device_for_messages(group: Group, device: torch.device) -> torch.device:
    """One that the group can send from, of the same kind on every rank whatever it was given."""
    kinds = [entry.partition(":")[0] for entry in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    return device if device.type in kinds else torch.device(kinds[0])


def from_all(
    operation: str, numbers: Sequence[int], group: Group, device: torch.device
) -> list[list[int]]:
    """The numbers of every rank. Each gives equally many."""
    own = torch.tensor(numbers, dtype=torch.int64, device=_device_for_messages(group, device))
    each = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    with communicating(operation):
        dist.all_gather(each, own, group)
    return torch.stack(each).tolist()


def dissenter(table: Sequence[Sequence[int]], column: int) -> int | None:
    """The first rank whose number in this column is not that of rank 0."""
    return next((rank for rank, row in enumerate(table) if row[column] != table[0][column]), None)
