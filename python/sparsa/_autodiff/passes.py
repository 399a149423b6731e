"""Running the passes of a colouring."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

from .. import _core
from .._backends.base import Array, Shape, constant_while_compiling, is_compiling
from .._backends.detection import Report
from .._backends.interfaces import Backend
from .._engine.pattern import Pattern, with_id, wrapped
from .._tensor.tensor import SparseTensor
from .check import Check, precision_of

# Each is a mode that replaces "auto", and whether to do without the framework's batching.
_WAYS = (
    ("auto", False),
    ("reverse", False),
    ("forward", False),
    ("reverse", True),
    ("forward", True),
)
_CACHED = 1 << 19
"""The elements of an eager batch of seeds. Larger arrays miss the caches, and are new pages."""


class Passes:
    """A coloured pattern, for inputs of one shape. A `mode` of None means a Hessian."""

    def __init__(
        self,
        pattern: Pattern,
        input: Shape,
        mode: str | None,
        way: tuple[str, bool],
        threads: int = 0,
    ) -> None:
        self.way, self.input, (chosen, self.plainly) = way, input, way
        self.output = (
            input if mode is None else pattern.shape[: max(len(pattern.shape) - len(input), 0)]
        )
        self._native = _core.Coloring.of(
            pattern._native, (self.output, input), mode and chosen, threads
        )
        self.pattern, self.colors = wrapped(self._native.pattern), self._native.colors
        self._passes = tuple(
            (reverse or chosen == "reverse", wrapped(seeds), wrapped(sources))
            for reverse, seeds, sources in self._native.passes()
        )
        self._reverse = self._passes[-1][0] if self._passes else chosen == "reverse"
        self.source = pattern
        """The pattern as it was detected or given, before a Hessian's gained its mirror images."""
        self.report: Report | None = None
        """That of the latest detection of the pattern."""
        self.is_noisy = False
        """Whether cancellation in the function has kept every way far from its check."""
        # Whether the check has found the framework's transforms wrong, which any tracing would use.
        self.only_eagerly = False

    @property
    def nbytes(self) -> int:
        """About how much memory its patterns take."""
        return 1024 + 24 * self.pattern.nnz + 16 * (math.prod(self.input) + math.prod(self.output))

    @staticmethod
    def ways(mode: str | None, trusts_forward: bool = True) -> tuple[tuple[str, bool], ...]:
        """The ways to run them, since a derivative rule may lack a mode or a batched form."""
        if mode is None and not trusts_forward:
            # A Hessian takes as many passes in either mode.
            return _WAYS[1:]
        return _WAYS if mode in ("auto", None) else ((str(mode), False), (str(mode), True))

    def run(self, xp: Backend, f: Callable[[Array], Array], x: Array) -> Check:
        """The derivative, with its check."""
        products: dict[bool, Any] = {}
        values, dtype, is_eager = (
            None,
            xp.dtype(x),
            not is_compiling() and xp.tracing.is_concrete(x),
        )
        is_few = not is_compiling() and len(self._passes) <= 2
        dtypes = [dtype, xp.product_dtype(x, dtype)]
        for reverse, seeds, sources in self._passes:
            if reverse not in products:
                products[reverse] = xp.autodiff.products(f, x, reverse, self.plainly)
            # XLA works out beforehand what is linear in constant seeds.
            with xp.untraced() if is_few else contextlib.nullcontext():
                ones = xp.constant((seeds.nnz,), 1, x, "bool")
                stack = SparseTensor._make(seeds, (), (), ones).to_dense()
            count, shape = seeds.shape[0], self.output if reverse else x.shape
            step = (
                max(_CACHED // max(seeds.shape[1], sources.shape[1] // count), 1)
                if is_eager
                else count
            )
            results = [
                products[reverse](stack[first : first + step].reshape((-1, *shape)))
                for first in range(0, count, step)
            ]
            dtypes.append(xp.dtype(results[0]))
            results = [xp.cast(each, dtype) for each in results]
            masks = [(self.pattern, (), ()), (sources, (), ())]
            part = SparseTensor._run("decompress", results, {}, masks)[1]
            values = part if values is None else values + part
        if values is None:
            values = xp.constant(self.pattern._values_shape, 0, x, dtype)
            products[self._reverse] = xp.autodiff.products(f, x, self._reverse, self.plainly)
        result, shapes = SparseTensor._make(self.pattern, (), (), values), (self.output, self.input)
        # A missing entry spoils its row in forward mode and its column in reverse mode.
        check = None
        for reverse, product in products.items():
            check = Check(xp, result, product, shapes, reverse, precision_of(dtypes), check)
            check.finish()
        assert check is not None
        return check

    def is_confirmed(
        self, xp: Backend, f: Callable[[Array], Array], x: Array, result: SparseTensor
    ) -> bool:
        """Whether a reverse pass, if one can run, shows no wrong rule for forward mode."""
        if xp.autodiff.has_sound_forward_mode or all(reverse for reverse, _, _ in self._passes):
            return True
        shapes, precision = (self.output, self.input), xp.product_dtype(x, xp.dtype(x))
        try:
            products = xp.autodiff.products(f, xp.detach(x), True, self.plainly)
            found = Check(xp, result, products, shapes, True, precision).findings
        except RuntimeError:
            return True
        return found is None or not (
            found.is_far or (found.has_finite_image and not found.has_finite_values)
        )


@constant_while_compiling
def passes_while_compiling(id: str, input: Shape, mode: str | None) -> Passes:
    """Dynamo cannot enter the core, so it takes the result for a constant."""
    return Passes(with_id(id), input, mode, Passes.ways(mode, False)[0])
