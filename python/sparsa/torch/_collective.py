"""Small collectives by which ranks check that they agree, before they exchange data."""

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
    """Adds the operation's name and the likely causes to a communication error."""
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(
            f"{operation}: the exchange with the other ranks failed; one of them may have died, "
            f"or may not have made this call: {error}"
        ) from error


def _device_for_messages(group: Group, device: torch.device) -> torch.device:
    """A device that the group's backend supports. Its type is the same on every rank."""
    kinds = [entry.partition(":")[0] for entry in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    return device if device.type in kinds else torch.device(kinds[0])


def gather_integers(
    operation: str, numbers: Sequence[int], group: Group, device: torch.device
) -> list[list[int]]:
    """All-gathers a list of integers, which has the same length on every rank."""
    own = torch.tensor(numbers, dtype=torch.int64, device=_device_for_messages(group, device))
    each = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    with communicating(operation):
        dist.all_gather(each, own, group)
    return torch.stack(each).tolist()


def first_mismatch(table: Sequence[Sequence[int]], column: int) -> int | None:
    """The first rank whose number in `column` differs from that of rank 0, if any."""
    return next((rank for rank, row in enumerate(table) if row[column] != table[0][column]), None)
