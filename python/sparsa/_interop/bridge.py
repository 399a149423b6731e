"""What `SparseTensor` needs of this layer. An optional library is imported when first used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._tensor.tensor import SparseTensor
from .convert import to_sparse as to_sparse
from .numpy_functions import function, ufunc

numpy_ufunc, numpy_function = ufunc, function


def to_scipy(tensor: SparseTensor) -> Any:
    from .scipy import to_scipy

    return to_scipy(tensor)


def to_torch_sparse(tensor: SparseTensor) -> Any:
    from .torch_sparse import to_torch_sparse

    return to_torch_sparse(tensor)


def to_jax_sparse(tensor: SparseTensor) -> Any:
    from .jax_sparse import to_jax_sparse

    return to_jax_sparse(tensor)


def check_tracked(tensor: SparseTensor) -> None:
    from .torch_tracking import check_tracked

    check_tracked(tensor)


def guards_for(values: Any) -> Any:
    from .torch_tracking import guards_for

    return guards_for(values)


def torch_function(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from .torch_functions import dispatch

    return dispatch(func, args, kwargs)
