"""Sparse Jacobians and Hessians."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core
from .._arguments.checks import checked_function, integer
from .._backends.base import is_compiling
from .._engine.pattern import Pattern
from .._errors import OutOfRangeError, reported_as
from .._pickling import pickled, unpickled
from .._tensor.tensor import SparseTensor
from .evaluation import Evaluation, Problem
from .passes import Passes

_MODES = ("auto", "forward", "reverse", "both")


class SparseDerivative:
    """What `jacobian` and `hessian` return. Call it like the function to get a `SparseTensor`."""

    def __init__(
        self,
        f: Callable[..., Any],
        argnums: int = 0,
        *,
        pattern: Any = None,
        mode: str | None = "auto",
        has_aux: bool = False,
    ) -> None:
        name, given = "hessian" if mode is None else "jacobian", None
        f, argnums = checked_function(name, f), integer(name, "argnums", argnums)
        if pattern is not None:
            given, batch, dense = reported_as(name)(SparseTensor._mask_structure)(name, pattern)
            if batch or dense:
                raise ValueError(f"{name}: every dimension of the pattern must be sparse")
        self._problem = Problem(name, f, argnums, mode, given, bool(has_aux))

    @property
    def pattern(self) -> Pattern | None:
        """The pattern of the latest result. Before the first call it is the given one, or None."""
        problem = self._problem
        return problem.given if problem.latest is None else problem.latest.pattern

    @property
    def colors(self) -> int | None:
        """How many derivative passes gave the latest result; None while that is not known."""
        problem, given = self._problem, self._problem.given
        if problem.latest is None and given is not None and len(given.shape) == 2:
            derivative = _core.Derivative(problem.name, problem.mode, True, 0)
            problem.latest = Passes(derivative.first_plan(given._native, given.shape[1:]))
        return None if problem.latest is None else problem.latest.colors

    def __repr__(self) -> str:
        name, f = self._problem.name, self._problem.f
        return f"{name}({getattr(f, '__name__', 'f')}, pattern={self.pattern})"

    def __getstate__(self) -> dict[str, Any]:
        own = self._problem
        return pickled(
            f=own.f, argnums=own.argnum, pattern=own.given, mode=own.mode, has_aux=own.has_aux
        )

    def __setstate__(self, state: object) -> None:
        f, argnums, pattern, mode = unpickled(
            "SparseDerivative", state, f=object, argnums=int, pattern=object, mode=object
        )
        has_aux = isinstance(state, dict) and state.get("has_aux", False)
        SparseDerivative.__init__(self, f, argnums, pattern=pattern, mode=mode, has_aux=has_aux)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        problem = self._problem
        if not -len(args) <= problem.argnum < len(args):
            raise OutOfRangeError(
                f"{problem.name}: argnums is {problem.argnum}, but f is given {len(args)} "
                "positional arguments"
            )
        place = problem.argnum % len(args)
        others = [*args[:place], None, *args[place + 1 :]]
        evaluation = Evaluation(problem, args[place], (others, kwargs))
        result = evaluation.in_graph() if is_compiling() else None
        if result is None:
            result = evaluation.eagerly()
        return (result, evaluation.aux(args[place])) if problem.has_aux else result


def jacobian(
    f: Callable[..., Any],
    argnums: int = 0,
    *,
    pattern: Any = None,
    mode: str = "auto",
    has_aux: bool = False,
) -> SparseDerivative:
    """The sparse Jacobian of `f` in its argument number `argnums`, as a function of all arguments.

    That argument and the result of `f` are real arrays of PyTorch or JAX. The Jacobian has the
    shape `output.shape + input.shape`, in CSR if that is a matrix and otherwise in COO. Either may
    be a tree of arrays, which counts as the vector of its leaves, raveled in the tree's order. With
    `has_aux`, `f` returns `(output, aux)`, and the result is `(jacobian, aux)`.

    The first call for a shape detects a pattern that holds for every input, unless `pattern` gives
    one, and colours it. `mode` is `"forward"` to colour columns, `"reverse"` for rows, `"both"`, or
    `"auto"` for whichever takes the fewest passes.
    """
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(
            f"jacobian: mode is {mode!r}, but it must be auto, forward, reverse or both"
        )
    return SparseDerivative(f, argnums, pattern=pattern, mode=mode, has_aux=has_aux)


def hessian(
    f: Callable[..., Any], argnums: int = 0, *, pattern: Any = None, has_aux: bool = False
) -> SparseDerivative:
    """The sparse Hessian of a function whose result is one number. It is used like `jacobian`.

    The result has the shape `input.shape + input.shape`, and is exactly symmetric. A given
    `pattern` gains the mirror images that it lacks.
    """
    return SparseDerivative(f, argnums, pattern=pattern, mode=None, has_aux=has_aux)
