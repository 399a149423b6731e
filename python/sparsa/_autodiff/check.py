"""Checking a Jacobian against more passes. The core decides; this runs the passes and the loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._backends.base import HALF, Array, Shape, is_compiling
from .._backends.interfaces import Backend
from .._tensor.tensor import SparseTensor

_ROUNDS_IN_GRAPH = 3
"""The passes after the first in a graph that has no loops: they scale, isolate and confirm."""


class Findings(NamedTuple):
    """What a check has found in any member of a batch."""

    has_failed: bool
    is_far: bool
    """Whether the first pass is far from what the values give, which rounding may explain."""
    has_finite_values: bool
    has_finite_image: bool


def _members(xp: Backend, state: Array) -> list[list[float]] | None:
    """The state of each member of a batch, unless a graph is being recorded."""
    numbers = None if is_compiling() else xp.tracing.unbatched(state)
    if numbers is None:
        return None
    members: list[list[float]] = (
        xp.to_numpy(numbers, "jacobian").reshape(-1, _core.PROBE_STATE).tolist()
    )
    return members


def _findings(members: list[list[float]]) -> Findings:
    phase, far, values, image = [max((own[k] for own in members), default=0) for k in range(4)]
    return Findings(phase > _core.PROBE_PASSED, bool(far), not values, not image)


def precision_of(dtypes: list[str]) -> str:
    """The narrowest of some floating types."""
    return next(dtype for dtype in (*HALF[::-1], "float32", "float64") if dtype in dtypes)


class Check:
    """The check of a `result` by the `products` of one mode, which take a stack of seeds.

    Its findings and its verdict include those of an `earlier` check in the other mode.
    """

    def __init__(
        self,
        xp: Backend,
        result: SparseTensor,
        products: Callable[[Array], Array],
        shapes: tuple[Shape, Shape],
        reverse: bool,
        precision: str,
        earlier: Check | None = None,
    ) -> None:
        self._earlier = earlier
        self._xp, self.result, self._products, self._reverse = xp, result, products, reverse
        self._jacobian = result.detach()
        self._settings: dict[str, Any] = {
            "output_rank": len(shapes[0]),
            "reverse": reverse,
            "precision": precision,
        }
        (self._seed_shape, image_shape), size = shapes if reverse else shapes[::-1], 1
        for length in image_shape:
            size *= length
        values = self._jacobian._array
        self._dtype = xp.accumulator(xp.dtype(values))
        zeros = [xp.constant((n,), 0, values, self._dtype) for n in (_core.PROBE_STATE, size)]
        self._carry = self._stepped((zeros[0], zeros[1]))
        self._members = _members(xp, self._carry[0])

    def _stepped(self, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        xp, (state, reference) = self._xp, carry
        seed = SparseTensor._apply("probe", [state, self._jacobian, reference], **self._settings)
        image = xp.detach(self._products(seed.reshape((1, *self._seed_shape))))
        image = xp.cast(image, self._dtype).reshape(reference.shape)
        reference = xp.module.where(state[0] == 0, image, reference)
        operands = [state, self._jacobian, reference, seed, image]
        return SparseTensor._apply("probe", operands, **self._settings), reference

    @property
    def findings(self) -> Findings | None:
        """None in a graph, where the check fails when it runs."""
        earlier = [] if self._earlier is None else self._earlier._members
        if self._members is None or earlier is None:
            return None
        return _findings(self._members + earlier)

    def finish(self) -> None:
        """Runs the passes that the first one calls for. Usually there are none."""
        while self._members and any(own[0] < _core.PROBE_PASSED for own in self._members):
            self._carry = self._stepped(self._carry)
            self._members = _members(self._xp, self._carry[0])
        if self._members is None:
            self._carry = self._xp.tracing.iterate_in_graph(
                lambda carry: carry[0][0] < _core.PROBE_PASSED,
                self._stepped,
                self._carry,
                _ROUNDS_IN_GRAPH,
            )

    def accepted(self, is_given: bool) -> SparseTensor:
        """The result, or the error of a check that has failed."""
        xp, result, findings = self._xp, self.result, self.findings
        if findings is not None and not findings.has_failed:
            return result
        if self._earlier is not None:
            result = self._earlier.accepted(is_given)
        one = SparseTensor._apply(
            "verdict", [self._carry[0]], reverse=self._reverse, is_given=is_given
        )
        # Nothing depends on empty values. A pattern that was detected in this trace is current.
        if result.nnz == 0 and (is_given or is_compiling() or not xp.detector.can_detect()):
            xp.tracing.keep_in_graph(one)
        return result._like(
            xp.tracing.times_one(result._array, xp.cast(one, xp.dtype(result._array)))
        )
