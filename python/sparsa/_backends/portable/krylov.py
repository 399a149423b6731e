"""The device form of a Krylov solve: when it applies, and the test of its answer.

Only the true residual accepts an answer, by the host's test. Anything else is left to the host,
which then gives the answer or the error: a failed iteration, a matrix that does not suit the
method, a null space, or badly scaled columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ... import _core
from ..arrays import Arrays
from ..base import COMPLEX, Array, Leaves, Shape
from . import iterations, products
from .batches import flat, reduced
from .host import Attempt
from .iterations import State, norm, ratio
from .transfers import on_device

_RESTARTS = 5


class _Matrix:
    """A batch of matrices on one pattern. A number for each row or entry is a column."""

    def __init__(self, xp: Arrays, values: Array, indices: Sequence[_core.IndexArray]) -> None:
        self.xp, self.values, self._indices = xp, values, indices
        self.rows, self.columns = (on_device(xp, index, values) for index in indices)
        self.order = indices[0].bound

    def __call__(self, x: Array, omit: int = 2) -> Array:
        rows, columns = self._indices
        return products.spmm(
            self.xp, [self.values, x], x.shape, rows=rows, columns=columns, omit=omit
        )

    def totals(self, index: Array, terms: Array, reduce: str = "sum") -> Array:
        start = self.xp.full((*terms.shape[:-1], self.order, 1), 0, terms)
        return self.xp.scatter(start, index, terms[..., None], reduce)

    def diagonal(self) -> Array:
        own = self.xp.module.where(self.rows == self.columns, self.values, 0)
        return self.totals(self.rows, own)

    def is_hermitian(self, sizes: Array, epsilon: float) -> Array:
        """Whether `A` and its adjoint agree on one irregular vector."""
        xp = self.xp
        x = xp.module.sin(xp.cast(xp.arange(self.order, sizes), "float64") ** 2 + 1)[:, None]
        x = xp.cast(x + xp.module.zeros_like(sizes), xp.dtype(self.values))
        return (abs(self(x) - xp.module.conj(self(x, 1))) <= 4 * epsilon * sizes).all()

    def has_level_component(self, epsilon: float) -> Array:
        """Whether all rows, or all columns, of some connected component sum to about zero."""
        xp, members = self.xp, math.prod(self.values.shape[:-1])
        starts = self.order * xp.arange(members, self.values)[:, None]
        is_link = (self.values != 0).reshape(members, -1)
        rows = (starts + self.rows).reshape(-1)
        columns = (starts + xp.module.where(is_link, self.columns, self.rows)).reshape(-1)

        def joined(state: State) -> State:
            """Each root takes the least label of a neighbour, and the paths to the roots halve."""
            labels = state[0]
            ends = flat(xp, labels, rows), flat(xp, labels, columns)
            low, high = xp.module.minimum(*ends), xp.module.maximum(*ends)
            hooked = xp.scatter(xp.copy(labels)[:, None], high, low[:, None], "amin")[:, 0]
            return flat(xp, hooked, hooked), labels

        labels = xp.arange(members * self.order, self.values)
        labels, _ = xp.loop(lambda own: (own[0] != own[1]).any(), joined, (labels, labels + 1), 2)
        found, allowed = [], max(16 * epsilon, 1e-11)
        for index in self.rows, self.columns:
            sums, sizes = self.totals(index, self.values), self.totals(index, abs(self.values))
            is_uneven = xp.cast(abs(sums) > allowed * sizes, "float64").reshape(-1)
            found.append((flat(xp, reduced(xp, len(labels), labels, is_uneven), labels) == 0).any())
        return found[0] | found[1]


def _spread(xp: Arrays, sizes: Array) -> Array:
    """The ratio of the greatest size to the least that is not zero, for each matrix."""
    least = xp.module.amin(xp.module.where(sizes > 0, sizes, math.inf), -2)
    return xp.module.amax(sizes, -2) / least


def _krylov(
    xp: Arrays,
    arrays: Leaves,
    shape: Shape,
    *,
    matrix: Sequence[_core.IndexArray],
    inverse: Sequence[_core.IndexArray],
    method: str,
    rtol: Sequence[float],
    maxiter: int,
    slack: float,
    badly_scaled: float,
) -> Attempt | None:
    dtype, module = xp.dtype(arrays[0]), xp.module
    if 0 in (*shape, *arrays[0].shape) or not xp.has_float64(arrays[0]):
        return None
    is_double, double = (
        dtype in ("float64", "complex128"),
        "complex128" if dtype in COMPLEX else "float64",
    )
    tolerance, epsilon = rtol[is_double], 2.0 ** (-52 if is_double else -23)
    values, b, *others = (xp.cast(array, double) for array in arrays)
    scale = module.amax(abs(values), -1)[..., None]
    a, b = _Matrix(xp, values / scale, matrix), xp.expand(b, shape)
    size = module.amax(abs(b), -2)[..., None, :]
    b = ratio(xp, b, size)

    sizes, diagonal = a.totals(a.rows, abs(a.values)), a.diagonal()
    weights = ratio(xp, module.ones_like(sizes), sizes)
    equalised = abs(a.values) * xp.gather(weights, a.rows)[..., 0]
    uneven = (a.totals(a.columns, equalised, "amax"), abs(diagonal) * weights)
    is_bad = module.maximum(*[_spread(xp, own) for own in uneven]) > badly_scaled
    suits = ~(is_bad & (_spread(xp, sizes) > badly_scaled)).any() & ~a.has_level_component(epsilon)
    is_hermitian = method in ("cg", "minres")
    if is_hermitian:
        suits = suits & a.is_hermitian(sizes, epsilon)
    if method == "cg":
        suits = suits & (diagonal.real > 0).all()

    precondition: Callable[[Array], Array]
    if inverse:
        precondition = _Matrix(xp, others[-1] * scale, inverse)
    else:
        factors = 1 / module.where(diagonal == 0, 1, abs(diagonal) if is_hermitian else diagonal)
        precondition = lambda x: factors * x  # noqa: E731
    wholes = norm(xp, b), slack * norm(xp, weights * b)

    def excess(residual: Array) -> Array:
        """The residual in multiples of the tolerance."""
        plain, weighted = norm(xp, residual), norm(xp, weights * residual)
        return (
            module.maximum(ratio(xp, plain, wholes[0]), ratio(xp, weighted, wholes[1])) / tolerance
        )

    def corrected(state: State) -> State:
        x, residual, steps, restarts, is_sound = state
        over = excess(residual)
        target = norm(xp, residual) * module.where(over <= 1, 2, 0.5 / over)
        system = iterations.System(xp, a, precondition, target, maxiter - steps)
        change, taken, is_fine = iterations.METHODS[method](system, residual)
        return x + change, b - a(x + change), steps + taken, restarts + 1, is_sound & is_fine

    def proceeds(state: State) -> Array:
        _, residual, steps, restarts, is_sound = state
        return is_sound & (excess(residual) > 1).any() & (steps < maxiter) & (restarts < _RESTARTS)

    x, zero = xp.full(shape, 0, b), xp.full((), 0, sizes)
    if len(others) - bool(inverse) > 1:
        x = x + ratio(xp, others[0] * scale[..., None], size)
    x, residual, *_, is_sound = xp.loop(proceeds, corrected, (x, b - a(x), zero, zero, suits), 1)
    x = xp.cast(x * (size / scale[..., None]), dtype)
    return Attempt(x, is_sound & (excess(residual) <= 1).all() & module.isfinite(x).all())


FORMS: dict[str, Callable[..., Array]] = {"krylov": _krylov}
