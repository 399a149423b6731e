"""NumPy's ufuncs, and some of its other functions, on sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import not_sparse
from .._tensor import functions
from .._tensor.methods.conversions import numpy_values
from .._tensor.overrides import implements
from .._tensor.tensor import SparseTensor
from .operators import ALIASES, BINARY

_UFUNCS = {
    **ALIASES,
    "equal": "eq",
    "fabs": "abs",
    "sign": "sgn",
    "rint": "round",
    "radians": "deg2rad",
    "degrees": "rad2deg",
}
_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")


@implements("__array_ufunc__")
def ufunc(function: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, out = _UFUNCS.get(function.__name__, function.__name__), kwargs.get("out", (None,))[0]
    if method == "__call__" and len(kwargs) == 1 and isinstance(out, np.ndarray):
        return _into(out, function, inputs)
    if method == "__call__" and not kwargs:
        if name in _COMPARISONS and isinstance(inputs[0], np.ndarray) and not inputs[0].ndim:
            # NumPy turns a NumPy scalar into a 0-d array before it compares.
            inputs = (inputs[0][()], inputs[1])
        if name in BINARY:
            return BINARY[name](*inputs)
        if (function.nin, function.nout) == (1, 1):
            return _unary(function, name, inputs[0])
    spelled = function.__name__ + ("" if method == "__call__" else f".{method}")
    keywords = f" with `{'`, `'.join(kwargs)}`" if kwargs else ""
    raise TypeError(f"numpy.{spelled}{keywords} does not take a SparseTensor; give it `to_dense()`")


def _into(out: Any, function: Any, inputs: tuple[Any, ...]) -> Any:
    """`X += A` and other calls with a dense `out`, whose result is dense already."""
    own = [x.to_backend("numpy") if isinstance(x, SparseTensor) else x for x in inputs]
    if function.__name__ in ("add", "subtract"):
        return function(*[x.to_dense() if isinstance(x, SparseTensor) else x for x in own], out=out)
    result = function(*own)
    if function is np.matmul and result.shape != out.shape:
        raise ValueError(f"matmul: the result has shape {result.shape}, but out has {out.shape}")
    np.copyto(out, result.to_dense() if isinstance(result, SparseTensor) else result)
    return out


def _unary(function: np.ufunc, name: str, tensor: SparseTensor) -> Any:
    if tensor._backend.name != "numpy" and hasattr(SparseTensor, name):
        return getattr(tensor, name)()
    with np.errstate(all="ignore"):
        if function(0) != 0:
            raise not_sparse(name)
    return tensor._like(function(numpy_values(tensor, name)))


def _variance(name: str) -> Callable[..., Any]:
    def apply(a: SparseTensor, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
        return getattr(a, name)(axis, ddof=ddof, keepdims=keepdims)

    return apply


def _reduction(name: str) -> Callable[..., Any]:
    def apply(a: SparseTensor, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
        return getattr(a, name)(axis, **options, **({} if dtype is None else {"dtype": dtype}))

    return apply


_REDUCTIONS = ("sum", "mean", "prod", "any", "all", "amax", "amin", "argmax", "argmin")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _reduction(name) for name in (*_REDUCTIONS, "count_nonzero")},
    **{name: _reduction(f"a{name}") for name in ("max", "min")},
    **{name: _variance(name) for name in ("var", "std")},
    **{name: getattr(SparseTensor, name) for name in ("nan_to_num", "isposinf", "isneginf")},
    **dict.fromkeys(["round", "around"], lambda a, decimals=0: a.round(decimals=decimals)),
    "nonzero": lambda a: a.nonzero(as_tuple=True),
    "where": lambda *args: functions.where(*args) if args[1:] else args[0].nonzero(as_tuple=True),
    "allclose": functions.allclose,
    "array_equal": functions.equal,
    "clip": SparseTensor.clamp,
    "size": lambda a, axis=None: a.numel() if axis is None else a.size(axis),
    "trace": lambda a, offset=0: a.diagonal(offset).sum(-1),
    "tril": lambda m, k=0: m.tril(k),
    "triu": lambda m, k=0: m.triu(k),
    "einsum": lambda *args, optimize=None: functions.einsum(*args),
    "tensordot": lambda a, b, axes=2: functions.tensordot(a, b, axes),
    "concatenate": lambda arrays, axis=0: functions.cat(arrays, axis),
}


@implements("__array_function__")
def function(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if func.__module__ == "numpy" and func.__name__ in _FUNCTIONS:
        return _FUNCTIONS[func.__name__](*args, **kwargs)
    # NumPy's own implementation either reads attributes only, or calls `__array__`, which raises.
    return np.empty(0).__array_function__(func, (np.ndarray,), args, kwargs)
