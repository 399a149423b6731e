"""Fetches rows of a dense array from the ranks that hold them. It is linear and differentiable."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .._backends.base import DTYPES
from .._backends.torch import private
from .._backends.torch.backend import BACKEND
from ._collective import Group, communicating, first_mismatch, gather_integers
from ._entries import Integers

NAME = "PartitionedMatrix"
# Every exchange starts with a header of this many integers from each rank. Its fixed size lets
# ranks that are out of step detect that and raise.
_HEADER = 6
_REFUSED, _PLANNING, _FETCHING, _RETURNING, _CHOOSING = range(5)
_AGREED: dict[str, Callable[[int], object]] = {
    "the matrix": "the one with plan {:#x}".format,
    "the number of elements in a row of the operand": int,
    "the type of the operand": DTYPES.__getitem__,
    "requires_grad of the operand": bool,
}


@contextlib.contextmanager
def failing_together(group: Group, device: torch.device) -> Iterator[None]:
    """If the block rejects this rank's arguments, tells the other ranks, which would hang."""
    try:
        yield
    except (TypeError, ValueError):
        gather_integers(NAME, [_REFUSED] * _HEADER, group, device)
        raise


def _announce(header: Sequence[int], group: Group, device: torch.device) -> list[list[int]]:
    table = gather_integers(NAME, [*header, *[0] * (_HEADER - len(header))], group, device)
    for rank, row in enumerate(table):
        if row[0] == _REFUSED:
            raise ValueError(f"{NAME}: rank {rank} was given a bad argument; see its error")
    other = first_mismatch(table, 0)
    if other is not None:
        raise RuntimeError(
            f"{NAME}: ranks 0 and {other} are out of step; all must make the same calls in the "
            "same order, `backward` included"
        )
    return table


class Exchange:
    """The communication plan: which rows each rank sends to each other rank."""

    def __init__(
        self, needed: Integers, held: int, total: int, group: Group, device: torch.device
    ) -> None:
        """This rank holds `held` of `total` rows, and needs the sorted rows `needed`."""
        self.group, self.held, self.rank = group, held, dist.get_rank(group)
        table = _announce([_PLANNING, held, total, zlib.crc32(needed.data)], group, device)
        counts, totals = [row[1] for row in table], [row[2] for row in table]
        if set(totals) != {sum(counts)}:
            raise ValueError(
                f"{NAME}: the ranks' matrices have {totals} columns, but each needs one for every "
                f"row of the dense operand, of which they hold {counts}; see `operand_rows`"
            )
        self.identity = hash(tuple(row[3] for row in table))
        starts = np.cumsum([0, *counts])
        self.wanted: list[int] = np.diff(np.searchsorted(needed, starts)).tolist()
        given = torch.empty(len(counts), dtype=torch.int64, device=device)
        with communicating(NAME):
            dist.all_to_all_single(given, torch.tensor(self.wanted, device=device), group=group)
        asked = torch.from_numpy(needed - np.repeat(starts[:-1], self.wanted)).to(device)
        self.given = [asked.new_empty(count) for count in given.tolist()]
        """For each rank, which of this rank's rows it needs."""
        self.given[self.rank].copy_(torch.split(asked, self.wanted)[self.rank])
        self._swap(torch.split(asked, self.wanted), self.given)

    def _swap(self, outgoing: Sequence[Any], incoming: Sequence[Any]) -> None:
        """Sends one array to each other rank and receives one. Empty arrays are skipped."""
        operations = []
        for rank in range(len(self.wanted)):
            for direction, array in ((dist.isend, outgoing[rank]), (dist.irecv, incoming[rank])):
                if rank != self.rank and array.numel():
                    peer = rank if self.group is None else dist.get_global_rank(self.group, rank)
                    # Every backend can send bytes, but not every dtype.
                    raw = array.view(-1).view(torch.uint8)
                    operations.append(dist.P2POp(direction, raw, peer, self.group))
        with communicating(NAME):
            for request in dist.batch_isend_irecv(operations) if operations else []:
                request.wait()

    def rows_axis(self, x: torch.Tensor) -> int:
        """Which of the first and the last but one dimension has the held rows on every rank."""
        axes = (0, x.ndim - 2)
        fits = [x.shape[axis] == self.held for axis in axes]
        table = _announce([_CHOOSING, *fits], self.group, x.device)
        found = [axis for column, axis in enumerate(axes, 1) if all(row[column] for row in table)]
        if len(found) != 1:
            raise ValueError(
                f"{NAME}: the operand has shape {tuple(x.shape)}, and this rank holds {self.held} "
                f"rows. Over all ranks, {'both' if found else 'neither'} of dimensions {axes[0]} "
                f"and {axes[1]} could be those rows; give `dim`"
            )
        return found[0]

    def agree(self, x: torch.Tensor, adjoint: bool, recorded: bool) -> None:
        """Raises on every rank unless all are about to make the same exchange."""
        dtype = DTYPES.index(BACKEND.dtype(x))
        step, width = _RETURNING if adjoint else _FETCHING, math.prod(x.shape[1:])
        shape = hash(tuple(size for size in x.shape[1:] if size != 1))
        header = [step, self.identity, width, dtype, recorded, shape]
        table = _announce(header, self.group, x.device)
        for column, (subject, shown) in enumerate(_AGREED.items(), 1):
            rank = first_mismatch(table, column)
            if rank is not None:
                raise ValueError(
                    f"{NAME}: {subject} is {shown(table[0][column])} on rank 0, but "
                    f"{shown(table[rank][column])} on rank {rank}"
                )
        rank = first_mismatch(table, len(header) - 1)
        if rank is not None:
            raise ValueError(
                f"{NAME}: the operand's rows have different shapes on ranks 0 and {rank}; here "
                f"they have shape {tuple(x.shape[1:])}"
            )

    def fetch(self, x: torch.Tensor) -> torch.Tensor:
        """Gathers the rows that this rank needs. `x` has the rows that it holds."""
        needed = x.new_empty(sum(self.wanted), *x.shape[1:])
        parts, given = torch.split(needed, self.wanted), [rows.to(x.device) for rows in self.given]
        torch.index_select(x, 0, given[self.rank], out=parts[self.rank])
        outgoing = [
            None if rank == self.rank else x.index_select(0, rows).contiguous()
            for rank, rows in enumerate(given)
        ]
        self._swap(outgoing, parts)
        return needed

    def send_back(self, grad: torch.Tensor) -> torch.Tensor:
        """The adjoint of `fetch`. It adds in rank order, so the result is deterministic."""
        parts = torch.split(grad.contiguous(), self.wanted)
        incoming = [
            parts[rank] if rank == self.rank else grad.new_empty(len(rows), *grad.shape[1:])
            for rank, rows in enumerate(self.given)
        ]
        self._swap(parts, incoming)
        total = grad.new_zeros(self.held, *grad.shape[1:])
        for rows, part in zip(self.given, incoming, strict=True):
            total.index_add_(0, rows.to(grad.device), part)
        return total


def exchanged(exchange: Exchange, x: torch.Tensor, adjoint: bool = False) -> torch.Tensor:
    """`exchange.fetch(x)` or its adjoint, with derivatives of every order and mode."""
    recorded = x.requires_grad and torch.is_grad_enabled()
    result: torch.Tensor = _Exchanged.apply(x, exchange, adjoint, recorded)
    return result


class _Exchanged(torch.autograd.Function):
    @staticmethod
    def forward(x: torch.Tensor, exchange: Exchange, adjoint: bool, recorded: bool) -> torch.Tensor:
        exchange.agree(x, adjoint, recorded)
        x = x.resolve_conj().resolve_neg()
        return exchange.send_back(x) if adjoint else exchange.fetch(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        _, ctx.exchange, ctx.adjoint, _ = inputs

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        return exchanged(ctx.exchange, grads[0], not ctx.adjoint), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> torch.Tensor:
        # An outer level of forward mode must see this as a function of the tangent.
        with private.forward_gradients_enabled(True):
            return exchanged(ctx.exchange, tangents[0], ctx.adjoint)

    @staticmethod
    def vmap(info: Any, in_dims: Any, x: torch.Tensor, *settings: Any) -> Any:
        return exchanged(settings[0], x.movedim(in_dims[0], 1), settings[1]), 1
