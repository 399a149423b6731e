"""One call of a sparse Jacobian or Hessian. The core's driver decides which methods here run."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._backends.base import Array, Leaves, Shape, uncompiled
from .._backends.detection import Report
from .._backends.interfaces import JacobianOf, Replace
from .._engine.pattern import Pattern
from .._errors import reported_as
from .._tensor.tensor import SparseTensor
from .arguments import is_host_value, replaced, shape_of, signature
from .check import Check, Checked
from .flat import Flat, flat_result, with_aux
from .neighborhood import with_guarded_derivatives
from .passes import Passes, passes_while_compiling

Arguments: TypeAlias = tuple[list[Any], dict[str, Any]]


@dataclass(eq=False)
class Problem:
    """The function and settings of a sparse derivative, and the plans that it remembers."""

    name: str
    """The function that the user called, for errors."""
    f: Callable[..., Any]
    argnum: int
    mode: str | None
    """None for a Hessian."""
    given: Pattern | None
    has_aux: bool = False
    is_detached: bool = False
    """Whether no result is ever differentiated, as in `root`."""
    guess: Passes | None = None
    """Passes from an earlier problem, to try for arguments that have none of their own."""
    latest: Passes | None = None
    by_arguments: dict[Any, Passes] = field(default_factory=dict)
    by_digest: dict[Any, Passes] = field(default_factory=dict)
    """Passes that detection has confirmed, by the arguments and a digest of what `f` did."""
    needs_host_values: set[Any] = field(default_factory=set)
    """The keys of arguments whose floats and NumPy arrays `f` cannot take as traced arrays."""


def _remember(known: dict[Any, Passes], key: Any, passes: Passes) -> None:
    if key not in known and len(known) >= _core.REMEMBERED_PLANS:
        known.pop(next(iter(known)), None)
    known[key] = passes


def _underived(array: Array, reason: str) -> Array:
    return SparseTensor._apply("underived", [array], reason=reason)


class Evaluation:
    """The derivative of `problem` at `x`. In `arguments`, None holds the place of `x`."""

    def __init__(self, problem: Problem, x: Any, arguments: Arguments) -> None:
        self._unknowns = unknowns = Flat(problem.name, "the argument", x)
        self._problem, self._arguments = problem, arguments
        self._xp, self._x = unknowns.xp, unknowns.array
        self._key = self._key_of(False)
        if self._key not in problem.by_arguments and self._key in problem.needs_host_values:
            self._key = self._key_of(True)
        self._report: Report | None = None
        self._digest: Any = None
        self._rewind: Callable[[], None] = lambda: None

    def _key_of(self, with_host_values: bool) -> Any:
        settings = self._arguments if self._problem.given is None else None
        shape, tree = shape_of(self._x), self._unknowns.key()
        return self._xp.name, shape, with_host_values, signature(settings, with_host_values), tree

    def aux(self, x: Any) -> Any:
        """The auxiliary result of `f` at the tree `x`, with the derivative's random numbers."""
        self._rewind()
        return with_aux(self._problem.name, self._call(self._arguments, x), True)[1]

    def in_graph(self) -> SparseTensor | None:
        """The result as Dynamo traces it, or None if the call must leave the graph."""
        problem, xp, x = self._problem, self._xp, self._x
        passes = problem.by_arguments.get(self._key)
        if passes is None and problem.given is not None:
            given = problem.given._id
            passes = passes_while_compiling(problem.name, problem.mode, given, shape_of(x))
        if passes is None or passes.is_eager_only or self._trains_a_constant(passes):
            return None
        f, is_given = self._function(self._arguments, passes.output), problem.given is not None
        traced_before = xp.tracing.count_custom_rules()
        # Dynamo binds no method of an object that it takes for a constant.
        result = Passes.run(passes, xp, f, x).with_verdicts(is_given)
        # Dynamo treats what the backward rule of an `autograd.Function` has saved as a constant, so
        # a graph would give the Jacobian a wrong gradient.
        if result.requires_grad and xp.tracing.count_custom_rules() > traced_before:
            return None
        return self._guarded(result, passes)

    @uncompiled
    def eagerly(self) -> SparseTensor:
        """The result outside Dynamo, by the core's driver."""
        problem, xp, x = self._problem, self._xp, self._x
        passes = problem.by_arguments.get(self._key, problem.guess)
        is_given = problem.given is not None
        if passes is not None:
            self._refuse_if_unusable(passes)
        self._rewind = xp.random_rewinder(x)
        trusts_forward_mode = xp.autodiff.has_sound_forward_mode
        derivative = _core.Derivative(problem.name, problem.mode, trusts_forward_mode, xp.threads())
        (passes, checked), has_failed, is_confirmed, needs_guard = derivative.evaluate(
            self,
            input=self._key[1],
            given=None if problem.given is None else problem.given._native,
            remembered=None if passes is None else passes.plan,
            can_detect=xp.detector.can_detect(),
            is_detached=problem.is_detached,
        )
        result = checked.jacobian
        if has_failed or checked.states is None:
            result = reported_as(problem.name)(checked.with_verdicts)(is_given)
        passes.report = self._report or passes.report
        passes.is_eager_only = passes.plan.is_eager_only
        if is_confirmed and (digest := self._digest or self._new_digest()) is not None:
            _remember(problem.by_digest, digest, passes)
        _remember(problem.by_arguments, self._key, passes)
        problem.latest = passes
        return self._guarded(result, passes) if needs_guard else result

    def _guarded(self, result: SparseTensor, passes: Passes) -> SparseTensor:
        def form(of: Callable[..., Any]) -> Callable[[Array, Replace], Array]:
            def f(x: Array, replace: Replace) -> Array:
                self._rewind()
                given = self._arguments
                return of(replaced(given, replace, False) if replace else given, passes.output)(x)

            return f

        is_given = self._problem.given is not None
        function = JacobianOf(form(self._function), form(self._primal), is_given, _underived)
        return with_guarded_derivatives(self._xp, result, passes, function, self._x)

    def _refuse_if_unusable(self, passes: Passes) -> None:
        problem, xp = self._problem, self._xp
        if passes.is_eager_only and not xp.tracing.is_concrete(self._x):
            raise ValueError(
                f"{problem.name}: f has other derivatives under `torch.func` than under autograd, "
                "so it cannot be batched or exported; write `detach()` for `data` and `detach_()`"
            )
        is_settled = problem.is_detached or xp.detector.can_detect()
        if not is_settled and self._trains_a_constant(passes):
            raise ValueError(
                f"{problem.name}: a tensor that f captures was a constant when the pattern was "
                "detected, and needs a gradient now; call it once outside the export"
            )

    def _trains_a_constant(self, passes: Passes) -> bool:
        """Whether a tensor whose zeros made the pattern smaller needs a gradient now."""
        xp = self._xp

        def f() -> Array:
            detached = replaced(self._arguments, xp.detach, False)
            return self._function(detached, None)(xp.detach(self._x))

        return passes.report is not None and xp.detector.trains_a_constant(passes.report, f)

    # The function in its several forms

    def _call(self, arguments: Arguments, x: Any) -> Any:
        (args, kwargs), place = arguments, self._problem.argnum % len(arguments[0])
        return self._problem.f(*args[:place], x, *args[place + 1 :], **kwargs)

    def _primal(self, arguments: Arguments, output: Shape | None) -> Callable[[Array], Array]:
        """The user's function of one array. Its result must have the shape `output`, if given."""
        problem = self._problem

        def f(x: Array) -> Array:
            result = self._call(arguments, self._unknowns.tree(x))
            y = flat_result(problem.name, result, problem.has_aux)
            if problem.mode is None:
                if math.prod(y.shape) != 1:
                    raise ValueError(
                        f"hessian: f gives shape {tuple(y.shape)}, but one number is needed"
                    )
                return y.reshape(())
            if output is not None and tuple(y.shape) != output:
                raise ValueError(
                    f"jacobian: f gives shape {tuple(y.shape)}, but the pattern is for {output}"
                )
            return y

        return f

    def _function(self, arguments: Arguments, output: Shape | None) -> Callable[[Array], Array]:
        """The function whose Jacobian is wanted: `_primal`, or for a Hessian its gradient."""
        autodiff = self._xp.autodiff
        f = autodiff.corrected(self._primal(arguments, output))
        return autodiff.gradient(f) if self._problem.mode is None else f

    def _repeatable(self, passes: Passes) -> Callable[[Array], Array]:
        """`_function`, drawing the same random numbers in every evaluation."""
        function = self._function(self._arguments, passes.output)
        return lambda x: self._rewind() or function(x)

    def _with_arrays(self, traces_host_values: bool) -> tuple[Callable[..., Array], Leaves]:
        """`_function` as `f(x, arrays)`, and those `arrays` among the other arguments."""
        xp, arguments = self._xp, self._arguments
        arrays: list[Any] = []
        replaced(arguments, arrays.append, traces_host_values)
        arrays = [
            xp.from_numpy(np.asarray(array), xp.device(self._x)) if is_host_value(array) else array
            for array in arrays
        ]

        def f(x: Array, arrays: Leaves) -> Array:
            supply = iter(arrays)
            refilled = replaced(arguments, lambda _: next(supply), traces_host_values)
            return self._function(refilled, None)(x)

        return f, arrays

    def _new_digest(self) -> Any:
        """The key together with a digest of what `f` does now; None if the backend has none."""
        f, arrays = self._with_arrays(False)
        digest = self._xp.detector.digest(f, self._x, arrays)
        return None if digest is None else (self._key, digest)

    def _detect(self, traces_host_values: bool) -> tuple[_core.Pattern, bool, bool]:
        f, arrays = self._with_arrays(traces_host_values)
        has_integers = any("int" in str(array.dtype) for array in arrays)
        self._report = report = Report(self._problem.name, has_integers)
        pattern = self._xp.detector.detect(f, self._x, arrays, report)
        return pattern, report.reverse_only, report.doubts_forward

    def _known_passes(self) -> list[Passes]:
        problem = self._problem
        known = [*problem.by_arguments.values(), *problem.by_digest.values(), problem.guess]
        return [passes for passes in known if passes is not None]

    # The methods of the core's trait `Frontend`

    def detect(self) -> tuple[_core.Pattern, bool, bool]:
        if not self._key[2]:
            try:
                return self._detect(True)
            except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
                # `f` may need the values of its floats and NumPy arrays, if it has any.
                if self._key_of(True)[3] == self._key[3]:
                    raise
        found = self._detect(False)
        self._problem.needs_host_values.add(self._key_of(False))
        self._key = self._key_of(True)
        return found

    def known_plans(self) -> list[_core.JacobianPlan]:
        return [passes.plan for passes in self._known_passes()]

    def run(
        self, plan: _core.JacobianPlan
    ) -> tuple[tuple[Passes, Checked], list[float] | None, bool]:
        xp = self._xp
        passes = next((own for own in self._known_passes() if own.plan == plan), None)
        passes = passes or Passes(plan)
        # The driver confirms the pattern of every traced result by detection, if it can detect.
        detects = self._problem.given is None and xp.detector.can_detect()
        is_detected = (
            detects and not self._problem.is_detached and xp.tracing.unbatched(self._x) is None
        )
        checked = passes.run(xp, self._repeatable(passes), self._x, is_detected)
        values = checked.jacobian._array
        is_traced = xp.tracing.unbatched(values) is None
        is_constant = not (is_traced or xp.autodiff.has_derivative(values))
        return (passes, checked), checked.states, is_constant

    def recall(self) -> _core.JacobianPlan | None:
        self._digest = self._new_digest()
        passes = self._problem.by_digest.get(self._digest)
        return None if passes is None else passes.plan

    def compare_in_reverse(self, result: tuple[Passes, Checked]) -> list[float] | None:
        xp, x, (passes, checked) = self._xp, self._x, result
        shapes, precision = (passes.output, passes.input), xp.product_dtype(x, xp.dtype(x))
        try:
            f = self._repeatable(passes)
            products = xp.autodiff.products(f, xp.detach(x), True, not passes.is_batched)
            return Check(xp, checked.jacobian, products, shapes, True, precision).numbers
        except RuntimeError:
            return None
