"""The interfaces that a backend implements besides `Arrays`, and `Backend`, which holds them.

The default methods suit a framework without derivatives or tracing, such as NumPy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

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
    ) -> Any:
        """Plans and runs an operation in native code. None leaves it to the general route.

        It returns a dense result, or for a sparse one the pair of `Call.result` and the values.
        Without a `name` it is a constructor, whose arguments are `layout`, `arrays` and `shape`.
        """
        return None

    def is_all_true(self, flags: Array) -> bool:
        """Whether `flags` is boolean and has no `False`. It is false if that is costly to tell."""
        return type(flags) is np.ndarray and flags.dtype.kind == "b" and 0 not in flags.tobytes()


Replace: TypeAlias = Callable[[Array], Array] | None
"""What to apply to each array among a function's other arguments; None leaves them as they are."""


class JacobianOf(NamedTuple):
    """The function whose sparse Jacobian was computed."""

    f: Callable[[Array, Replace], Array]
    primal: Callable[[Array, Replace], Array]
    """`f` itself, or for a Hessian the function whose gradient `f` is."""
    has_given_pattern: bool
    underived: Callable[[Array, str], Array]
    """The identity, whose derivative is an error with the given reason. Dynamo can trace it."""


class DifferentiatedInputs(NamedTuple):
    """A function as `f(x, others)`, where `others` are the differentiated arrays that it reads."""

    f: Callable[[Array, Leaves], Array]
    x: Array
    others: Leaves
    includes_x: bool
    """Whether `x` is differentiated too."""


Guard: TypeAlias = Callable[[Array, DifferentiatedInputs, Sequence[int], bool], Array]
"""`guard(array, inputs, orders, at_once)` checks a Jacobian's pattern for derivatives of these
orders in these inputs, and returns `array`. If a check fails, the derivative of that order of the
returned array raises, or `at_once` the array itself.
"""


Solve: TypeAlias = Callable[[Callable[[Array], Array], Array, bool], Array]
"""`solve(product, b, adjoint)` solves with what `product` applies: `J`, or its transpose."""


class Autodiff:
    """A framework's automatic differentiation."""

    has_sound_forward_mode = True
    """Whether its forward-mode rules are as reliable as its reverse-mode rules."""

    def has_derivative(self, array: Array) -> bool:
        """Whether the array is being differentiated, in either mode."""
        return False

    def adjoint(self, array: Array) -> Array:
        """The conjugate, if the framework's gradients are conjugated, as PyTorch's are."""
        return array

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        """The outputs of `f`, and their pullback. It skips the outputs whose cotangent is None."""
        raise TypeError("vjp: numpy has no derivatives; use `to_backend` first")

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        """The derivatives of the outputs of `f` along `tangents`."""
        raise TypeError("jvp: numpy has no derivatives; use `to_backend` first")

    def takes_sparse_gradients(self, operation: str) -> bool:
        """Whether `slices` can give a leaf a sparse gradient under the active transforms."""
        return False

    def slices(
        self, table: Array, axis: int, positions: NDArray[np.int64], cache: dict[Any, Any]
    ) -> Array:
        """The slices of `table` along `axis` at `positions`, which must increase.

        The `cache` belongs to these positions, and may keep a copy of them on a device.
        """
        return np.take(table, positions, axis)

    def corrected(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """`f` with formulas in place of the operations whose derivative rules are wrong."""
        return f

    def gradient(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The gradient of a scalar function."""
        raise NotImplementedError

    def products(
        self, f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
    ) -> Callable[[Array], Array]:
        """A function from a stack of vectors to their JVPs at `x`, or in `reverse` their VJPs.

        If `plainly`, it loops in Python and avoids the transforms, which some rules do not support.
        """
        raise NotImplementedError

    def only_derivatives(self, value: Array, source: Array) -> Array:
        """`source`, which equals `value`. A compiler need only compute it for a derivative."""
        return source

    def deferred_root(self, f: Callable[[Array], Array], x: Array, solve: Solve) -> Array | None:
        """The root `x` of `f` with its derivatives, if their solves can wait for a use."""
        return None

    def guard_derivatives(
        self, values: Array, function: JacobianOf, x: Array, guard: Guard
    ) -> Array:
        """The `values` of a Jacobian at `x`, with `guard` applied for their derivatives.

        Where nothing that the function reads is differentiated, `guard` must not run.
        """
        raise NotImplementedError


class Tracing:
    """Inspects traced and batched arrays, and writes control flow that a compiler keeps."""

    def is_symbolic(self, shapes: Iterable[Shape]) -> bool:
        """Whether any size is symbolic, so that the traced graph must hold for other sizes too."""
        return False

    def is_concrete(self, array: Array) -> bool:
        """Whether `to_numpy` can read the array, which is then neither traced nor batched."""
        return True

    def unbatched(self, array: Array) -> Array:
        """A detached array outside its `vmap`s, with an axis for each. None if it is traced."""
        return array

    def mapped_axis(self, array: Array) -> int:
        """The axis that the innermost `vmap` has taken from an argument, or 0 if it has none."""
        return 0

    def maps_to_inner_axis(self) -> bool:
        """Whether a `vmap` is assembling its results, with an output axis other than 0."""
        return False

    def iterate(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any
    ) -> Any:
        """Applies `step` while `proceeds(state)` is true; under `vmap`, for any batch member."""
        raise NotImplementedError

    def iterate_in_graph(
        self, proceeds: Callable[[Any], Array], step: Callable[[Any], Any], state: Any, count: int
    ) -> Any:
        """`iterate` for a traced state. If graphs cannot hold loops, it unrolls `count` steps."""
        raise NotImplementedError

    def times_one(self, values: Array, one: Array) -> Array:
        """The vector `values`, made to depend on `one`, so that no compiler skips computing it."""
        return values * one

    def count_custom_rules(self) -> int:
        """How many calls with a user's derivative rule the graph being compiled holds so far."""
        return 0

    def keep_in_graph(self, number: Array) -> None:
        """Keeps a compiler from dropping the computation of `number`, which must be non-zero."""
        raise NotImplementedError


class Detector:
    """Detects the sparsity pattern of a Jacobian."""

    def detect(
        self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
    ) -> _core.Pattern:
        """The pattern of the Jacobian of `f(x, others)`, for any values of those arrays."""
        raise NotImplementedError

    def can_detect(self) -> bool:
        """Whether `detect` can run now. It cannot under a tracer of PyTorch."""
        return True

    def digest(self, f: Callable[[Array, Leaves], Array], x: Array, others: Leaves) -> bytes | None:
        """A hash of all that determines the pattern, or None if `detect` is just as cheap."""
        return None

    def trains_a_constant(self, report: Report, f: Callable[[], Array]) -> bool:
        """Whether a tensor that `detect` took for a constant now needs a gradient.

        It replaces `digest` where `can_detect` is false.
        """
        return False


class Backend(Arrays):
    """A framework's array functions, with its other interfaces as attributes."""

    dispatcher: Dispatcher
    autodiff = Autodiff()
    tracing = Tracing()
    detector = Detector()
