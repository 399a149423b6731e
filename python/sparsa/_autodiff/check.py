"""Running the check of a Jacobian's pattern. The core (`jacobian/check`) chooses and judges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core
from .._backends.base import Array, Shape, is_compiling
from .._backends.interfaces import Backend
from .._tensor.tensor import SparseTensor


class Check:
    """The check of `jacobian` in one mode. Creating it runs the first pass.

    `products` takes a stack of seeds to their images in that mode. `shapes` are those of the
    function's output and input, and `precision` is the narrowest dtype in which it computes.
    With `finds_small_entries`, two more passes look for entries that the first cannot resolve.
    """

    def __init__(
        self,
        xp: Backend,
        jacobian: SparseTensor,
        products: Callable[[Array], Array],
        shapes: tuple[Shape, Shape],
        reverse: bool,
        precision: str,
        finds_small_entries: bool = False,
    ) -> None:
        self._xp, self._products, self.reverse = xp, products, reverse
        self._jacobian = jacobian.detach()
        self._settings: dict[str, Any] = {
            "output_rank": len(shapes[0]),
            "reverse": reverse,
            "precision": precision,
            "finds_small_entries": finds_small_entries,
        }
        (self._seed_shape, image_shape), size = shapes if reverse else shapes[::-1], 1
        for length in image_shape:
            size *= length
        values = self._jacobian._array
        self._dtype = xp.accumulator(xp.dtype(values))
        zeros = [xp.constant((n,), 0, values, self._dtype) for n in (_core.PROBE_STATE, size)]
        self._advance((zeros[0], zeros[1]))

    def _advance(self, carry: tuple[Array, Array]) -> None:
        self.state, self._reference = self._step(carry)
        known = None if is_compiling() else self._xp.tracing.unbatched(self.state)
        self.numbers: list[float] | None = (
            None if known is None else self._xp.to_numpy(known, "jacobian").ravel().tolist()
        )
        """The states of all members of a batch, end to end; None while a graph is recorded."""

    def _step(self, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        xp, (state, reference) = self._xp, carry
        seed = SparseTensor._apply("probe", [state, self._jacobian, reference], **self._settings)
        image = xp.detach(self._products(seed.reshape((1, *self._seed_shape))))
        image = xp.cast(image, self._dtype).reshape(reference.shape)
        reference = xp.module.where(state[0] == 0, image, reference)
        operands = [state, self._jacobian, reference, seed, image]
        return SparseTensor._apply("probe", operands, **self._settings), reference

    def finish(self) -> None:
        """Runs the passes that follow the first."""
        while self.numbers is not None and not _core.checks_are_finished(self.numbers):
            self._advance((self.state, self._reference))
        if self.numbers is None:
            self.state, self._reference = self._xp.tracing.iterate_in_graph(
                lambda carry: carry[0][0] < _core.PROBE_PASSED,
                self._step,
                (self.state, self._reference),
                _core.PROBE_STEPS_IN_GRAPH,
            )


class Checked:
    """A Jacobian with its finished checks, one for each mode in use."""

    def __init__(self, xp: Backend, jacobian: SparseTensor, checks: list[Check]) -> None:
        self._xp, self.jacobian, self.checks = xp, jacobian, checks

    @property
    def states(self) -> list[float] | None:
        """The final states end to end; None while a graph is recorded."""
        if any(check.numbers is None for check in self.checks):
            return None
        return [number for check in self.checks for number in check.numbers or ()]

    def with_verdicts(self, is_given: bool) -> SparseTensor:
        """The Jacobian, or the error of a failed check. A graph raises that error when it runs."""
        xp, values = self._xp, self.jacobian._array
        for check in self.checks:
            one = SparseTensor._apply(
                "verdict", [check.state], reverse=check.reverse, is_given=is_given
            )
            # Nothing depends on empty values, so a compiler would drop their verdict. That is
            # harmless only for a pattern that was detected in this very trace.
            is_unverified = is_given or is_compiling() or not xp.detector.can_detect()
            if self.jacobian.nnz == 0 and is_unverified:
                xp.tracing.keep_in_graph(one)
            values = xp.tracing.times_one(values, xp.cast(one, xp.dtype(values)))
        return self.jacobian._like(values)
