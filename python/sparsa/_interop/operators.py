"""Python's operators as functions, for dispatch: the sparse operand may be either one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._tensor.tensor import SparseTensor

# The method to call if the first operand is sparse, and the reflected one if only the second is.
_METHODS = {
    **{name: (f"__{name}__", f"__r{name}__") for name in ("add", "sub", "mul", "pow", "matmul")},
    "div": ("__truediv__", "__rtruediv__"),
    "floor_divide": ("floor_divide", "__rtruediv__"),
    **{name: (name, name) for name in ("eq", "ne", "maximum", "minimum")},
    **{
        f"{kind}_{name}": (f"{kind}_{name}",) * 2
        for kind in ("bitwise", "logical")
        for name in ("and", "or", "xor")
    },
    **{pair[0]: pair for pair in [("gt", "lt"), ("lt", "gt"), ("ge", "le"), ("le", "ge")]},
}


def _binary(own: str, reflected: str) -> Callable[[Any, Any], Any]:
    def apply(input: Any, other: Any) -> Any:
        if isinstance(input, SparseTensor):
            return getattr(input, own)(other)
        return getattr(other, reflected)(input)

    return apply


BINARY = {name: _binary(*methods) for name, methods in _METHODS.items()}

ALIASES = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "power": "pow",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "not_equal": "ne",
}
"""The other names that NumPy and PyTorch have for the functions in `BINARY`."""
