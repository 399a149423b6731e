"""The interfaces that a backend implements besides `Arrays`, and `Backend`, which holds them.

The default methods suit a framework without derivatives or tracing, such as NumPy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .arrays import Arrays
from .base import Array, Leaves, Pullback, Ran, Shape
from .detection import Report


class Dispatcher(ABC):
    """Runs the core's calls on a framework's arrays."""

    @abstractmethod
    def run(self, call: _core.Call, arrays: Leaves, residuals: Array = None) -> Ran:
        """Runs a call, so that the framework can differentiate and transform it.

        `residuals` are those of an earlier call, which this one may reuse.
        """

    def fast_path(
        self, name: str | None, operands: Sequence[Any], arguments: dict[str, Any], mask: Any
    ) -> tuple[_core.Call, Array] | None:
        """A whole operation in one native call, or None to leave it to the general route.

        Without a `name` it is a constructor, whose arguments are `layout`, `arrays` and `shape`.
        """
        return None


class Autodiff:
    """A framework's automatic differentiation."""

    has_sound_forward_mode = True
    """Whether its forward-mode rules are as reliable as its reverse-mode rules."""

    def has_derivative(self, array: Array) -> bool:
        return False

    def adjoint(self, array: Array) -> Array:
        """What multiplies a cotangent where `array` multiplied the primal."""
        return array

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        """The outputs of `f`, and their pullback. It skips the outputs whose cotangent is None."""
        raise TypeError("vjp: numpy has no derivatives; use `to_backend` first")

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        """The derivatives of the outputs of `f` along `tangents`."""
        raise TypeError("jvp: numpy has no derivatives; use `to_backend` first")

    def takes_sparse_gradients(self, operation: str) -> bool:
        """Whether `slices` can give a leaf a sparse gradient, here and now."""
        return False

    def slices(self, table: Array, axis: int, positions: NDArray[np.int64]) -> Array:
        """The slices along `axis` at increasing positions."""
        return np.take(table, positions, axis)

    def corrected(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """`f` with formulas in place of the operations whose derivative rules are wrong."""
        return f

    def gradient(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        raise NotImplementedError

    def products(
        self, f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
    ) -> Callable[[Array], Array]:
        """The function from a stack of tangents, or in `reverse` of cotangents, to their images.

        If `plainly`, it does without the transforms that not every derivative rule supports.
        """
        raise NotImplementedError


class Tracing:
    """Inspects traced and batched arrays, and writes control flow that a compiler keeps."""

    def is_symbolic(self, shapes: Iterable[Shape]) -> bool:
        """Whether a tracer wants a graph that holds for other sizes than these."""
        return False

    def is_concrete(self, array: Array) -> bool:
        """Whether `to_numpy` may read it, here and now."""
        return True

    def unbatched(self, array: Array) -> Array:
        """An array that has no derivative, with an axis for each `vmap`; None if it is traced."""
        return array

    def mapped_axis(self, array: Array) -> int:
        """The axis that the innermost `vmap` has taken from an argument, or 0 if it has none."""
        return 0

    def maps_to_inner_axis(self) -> bool:
        """Whether a `vmap` is assembling its results, and puts its axis elsewhere than first."""
        return False

    def iterate(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any
    ) -> Any:
        """Repeats `step` while the state `proceeds`, in any member of a `vmap`."""
        raise NotImplementedError

    def iterate_in_graph(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any, count: int
    ) -> Any:
        """As `iterate` for a traced state. A graph that has no loops takes `count` steps."""
        raise NotImplementedError

    def times_one(self, values: Array, one: Array) -> Array:
        """A vector of `values` that no compiler gives without computing `one`."""
        return values * one

    def keep_in_graph(self, number: Array) -> None:
        """Keeps a compiler from dropping the computation of a number that is not zero."""
        raise NotImplementedError


class Detector:
    """Detects the sparsity pattern of a Jacobian."""

    def detect(
        self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
    ) -> _core.Pattern:
        """The pattern of the Jacobian of `f(x, others)`, for any numbers in those arrays."""
        raise NotImplementedError

    def can_detect(self) -> bool:
        """Whether a pattern can be detected again, here and now."""
        return True

    def digest(self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves) -> bytes | None:
        """A hash of all that the pattern of `f` follows from, or None if detection is as quick."""
        return None

    def trains_a_constant(self, report: Report, f: Callable[[], Array]) -> bool:
        """Where no pattern can be detected again: whether a constant has come to be trained."""
        return False


class Backend(Arrays):
    """A framework's array functions, with its other interfaces as attributes."""

    dispatcher: Dispatcher
    autodiff = Autodiff()
    tracing = Tracing()
    detector = Detector()
