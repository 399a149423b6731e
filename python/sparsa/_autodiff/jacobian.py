"""Sparse Jacobians and Hessians."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._arguments.checks import checked_function, integer
from .._backends.base import FLOAT, Array, Leaves, Shape, is_compiling, uncompiled
from .._backends.detection import Report
from .._backends.interfaces import Backend
from .._backends.select import backend_of
from .._engine.pattern import Pattern, wrapped
from .._errors import OutOfRangeError, reported_as
from .._pickling import pickled, unpickled
from .._tensor.tensor import SparseTensor
from .arguments import is_loose, replaced, shape_of, signature
from .check import Check
from .passes import Passes, passes_while_compiling

Arguments: TypeAlias = tuple[list[Any], dict[str, Any]]

_MODES = ("auto", "forward", "reverse", "both")
_MOST_PATTERNS = 16


def real_array(operation: str, what: str, value: Any) -> Backend:
    """The backend of a dense, real array that can be differentiated."""
    xp = backend_of(value)
    if xp.name == "numpy" or SparseTensor._coerce(value) is not value:
        raise TypeError(
            f"{operation}: {what} is a {type(value).__name__}, but one dense array of PyTorch or "
            "JAX "
            "is needed; of a sparse tensor take `values()`, and join several arrays into one"
        )
    if xp.dtype(value) not in FLOAT:
        raise TypeError(
            f"{operation}: {what} has type {xp.dtype(value)}, but a real floating type is needed"
        )
    return xp


def _is_plain(xp: Backend, result: SparseTensor) -> bool:
    """Whether it shows that nothing it came from is differentiated or traced."""
    values = result._array
    return (
        result.nnz > 0
        and xp.tracing.unbatched(values) is not None
        and not xp.autodiff.has_derivative(values)
    )


def _is_sound(passes: Passes, check: Check) -> bool:
    """Whether the check gives no reason to look for another pattern or another way."""
    found = check.findings
    return found is None or (
        found.has_finite_values and not found.has_failed and (passes.is_noisy or not found.is_far)
    )


def _remember(known: dict[Any, Passes], key: Any, passes: Passes) -> None:
    if key not in known and len(known) >= _MOST_PATTERNS:
        known.pop(next(iter(known)), None)
    known[key] = passes


class SparseDerivative:
    """What `jacobian` and `hessian` return. Call it like the function, for a `SparseTensor`."""

    def __init__(
        self,
        f: Callable[..., Any],
        argnums: int = 0,
        *,
        pattern: Any = None,
        mode: str | None = "auto",
    ) -> None:
        self._name = name = "hessian" if mode is None else "jacobian"
        self._f, self._argnum = checked_function(name, f), integer(name, "argnums", argnums)
        self._mode, self._given = mode, None
        self._known: dict[Any, Passes] = {}
        # The keys of arguments whose loose values the function takes only as they are.
        self._exact: set[Any] = set()
        self._variants: dict[Any, Passes] = {}
        # `root` never differentiates its Jacobian, and may know passes from an earlier call.
        self._follows_captures = True
        self._guess: Passes | None = None
        self._latest: Passes | None = None
        if pattern is not None:
            self._given, batch, dense = reported_as(name)(SparseTensor._mask_structure)(
                name, pattern
            )
            if batch or dense:
                raise ValueError(f"{name}: every dimension of the pattern must be sparse")

    @property
    def pattern(self) -> Pattern | None:
        """The pattern of the latest result. Before the first call it is the given one, or None."""
        return self._given if self._latest is None else self._latest.pattern

    @property
    def colors(self) -> int | None:
        """How many derivative passes gave the latest result; None while that is not known."""
        if self._latest is None and self._given is not None and len(self._given.shape) == 2:
            self._latest = Passes(
                self._given, self._given.shape[1:], self._mode, Passes.ways(self._mode)[0]
            )
        return None if self._latest is None else self._latest.colors

    def __repr__(self) -> str:
        return f"{self._name}({getattr(self._f, '__name__', 'f')}, pattern={self.pattern})"

    def __getstate__(self) -> dict[str, Any]:
        return pickled(f=self._f, argnums=self._argnum, pattern=self._given, mode=self._mode)

    def __setstate__(self, state: object) -> None:
        f, argnums, pattern, mode = unpickled(
            "SparseDerivative", state, f=object, argnums=int, pattern=object, mode=object
        )
        SparseDerivative.__init__(self, f, argnums, pattern=pattern, mode=mode)

    def __call__(self, *args: Any, **kwargs: Any) -> SparseTensor:
        if not -len(args) <= self._argnum < len(args):
            raise OutOfRangeError(
                f"{self._name}: argnums is {self._argnum}, but f is given {len(args)} positional "
                "arguments"
            )
        place = self._argnum % len(args)
        x, arguments = args[place], ([*args[:place], None, *args[place + 1 :]], kwargs)
        xp = real_array(self._name, "the argument", x)
        shape, settings = shape_of(x), arguments if self._given is None else None
        key = (xp.name, shape, False, signature(settings, False))
        if key not in self._known and key in self._exact:
            key = (xp.name, shape, True, signature(settings, True))
        if is_compiling():
            passes = self._known.get(key)
            if passes is None and self._given is not None:
                passes = passes_while_compiling(self._given._id, shape, self._mode)
            if not (
                passes is None or passes.only_eagerly or self._is_outgrown(xp, passes, x, arguments)
            ):
                # Dynamo binds no method of an object that it takes for a constant.
                check = Passes.run(passes, xp, self._function(xp, arguments, passes.output), x)
                return check.accepted(self._given is not None)
        return self._eagerly(xp, key, x, arguments)

    def _function(
        self, xp: Backend, arguments: Arguments, output: Shape | None
    ) -> Callable[[Array], Array]:
        """The function of one array whose Jacobian is wanted."""
        (args, kwargs), place = arguments, self._argnum % len(arguments[0])

        def f(x: Array) -> Array:
            y = self._f(*args[:place], x, *args[place + 1 :], **kwargs)
            real_array(self._name, "the result of f", y)
            if self._mode is None:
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

        return (
            xp.autodiff.gradient(xp.autodiff.corrected(f))
            if self._mode is None
            else xp.autodiff.corrected(f)
        )

    def _opened(
        self, xp: Backend, x: Array, arguments: Arguments, loose: bool
    ) -> tuple[Callable[[Array, Leaves], Array], Leaves]:
        """The same function of `x` and of the arrays among the other arguments, and those."""
        arrays: list[Any] = []
        replaced(arguments, arrays.append, loose)
        arrays = [xp.from_numpy(np.asarray(a), xp.device(x)) if is_loose(a) else a for a in arrays]

        def f(x: Array, arrays: Leaves) -> Array:
            supply = iter(arrays)
            return self._function(xp, replaced(arguments, lambda _: next(supply), loose), None)(x)

        return f, arrays

    def _detected(
        self, xp: Backend, x: Array, arguments: Arguments, loose: bool
    ) -> tuple[Pattern, Report]:
        f, arrays = self._opened(xp, x, arguments, loose)
        report = Report(self._name, any("int" in str(array.dtype) for array in arrays))
        return wrapped(xp.detector.detect(f, x, arrays, report)), report

    def _is_outgrown(self, xp: Backend, passes: Passes, x: Array, arguments: Arguments) -> bool:
        """Whether a graph on these passes would lose the gradient of a captured zero."""

        def f() -> Array:
            return self._function(xp, replaced(arguments, xp.detach, False), None)(xp.detach(x))

        return passes.report is not None and xp.detector.trains_a_constant(passes.report, f)

    def _variant(self, xp: Backend, key: Any, x: Array, arguments: Arguments) -> Any:
        """The key with a digest of what `f` does now, or None if the backend has none."""
        f, arrays = self._opened(xp, x, arguments, False)
        digest = xp.detector.digest(f, x, arrays)
        return None if digest is None else (key, digest)

    def _planned(
        self, xp: Backend, key: Any, x: Array, arguments: Arguments
    ) -> tuple[Any, Pattern, Report | None]:
        """The key for which a pattern holds, that pattern, and the report of its detection."""
        if self._given is not None:
            return key, self._given, None
        exact = (*key[:2], True, signature(arguments, True))
        if not key[2]:
            try:
                return key, *self._detected(xp, x, arguments, True)
            except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
                if exact[3] == key[3]:
                    raise
        found = self._detected(xp, x, arguments, False)
        self._exact.add((*key[:2], False, signature(arguments, False)))
        return exact, *found

    def _colored(self, xp: Backend, pattern: Pattern, x: Array, way: tuple[str, bool]) -> Passes:
        for passes in [*self._known.values(), self._guess]:
            if passes and (passes.way, passes.input, passes.source) == (way, x.shape, pattern):
                return passes
        return reported_as(self._name)(Passes)(
            pattern, tuple(x.shape), self._mode, way, xp.threads()
        )

    def _first(
        self,
        xp: Backend,
        pattern: Pattern,
        report: Report | None,
        f: Callable[[Shape], Any],
        x: Array,
    ) -> tuple[Passes, Check]:
        """The first way to run passes that the derivative rules allow and its check confirms."""
        reverse_only = report is not None and (
            report.reverse_only or (report.doubts_forward and self._mode == "auto")
        )
        errors: list[Exception] = []
        doubted: list[tuple[Passes, Check]] = []
        failed: list[tuple[Passes, Check]] = []
        for way in Passes.ways(self._mode, xp.autodiff.has_sound_forward_mode):
            if reverse_only and way[0] != "reverse":
                continue
            passes = self._colored(xp, pattern, x, way)
            try:
                check = passes.run(xp, f(passes.output), x)
                found, case = check.findings, (xp, f(passes.output), x, check.result)
                if found is not None and found.has_failed:
                    # Another mode would check the columns in place of the rows that have failed.
                    if self._given is not None and self._mode is not None:
                        return passes, check
                    failed.append((passes, check))
                elif found is not None and (
                    found.is_far or (self._mode == "auto" and not passes.is_confirmed(*case))
                ):
                    doubted.append((passes, check))
                else:
                    passes.only_eagerly |= passes.plainly and bool(doubted or failed)
                    return passes, check
            except (RuntimeError, TypeError, ValueError) as error:
                errors.append(error)
        if failed:
            return failed[0]
        if doubted:
            doubted[0][0].is_noisy = True
            return doubted[0]
        if errors:
            raise errors[0]
        raise ValueError(
            f"{self._name}: f uses `no_grad`, which forward mode ignores; use `detach`, or the "
            "mode reverse"
        )

    @uncompiled
    def _eagerly(self, xp: Backend, key: Any, x: Array, arguments: Arguments) -> SparseTensor:
        rewind = xp.random_rewinder(x)

        def f(output: Shape) -> Callable[[Array], Array]:
            function = self._function(xp, arguments, output)
            return lambda x: rewind() or function(x)

        def tried(passes: Passes | None) -> Check | None:
            """The derivative by passes that may belong to what `f` no longer captures."""
            if passes is None:
                return None
            try:
                check = passes.run(xp, f(passes.output), x)
            except (RuntimeError, TypeError, ValueError):
                if xp.detector.can_detect():
                    return None
                raise
            return check if _is_sound(passes, check) else None

        passes = self._known.get(key, self._guess)
        if passes is not None and passes.only_eagerly and not xp.tracing.is_concrete(x):
            raise ValueError(
                f"{self._name}: f has other derivatives under `torch.func` than under autograd, so "
                "it cannot be batched or exported; write `detach()` for `data` and `detach_()`"
            )
        detects = self._given is None and self._follows_captures
        if (
            passes
            and detects
            and not xp.detector.can_detect()
            and self._is_outgrown(xp, passes, x, arguments)
        ):
            raise ValueError(
                f"{self._name}: a tensor that f captures was a constant when the pattern was "
                "detected, and needs a gradient now; call it once outside the export"
            )
        check, variant = tried(passes), None
        # The check sees values alone, and an entry that is zero now may have a derivative.
        follows = detects and xp.detector.can_detect()
        is_current = check is None or not follows or _is_plain(xp, check.result)
        if not is_current:
            variant = self._variant(xp, key, x, arguments)
            if (known := self._variants.get(variant)) is not None:
                passes, check, is_current = known, check if known is passes else tried(known), True
        if passes is None or check is None or not is_current:
            key, pattern, report = self._planned(xp, key, x, arguments)
            if passes is None or check is None or pattern != passes.source:
                passes, check = self._first(xp, pattern, report, f, x)
            passes.report = report
            if check.findings is not None and check.findings.has_failed:
                return reported_as(self._name)(check.accepted)(self._given is not None)
            if follows and not _is_plain(xp, check.result):
                variant = variant or self._variant(xp, key, x, arguments)
            if variant is not None:
                _remember(self._variants, variant, passes)
        _remember(self._known, key, passes)
        self._latest = passes
        return check.accepted(self._given is not None)


def jacobian(
    f: Callable[..., Any], argnums: int = 0, *, pattern: Any = None, mode: str = "auto"
) -> SparseDerivative:
    """The sparse Jacobian of `f` in its argument number `argnums`, as a function of all arguments.

    That argument and the result of `f` are real arrays of PyTorch or JAX. The Jacobian has the
    shape `output.shape + input.shape`, in CSR if that is a matrix and otherwise in COO.

    The first call for a shape detects a pattern that holds for every input, unless `pattern` gives
    one, and colours it. `mode` is `"forward"` to colour columns, `"reverse"` for rows, `"both"`, or
    `"auto"` for whichever takes the fewest passes.
    """
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(
            f"jacobian: mode is {mode!r}, but it must be auto, forward, reverse or both"
        )
    return SparseDerivative(f, argnums, pattern=pattern, mode=mode)


def hessian(f: Callable[..., Any], argnums: int = 0, *, pattern: Any = None) -> SparseDerivative:
    """As `jacobian`, for the second derivatives of a function whose result is one number.

    The result has the shape `input.shape + input.shape`, and is exactly symmetric. A given
    `pattern` gains the mirror images that it lacks.
    """
    return SparseDerivative(f, argnums, pattern=pattern, mode=None)
