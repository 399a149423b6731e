"""The sparse tensor."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from .._backends.base import DTYPES, uncompiled
from .._backends.select import backend_named
from .._engine.pattern import Pattern
from .._pickling import pickled, unpickled
from .display import describe
from .habits.scipy import ScipyHabits
from .habits.torch import TorchHabits
from .spy import spy
from .updates import Updates
from .writes import Writes


class SparseTensor(TorchHabits, ScipyHabits, Updates, Writes):
    """A `Pattern` and an array of values, which it shares without a copy.

    The first axis of `values` runs over the stored positions (three axes over the blocks of a block
    layout), and any others become dense dimensions. Only the values are differentiated, so a
    gradient has exactly this pattern.
    """

    def __init__(self, pattern: Pattern, values: Any) -> None:
        if not isinstance(pattern, Pattern):
            raise TypeError(
                f"SparseTensor: pattern is a {type(pattern).__name__}, but a Pattern is needed; "
                "`coo_tensor` builds a tensor from indices"
            )
        made = self._around("SparseTensor", pattern, values, 0)
        self._pattern, self._batch, self._dense = pattern, (), made._dense
        self._array, self._guards = made._array, made._guards

    # Conversions

    def to(
        self, *targets: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False
    ) -> SparseTensor:
        """Converts the values to a type, or moves them to a device, or both.

        `non_blocking` is accepted as in PyTorch, but the copy always finishes first.
        """
        for target in targets:
            # A module passes None for what stays, and then `non_blocking`.
            if target is None or isinstance(target, bool):
                continue
            if (
                hasattr(target, "dtype")
                and hasattr(target, "ndim")
                and not isinstance(target, type)
            ):
                dtype, device = target.dtype, getattr(target, "device", None)
            elif _is_dtype(target):
                dtype = target
            else:
                device = target
        return self._to("to", dtype, device)

    @uncompiled
    def to_backend(self, backend: str) -> SparseTensor:
        """A copy with values of `"numpy"`, `"torch"` or `"jax"`, or this tensor if it has those.

        Derivatives do not cross between frameworks, so values that carry one must be detached.
        """
        target = backend_named(backend)
        if target is self._backend:
            return self
        return self._like(target.copied_from_numpy(np.array(self._constant("to_backend"))))

    def _constant(self, operation: str) -> Any:
        """The values as a NumPy array, unless that would drop a derivative."""
        values = self._checked(operation)
        if self._backend.autodiff.has_derivative(values):
            raise ValueError(
                f"{operation}: the values carry a derivative that would be lost; `detach` first"
            )
        return self._backend.to_numpy(values, operation)

    def to_scipy(self) -> Any:
        """A copy as a SciPy sparse array, in this layout where SciPy has it."""
        return self._interop.to_scipy(self)

    def to_torch_sparse(self) -> Any:
        """A `torch.sparse` tensor in this layout. Gradients of first and second order pass."""
        return self._interop.to_torch_sparse(self.to_backend("torch"))

    def to_jax_sparse(self) -> Any:
        """JAX's `BCSR` for `csr` with no batch, and otherwise its `BCOO`. Derivatives pass."""
        return self._interop.to_jax_sparse(self.to_backend("jax"))

    # Showing

    def __repr__(self) -> str:
        return describe(self)

    def spy(self, *, values: bool = False, ax: Any = None) -> Any:
        """Draws the last two sparse dimensions with Matplotlib, and returns the axes.

        With `values`, colour shows the value of greatest magnitude in each pixel, so
        `A.grad.spy(values=True)` shows a gradient. Any size takes memory for the entries only.
        """
        return spy(self, values, ax)

    # Protocols

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._interop.numpy_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._interop.numpy_function(func, args, kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a SparseTensor never becomes dense by itself; call `to_scipy` for a library that "
            "takes SciPy's sparse arrays, as scikit-learn does, or else `to_dense`; to multiply "
            "with SciPy's `S` on the left, write `sparsa.to_sparse(S) @ A`"
        )

    # Without these `torch.as_tensor` would read the elements one by one, and drop their gradient.
    __dlpack__ = __dlpack_device__ = __array__

    @property
    def _is_param(self) -> bool:
        return False

    @_is_param.setter
    def _is_param(self, marked: bool) -> None:
        # `torch.nn.Parameter` marks a tensor so, but no module would register or train it.
        raise TypeError("Parameter: a SparseTensor needs `sparsa.torch.SparseParameter` instead")

    def __bool__(self) -> NoReturn:
        raise TypeError("a SparseTensor has no truth value; call `any`, `all` or `equal`")

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return cls._interop.torch_function(func, args, kwargs or {})

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        from .rows import rows

        return rows(self, indices)

    def __copy__(self) -> SparseTensor:
        return self._like(self._read("copy"))

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseTensor:
        return self._like(copy.deepcopy(self._read("deepcopy"), memo))

    def __getstate__(self) -> dict[str, Any]:
        values = self._checked("pickle")
        return pickled(pattern=self._pattern, batch_dims=len(self._batch), values=values)

    def __setstate__(self, state: object) -> None:
        pattern, count, values = unpickled(
            "SparseTensor", state, pattern=Pattern, batch_dims=int, values=object
        )
        self.__dict__.update(self._around("SparseTensor", pattern, values, count).__dict__)


def _is_dtype(target: Any) -> bool:
    if isinstance(target, str):
        return target in DTYPES
    return isinstance(target, type) or "dtype" in type(target).__name__.lower()
