"""The handlers for calls such as `torch.matmul(A, x)` and `np.sum(A)`.

NumPy and PyTorch pass such a call to a special method of `SparseTensor`. It ends in a function such
as `sparsa.matmul`, which is itself built on that class. So, as the documentation of both libraries
suggests, the handlers register themselves here. They are in `_interop`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

Protocol: TypeAlias = Literal["__array_ufunc__", "__array_function__", "__torch_function__"]
_F = TypeVar("_F", bound=Callable[..., Any])

HANDLERS: dict[Protocol, Callable[..., Any]] = {}


def implements(protocol: Protocol) -> Callable[[_F], _F]:
    """Registers the decorated function as the handler of `protocol`."""

    def register(handler: _F) -> _F:
        HANDLERS[protocol] = handler
        return handler

    return register
