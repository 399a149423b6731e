"""The parts of Jacobian sparsity detection that PyTorch and JAX share.

Detection gives each array element a *set*: the inputs that it depends on. The core stores the sets
(`_core.Sets`), and Python holds arrays of their ids. Each framework traces a derivative of the
function, not the function itself. A derivative is linear, so few operations need a rule, and it
respects `detach` and the user's own derivative rules.
"""

from __future__ import annotations

import sys
import traceback
import warnings
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import reported_as

Ids: TypeAlias = NDArray[np.int32]
"""For each element of an array, the id of its set. 0 is the empty set."""


class Factor(NamedTuple):
    """An operand of a product: its sets if it has any, or where it is non-zero if constant."""

    shape: tuple[int, ...]
    ids: Ids | None = None
    nonzero: NDArray[np.bool_] | None = None

    def arranged(self, order: Sequence[int], shape: Sequence[int]) -> Factor:
        """Transposes the factor to `order`, and then reshapes it to `shape`."""
        ids, nonzero = self[1:]
        return Factor(
            tuple(shape),
            None if ids is None else ids.transpose(order).reshape(shape),
            None if nonzero is None else nonzero.transpose(order).reshape(shape),
        )

    def reshaped(self, shape: Sequence[int]) -> Factor:
        return self.arranged(range(len(self.shape)), shape)


class Report:
    """What a detection has found out about a function, and the warnings for the user."""

    def __init__(self, operation: str, has_integer_arguments: bool) -> None:
        self.operation, self._has_integer_arguments = operation, has_integer_arguments
        self._without_rule: dict[str, None] = {}
        self._indexes_by_argument = False
        self.reverse_only = False
        """Whether forward mode would find entries that reverse mode does not."""
        self.doubts_forward = False
        """Whether a Jacobian from forward mode might fail to be differentiated in turn."""
        self.counts_on_zeros = False
        """Whether the zeros of a constant factor have made the pattern smaller."""
        self.constants: list[weakref.ref[Any]] = []
        """The floating-point arrays that were treated as constants."""
        self.has_trained_captures = False
        """Whether the function captures a tensor that is trained, differentiated or batched."""

    def no_rule(self, name: str) -> None:
        self._without_rule[name] = None

    def varying_index(self) -> None:
        self._indexes_by_argument = self._has_integer_arguments

    def value_dependent(self, cause: str) -> ValueError:
        return ValueError(
            f"{self.operation}: f decides by values that depend on its arguments ({cause}), so no "
            "pattern holds for every input; choose with `where`, or pass `pattern=`"
        )

    def pattern(
        self, sets: _core.Sets, ids: Ids, shapes: tuple[Sequence[int], Sequence[int]], reverse: bool
    ) -> _core.Pattern:
        """Builds the pattern. It warns first, since that explains a pattern that is too large."""
        causes = []
        if self._without_rule:
            causes.append(
                f"there is no rule for {', '.join(self._without_rule)}, which is taken as dense in "
                "what it reads"
            )
        if self._indexes_by_argument:
            causes.append(
                "indices that are arguments may point anywhere, unlike those that f captures"
            )
        if causes:
            warn(
                f"{self.operation}: {'; '.join(causes)}; pass `pattern=` if you know a smaller one"
            )
        return reported_as(self.operation)(sets.pattern)(ids, shapes, reverse)


def warn(message: str) -> None:
    """Warns at the innermost frame that belongs to neither Sparsa nor PyTorch."""
    frames = traceback.walk_stack(sys._getframe())
    names = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    levels = (k for k, name in enumerate(names, 1) if not name.startswith(("sparsa.", "torch.")))
    warnings.warn(message, stacklevel=next(levels, 1))


def empty(shape: Sequence[int]) -> Ids:
    return np.zeros(shape, np.int32)


def spread(sets: _core.Sets, ids: Ids, axes: Sequence[int]) -> Ids:
    """Gives each element the union of all the sets along `axes`."""
    return np.broadcast_to(sets.reduced(ids, axes), ids.shape)


def scattered(
    sets: _core.Sets, ids: Ids, targets: NDArray[np.generic], shape: Sequence[int]
) -> Ids:
    """Unites `ids` at the flat indices `targets` of an array of `shape`, skipping negative ones."""
    column, size = np.broadcast_to(ids, targets.shape).reshape(-1, 1), int(np.prod(shape))
    return sets.scattered(column, np.ascontiguousarray(targets, np.int64).ravel(), size).reshape(
        shape
    )


def pooled(
    sets: _core.Sets,
    ids: Ids,
    shape: Sequence[int],
    window: Sequence[int],
    moves: Sequence[tuple[int, int, int, int]],
    backwards: bool,
) -> Ids:
    """Unites the sets in each window. `backwards` gives each window's set to its elements."""
    given, wanted = Factor(ids.shape, ids).reshaped((1, 1, *ids.shape)), Factor((1, 1, *shape))
    first, last = (wanted, given) if backwards else (given, wanted)
    operands = first, Factor((1, 1, *window)), last
    return sets.convolved(operands, moves, 0 if backwards else 2).reshape(shape)
