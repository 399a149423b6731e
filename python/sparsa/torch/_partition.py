"""A matrix whose rows are spread over the ranks of `torch.distributed`."""

from __future__ import annotations

import copy
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn

import torch
import torch.distributed as dist

from .._arguments.checks import integer
from .._backends.base import uncompiled
from .._backends.torch.backend import BACKEND
from .._engine.pattern import wrapped
from .._tensor.tensor import SparseTensor
from ._checks import non_negative, sparse
from ._collective import Group, is_distributed
from ._exchange import NAME, Exchange, exchanged, failing_together

if TYPE_CHECKING:
    from typing_extensions import Self


class PartitionedMatrix:
    """A sparse matrix of which each rank holds some consecutive rows, in the order of the ranks.

    `rows` is this rank's part, with all the columns; it may be empty. The dense operand of a
    product is partitioned in the same way. This rank holds `operand_rows` of its rows, by default
    as many as it holds of the matrix. The values of `rows` are shared, not copied, and get the
    gradient.

    Every rank of `group` must build the matrix, and later make each product, each exchange and each
    backward pass through them in the same order. The gradients are those of the sum of the ranks'
    losses.
    """

    def __init__(
        self, rows: SparseTensor, operand_rows: int | None = None, *, group: Group = None
    ) -> None:
        if not is_distributed():
            raise RuntimeError(f"{NAME}: call `torch.distributed.init_process_group` first")
        if dist.get_rank(group) < 0:
            raise ValueError(f"{NAME}: rank {dist.get_rank()} is not a member of group")
        is_ours = isinstance(rows, SparseTensor) and isinstance(rows.device, torch.device)
        device = rows.device if is_ours else torch.device("cpu")
        with failing_together(group, device):
            rows = sparse(NAME, "rows", rows)
            if rows.sparse_dim() != 2 or rows.dense_dim():
                raise ValueError(
                    f"{NAME}: rows has {rows.sparse_dim()} sparse and {rows.dense_dim()} dense "
                    "dimensions, but a matrix is needed"
                )
            height, width = rows.pattern.shape
            held = (
                height if operand_rows is None else non_negative(NAME, "operand_rows", operand_rows)
            )
        needed, compact = rows.pattern._native.compacted(1, BACKEND.threads())
        self._local = SparseTensor._make(wrapped(compact), rows._batch, (), rows.values())
        self._exchange = Exchange(needed, held, width, group, device)

    @property
    def local(self) -> SparseTensor:
        """This rank's rows, on only the columns that they use, which keep their order.

        It shares the values of `rows`. The product is `local @ exchange(x)`, and any other
        operation on a matrix or on its edges can take that operand too.
        """
        return self._local

    @property
    def rows_received(self) -> int:
        """How many rows of the dense operand this rank fetches from the others in a product."""
        return sum(self._exchange.wanted) - self._exchange.wanted[self._exchange.rank]

    @property
    def rows_sent(self) -> int:
        """How many rows this rank sends in a product. The backward pass reverses the exchange."""
        given = self._exchange.given
        return sum(map(len, given)) - len(given[self._exchange.rank])

    def with_values(self, values: torch.Tensor, batch_dims: int | None = None) -> Self:
        """A matrix with this plan and other values for this rank's rows. Nothing is exchanged."""
        return self._with_local(self._local.with_values(values, batch_dims=batch_dims))

    def _with_local(self, local: SparseTensor) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _local=local)
        return other

    def __copy__(self) -> Self:
        return self._with_local(self._local)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._with_local(copy.deepcopy(self._local, memo))

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            f"{NAME}: its plan holds for these ranks only, so it cannot be pickled; save each "
            "rank's rows, and build it again"
        )

    @uncompiled
    def exchange(self, x: torch.Tensor, dim: int | None = None) -> torch.Tensor:
        """The rows of `x` that `local` has columns for, fetched from the ranks that hold them.

        `x` is this rank's part, with its rows along `dim`. By default that is the first dimension,
        as in `propagate`, or the last but one, as in `attention`: whichever has the right length on
        every rank. It is an error if both have. The gradient of each row returns to its rank.
        """
        with self._failing_together():
            _check_dense(x)
            if dim is not None or x.ndim <= 2:
                dim = self._checked_axis(x, 0 if dim is None else integer(NAME, "dim", dim))
        return self._fetched(x, self._exchange.rows_axis(x) if dim is None else dim)

    @uncompiled
    def matmul(self, other: torch.Tensor, reduce: str = "sum") -> torch.Tensor:
        """This rank's rows of the product, from its rows of the operand; see `sparsa.matmul`."""
        with self._failing_together():
            _check_dense(other)
            axis = self._checked_axis(other, max(other.ndim - 2, 0))
        product: torch.Tensor = self._local.matmul(self._fetched(other, axis), reduce)
        return product

    def __matmul__(self, other: torch.Tensor) -> torch.Tensor:
        return self.matmul(other)

    def _failing_together(self) -> AbstractContextManager[None]:
        return failing_together(self._exchange.group, torch.device(self._local.device))

    def _fetched(self, x: torch.Tensor, axis: int) -> torch.Tensor:
        return exchanged(self._exchange, x.movedim(axis, 0)).movedim(0, axis)

    def _checked_axis(self, x: torch.Tensor, axis: int) -> int:
        if not -x.ndim <= axis < x.ndim or x.shape[axis] != self._exchange.held:
            raise ValueError(
                f"{NAME}: the operand has shape {tuple(x.shape)}, but this rank holds "
                f"{self._exchange.held} of its rows, which dimension {axis} must have"
            )
        return axis

    def __repr__(self) -> str:
        return (
            f"PartitionedMatrix(rows={self._local.pattern.shape[0]}, nnz={self._local.nnz}, "
            f"rows_received={self.rows_received}, rows_sent={self.rows_sent})"
        )


def _check_dense(x: Any) -> None:
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        raise TypeError(
            f"{NAME}: the operand is a {type(x).__name__}, but a dense tensor is needed"
        )
    BACKEND.dtype(x)
