"""Helpers that treat a pattern as a list of entries. In a block layout an entry is a block."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _core
from .._engine.pattern import Pattern, wrapped

Integers: TypeAlias = NDArray[np.int64]


def corners(pattern: Pattern) -> Integers:
    """The first position of each entry, in the order of the values."""
    return pattern._native.indices()[:, :: math.prod(pattern.blocksize)]


def blocksize(pattern: Pattern) -> tuple[int, int] | None:
    """The `blocksize` argument that reproduces the pattern's layout."""
    return pattern.blocksize if pattern.layout in ("bsr", "bsc") else None


def holding(positions: Integers, like: Pattern) -> Pattern:
    """The pattern whose entries cover `positions`, in the shape and layout of `like`."""
    options = like.shape, like.layout, blocksize(like), torch.get_num_threads()
    return wrapped(_core.Assembly.coordinates(False, positions, *options).pattern)


def keeping(pattern: Pattern, kept: torch.Tensor) -> Pattern:
    """The pattern of the entries that `kept` indexes."""
    return holding(corners(pattern)[:, kept.numpy()], pattern)


def magnitudes(array: torch.Tensor, axis: int) -> torch.Tensor:
    """For each entry along `axis`, the sum of its magnitudes, on the host."""
    wide = array.detach().abs().to(torch.promote_types(array.real.dtype, torch.float32))
    return wide.movedim(axis, 0)[..., None].flatten(1).sum(1).cpu()


def seeded(generator: torch.Generator | None) -> np.random.Generator:
    """A NumPy generator, seeded from `generator` or else from PyTorch's global one."""
    device = "cpu" if generator is None else generator.device
    return np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device=device)))


def distinct(count: int, among: int, rng: np.random.Generator) -> Integers:
    """`count` different numbers below `among`, in memory proportional to `count`."""
    if 2 * count >= among:
        return rng.permutation(among)[:count]
    found = np.empty(0, np.int64)
    while len(found) < count:
        # A little more than the number of draws that is expected to give enough.
        draws = math.ceil(-1.01 * among * math.log1p(-count / among)) + 16
        found = np.sort(np.concatenate([found, rng.integers(among, size=draws)]))
        found = found[np.diff(found, prepend=-1) != 0]
    return np.delete(found, rng.choice(len(found), len(found) - count, replace=False))
