"""Running the passes of a colouring."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from .. import _core
from .._backends.base import Array, Backend, Shape, constant_while_compiling, is_compiling
from .._engine.pattern import Pattern, with_id, wrapped
from .._tensor.tensor import SparseTensor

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
        self.probes = True
        # Whether the probe has found the framework's transforms wrong, which any tracing would use.
        self.only_eagerly = False

    @staticmethod
    def ways(mode: str | None, trusts_forward: bool = True) -> tuple[tuple[str, bool], ...]:
        """The ways to run them, since a derivative rule may lack a mode or a batched form."""
        if mode is None and not trusts_forward:
            # A Hessian takes as many passes in either mode.
            return _WAYS[1:]
        return _WAYS if mode in ("auto", None) else ((str(mode), False), (str(mode), True))

    def run(self, xp: Backend, f: Callable[[Array], Array], x: Array) -> SparseTensor:
        products: dict[bool, Any] = {}
        values, dtype, is_eager = None, xp.dtype(x), not is_compiling() and xp.is_concrete(x)
        is_few = not is_compiling() and len(self._passes) <= 2
        for reverse, seeds, sources in self._passes:
            if reverse not in products:
                products[reverse] = xp.products(f, x, reverse, self.plainly)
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
                xp.cast(products[reverse](stack[first : first + step].reshape((-1, *shape))), dtype)
                for first in range(0, count, step)
            ]
            masks = [(self.pattern, (), ()), (sources, (), ())]
            part = SparseTensor._run("decompress", results, (), masks)[1]
            values = part if values is None else values + part
        if values is None:
            values = xp.constant(self.pattern._values_shape, 0, x, dtype)
        return SparseTensor._make(self.pattern, (), (), values)

    def explains(
        self, xp: Backend, f: Callable[[Array], Array], x: Array, result: SparseTensor
    ) -> bool:
        """Whether one more pass agrees with the result, or cannot tell."""
        return self._agrees(xp, f, x, result, self._reverse)

    def is_confirmed(
        self, xp: Backend, f: Callable[[Array], Array], x: Array, result: SparseTensor
    ) -> bool:
        """The same in reverse mode, which shows a wrong rule for forward mode, if it can run."""
        if xp.has_sound_forward_mode or all(reverse for reverse, _, _ in self._passes):
            return True
        with contextlib.suppress(RuntimeError):
            return self._agrees(xp, f, x, result, True)
        return True

    def _agrees(
        self,
        xp: Backend,
        f: Callable[[Array], Array],
        x: Array,
        result: SparseTensor,
        reverse: bool,
    ) -> bool:
        if not (self.probes and xp.is_concrete(result._array) and xp.is_concrete(x)):
            return True
        dtype = xp.dtype(x)
        seed = xp.from_numpy(self._native.probe(reverse), xp.device(x))
        image = xp.products(f, xp.detach(x), reverse, self.plainly)(
            seed.reshape((1, *(self.output if reverse else x.shape)))
        )
        if not xp.is_concrete(image):
            return True
        arrays = [
            xp.to_numpy(xp.cast(each, xp.accumulator(dtype)), "jacobian")
            for each in (result._array, image)
        ]
        return self._native.explains(reverse, arrays, xp.product_dtype(x, dtype), xp.threads())


@constant_while_compiling
def passes_while_compiling(id: str, input: Shape, mode: str | None) -> Passes:
    """Dynamo cannot enter the core, so it takes the result for a constant."""
    return Passes(with_id(id), input, mode, Passes.ways(mode, False)[0])
