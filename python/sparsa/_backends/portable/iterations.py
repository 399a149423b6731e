"""Krylov methods whose scalars stay on the device, for all columns of `[*batch, rows, columns]`.

Each takes a residual, and gives a correction, the number of steps, and whether the matrix seemed to
suit it. A column that has reached its target takes steps of length zero, so the host asks only
every few steps whether any column goes on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..arrays import Arrays
from ..base import Array

State = tuple[Array, ...]

_STEPS_BETWEEN_WAITS = 16
_DIRECTIONS = 30
"""How many earlier directions GMRES keeps."""


def inner(xp: Arrays, left: Array, right: Array) -> Array:
    return (xp.module.conj(left) * right).sum(-2)[..., None, :]


def norm(xp: Arrays, x: Array) -> Array:
    return xp.module.sqrt(inner(xp, x, x).real)


def ratio(xp: Arrays, above: Array, below: Array) -> Array:
    """`above / below`, and zero where `below` is zero."""
    return xp.module.where(below == 0, 0, above / below)


class System(NamedTuple):
    xp: Arrays
    apply: Callable[[Array], Array]
    precondition: Callable[[Array], Array]
    target: Array
    """The norm that each column of the residual has to reach."""
    maxiter: Array

    def iterate(self, step: Callable[..., State], r: Array, *others: Array) -> State:
        """Repeats `x, r, is_fit, *others = step(goes_on, x, r, *others)`, from `x = 0`."""
        xp = self.xp

        def goes_on(state: State) -> Array:
            return (norm(xp, state[3]) > self.target) & (state[0] < self.maxiter) & state[1]

        def body(state: State) -> State:
            active = goes_on(state)
            x, r, is_fit, *rest = step(active, *state[2:])
            return state[0] + active.any(), state[1] & (is_fit | ~active).all(), x, r, *rest

        none = xp.full((), 0, self.target)
        start = (none, none == 0, xp.module.zeros_like(r), r, *others)
        end = xp.loop(lambda state: goes_on(state).any(), body, start, _STEPS_BETWEEN_WAITS)
        return end[2], end[0], end[1]

    def length(self, active: Array, above: Array, below: Array) -> Array:
        return ratio(self.xp, above, self.xp.module.where(active, below, 0))


def _cg(system: System, r: Array) -> State:
    xp, first = system.xp, system.precondition(r)

    def step(active: Array, x: Array, r: Array, direction: Array, energy: Array) -> State:
        image = system.apply(direction)
        curvature = inner(xp, direction, image).real
        length = system.length(active, energy, curvature)
        x, r = x + length * direction, r - length * image
        z = system.precondition(r)
        following = inner(xp, r, z).real
        direction = z + system.length(active, following, energy) * direction
        return x, r, (curvature > 0) & (energy > 0), direction, following

    return system.iterate(step, r, first, inner(xp, r, first).real)


def _minres(system: System, r: Array) -> State:
    """By directions whose images are orthonormal in the preconditioner's inner product."""
    xp, zeros = system.xp, system.xp.module.zeros_like(r)

    def step(active: Array, x: Array, r: Array, p: Array, *older: Array) -> State:
        w = system.apply(p)
        for old_p, old_w, old_z in older[:3], older[3:]:
            part = inner(xp, old_z, w)
            p, w = p - part * old_p, w - part * old_w
        z = system.precondition(w)
        square = inner(xp, w, z).real
        p, w, z = (system.length(active, own, xp.module.sqrt(abs(square))) for own in (p, w, z))
        length = inner(xp, z, r)
        return x + length * p, r - length * w, square >= 0, z, p, w, z, *older[:3]

    return system.iterate(step, r, system.precondition(r), *[zeros] * 6)


def _bicgstab(system: System, r: Array) -> State:
    xp, zeros = system.xp, system.xp.module.zeros_like(r)
    # The usual shadow vector, the first residual, breaks down on sparse right-hand sides.
    shadow = xp.module.sin(xp.cast(xp.arange(r.shape[-2], r), "float64") ** 2 + 1)[:, None]

    def step(active: Array, x: Array, r: Array, rest: Array, divisor: Array) -> State:
        rho = inner(xp, shadow, r)
        direction = r + system.length(active, rho, divisor) * rest
        update = system.precondition(direction)
        image = system.apply(update)
        along = inner(xp, shadow, image)
        length = system.length(active, rho, along)
        x, r = x + length * update, r - length * image
        update = system.precondition(r)
        smoothed = system.apply(update)
        omega = system.length(active, inner(xp, smoothed, r), inner(xp, smoothed, smoothed))
        x, r = x + omega * update, r - omega * smoothed
        return x, r, active, direction - omega * image, along * omega

    return system.iterate(step, r, zeros, inner(xp, zeros, zeros))


def _gmres(system: System, r: Array) -> State:
    """By directions whose images are orthonormal, of which the oldest is dropped in each step."""
    xp, module = system.xp, system.xp.module
    none = xp.full((_DIRECTIONS, *r.shape), 0, r)

    def step(active: Array, x: Array, r: Array, seed: Array, ps: Array, ws: Array) -> State:
        p = system.precondition(seed)
        w = system.apply(p)
        parts = inner(xp, ws, w)
        p, w = p - (parts * ps).sum(0), w - (parts * ws).sum(0)
        p, w = (system.length(active, own, norm(xp, w)) for own in (p, w))
        length = inner(xp, w, r)
        left = r - length * w
        # A residual that has hardly changed would repeat the last direction.
        seed = module.where(norm(xp, left) < 0.9 * norm(xp, r), left, w)
        ps, ws = module.concatenate([p[None], ps[:-1]]), module.concatenate([w[None], ws[:-1]])
        return x + length * p, left, active, seed, ps, ws

    return system.iterate(step, r, r, none, none)


METHODS = {"cg": _cg, "minres": _minres, "bicgstab": _bicgstab, "gmres": _gmres}
