"""Chooses which entries of a `SparseParameter` are dropped, and which are grown.

An entry is a stored position, or a block in a block layout. Entries lie along `axis` of the values.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from .._engine.pattern import Pattern
from .._tensor.functions import sparse_mask
from .._tensor.tensor import SparseTensor
from . import _entries, _replace
from ._checks import non_negative


class Proposal(NamedTuple):
    """A pattern extended by candidates."""

    pattern: Pattern
    source: torch.Tensor
    """For each entry, its index in the stored entries followed by the candidates."""
    zeros: torch.Tensor
    """The values of the candidates: a leaf, which collects their gradient."""

    def values(self, stored: torch.Tensor, axis: int) -> torch.Tensor:
        joined = torch.cat([stored, self.zeros.to(stored)], axis)
        return joined.index_select(axis, self.source.to(stored.device))


def candidate_positions(
    pattern: Pattern, candidates: Any, generator: torch.Generator | None
) -> _entries.Integers:
    """The positions of `candidates` if it is a mask, or that many random positions."""
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(f"propose: generator is {generator!r}, but a torch.Generator is needed")
    if isinstance(candidates, (Pattern, SparseTensor)):
        mask = candidates if isinstance(candidates, Pattern) else candidates.pattern
        if mask.shape != pattern.shape:
            raise ValueError(
                f"propose: candidates have the sparse shape {mask.shape}, but the parameter has "
                f"{pattern.shape}"
            )
        return mask._native.indices()
    count = non_negative("propose", "candidates", candidates) if all(pattern.shape) else 0
    # Ranks that hold one pattern draw the same candidates, whatever their own seeds.
    rng = _entries.seeded(generator) if generator else np.random.default_rng(abs(hash(pattern)))
    sizes = np.array(pattern.shape, np.int64).reshape(-1, 1)
    return rng.integers(sizes, size=(len(sizes), count))


def proposed(
    pattern: Pattern, positions: _entries.Integers, values: torch.Tensor, axis: int
) -> Proposal:
    stored = _entries.corners(pattern)
    extended = _entries.holding(np.concatenate([stored, positions], 1), pattern)
    # Both patterns list their entries in the same order, so it is enough to find the new ones.
    marks = SparseTensor(pattern, np.ones(pattern._values_shape, bool))
    is_stored = sparse_mask(marks, extended).values().ravel()[:: math.prod(pattern.blocksize)]
    source = np.empty(len(is_stored), np.int64)
    source[np.argsort(~is_stored, kind="stable")] = np.arange(len(source))
    shape = list(values.shape)
    shape[axis] = len(source) - shape[axis]
    zeros = values.new_zeros(shape).requires_grad_()
    return Proposal(extended, torch.from_numpy(source).to(values.device), zeros)


class Move(NamedTuple):
    """A `Mover` to a new pattern with as many entries as the old one."""

    pattern: Pattern
    axis: int
    source: torch.Tensor
    """For each entry, its old index; an arbitrary one if it is new."""
    grown: torch.Tensor
    """The indices of the new entries."""

    def fits(self, array: torch.Tensor, values: torch.Tensor) -> bool:
        return array.ndim == values.ndim and array.shape[self.axis] == values.shape[self.axis]

    def __call__(self, array: torch.Tensor, fresh: float = 0) -> torch.Tensor:
        moved = array.index_select(self.axis, self.source.to(array.device))
        return moved.index_fill_(self.axis, self.grown.to(array.device), fresh)


def chosen(
    proposal: Proposal, values: torch.Tensor, grad: torch.Tensor, axis: int, count: int
) -> Move:
    """Swaps up to `count` entries. Ties go to the earlier entry, so the choice is deterministic."""
    sizes, scores = _entries.magnitudes(values, axis), _entries.magnitudes(grad, axis)
    finite = scores.isfinite()
    count = min(count, len(sizes), int(finite.sum()))
    keep = torch.cat([torch.ones_like(sizes, dtype=torch.bool), torch.zeros_like(finite)])
    keep[sizes.argsort(stable=True)[:count]] = False
    keep[len(sizes) + scores.where(finite, -1).argsort(descending=True, stable=True)[:count]] = True
    source = proposal.source.cpu()
    kept = keep[source]
    pattern = _entries.keeping(proposal.pattern, kept)
    is_new = source[kept] >= len(sizes)
    return Move(pattern, axis, source[kept].masked_fill(is_new, 0), is_new.nonzero()[:, 0])


def optimizer_groups(optimizer: Any, values: torch.Tensor) -> list[tuple[Any, dict[str, Any]]]:
    """The optimiser that `rewire` is given, if any, with the settings for `values`."""
    if optimizer is None:
        return []
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(
            f"rewire: optimizer is a {type(optimizer).__name__}, but an Optimizer or None is needed"
        )
    found = _replace.groups_with([optimizer], values)
    if not found:
        raise ValueError(
            f"rewire: optimizer, a {type(optimizer).__name__}, does not hold the parameter"
        )
    return found
