"""`__torch_function__`: maps PyTorch's functions to Sparsa's operations."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from .._arguments.arrays import lossless
from .._backends.torch import private
from .._tensor import functions, hints, linalg
from .._tensor.attention import attention
from .._tensor.methods.arithmetic import scaled
from .._tensor.tensor import SparseTensor
from . import torch_autograd, torch_indexing, torch_writes
from .operators import ALIASES, BINARY


def dispatch(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = _name_of(func)
    if (
        name == "matmul"
        and torch.compiler.is_dynamo_compiling()
        and not private.compiler_keeps_operand_order()
    ):
        raise RuntimeError(
            "matmul: this version of torch.compile may swap the operands of `@`; call "
            "`sparsa.matmul` instead"
        )
    # PyTorch's Python wrappers pass even their default arguments, which are dropped here.
    kwargs = {
        _KEYWORDS.get(key, key): value
        for key, value in kwargs.items()
        if value is not None and key != "_stacklevel"
    }
    if not args and "input" in kwargs:
        args = (kwargs.pop("input"),)
    if "out" in kwargs and isinstance(kwargs["out"], torch.Tensor):
        out = kwargs.pop("out")
        return torch_writes.into(name, out, dispatch(func, args, kwargs))
    if kwargs.pop("inplace", False) or "out" in kwargs:
        raise TypeError(f"torch.{name}: {hints.in_place(f'A = torch.{name}(A, ...)')}")
    if name in torch_writes.METHODS and args and isinstance(args[0], torch.Tensor):
        return torch_writes.in_place(name, *args, **kwargs)
    if name in torch_writes.INITIALISERS and "tensor" in kwargs:
        return torch_writes.initialise(name, **kwargs)
    if func is torch.Tensor.where:
        # The one method whose arguments are not in the order of its function.
        return _tensor_where(*args, **kwargs)
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*args, **kwargs)
    if args and isinstance(args[0], SparseTensor):
        if name in _METHODS:
            return getattr(args[0], name)(*args[1:], **kwargs)
        if name in _ACTIVATIONS:
            return args[0].map_values(lambda values: func(values, *args[1:], **kwargs))
        if name.endswith("_") and not name.endswith("__"):
            raise TypeError(f"torch.{name}: {hints.for_attribute(SparseTensor, name)}")
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, (SparseTensor, torch.Tensor))]
    line = (
        "use `map_values` to apply it to the stored values, or `to_dense` if the dense array is "
        "what you want"
        if _is_pointwise(name) and len(tensors) == 1
        else "give it `to_dense()`, or `to_torch_sparse()` if it takes PyTorch's sparse tensors"
    )
    raise TypeError(f"torch.{name} does not take a SparseTensor here; {line}")


def _name_of(func: Callable[..., Any]) -> str:
    # An export passes the functions of `operator`, whose `__name__` an older Dynamo cannot read.
    for name in _OPERATORS if torch.compiler.is_dynamo_compiling() else ():
        if func is getattr(operator, name):
            return _ALIASES.get(name, name)
    name = getattr(func, "__name__", "")
    return _ALIASES.get(name, name)


def _is_pointwise(name: str) -> bool:
    """Whether PyTorch's function of this name is elementwise."""
    packet = getattr(torch.ops.aten, name.strip("_"), None)
    overloads: list[str] = getattr(packet, "overloads", list)()
    return name.startswith("special_") or any(
        torch.Tag.pointwise in getattr(packet, each).tags for each in overloads
    )


def _sum(name: str) -> Callable[..., Any]:
    def apply(input: Any, other: Any, *, alpha: float = 1) -> Any:
        return BINARY[name](input, scaled(SparseTensor, name, input, other, alpha))

    return apply


def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if isinstance(input, SparseTensor):
        return input.div(other, rounding_mode=rounding_mode)
    return BINARY["div"](input, other)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda other, input: function(input, other)


def _augmented(name: str) -> Callable[..., Any]:
    def apply(input: Any, other: Any) -> Any:
        if isinstance(input, torch.Tensor):
            return torch_writes.in_place(_ALIASES[f"__{name}__"], input, other)
        return getattr(input, f"__{name}__")(other)

    return apply


def _addmm(input: Any, mat1: Any, mat2: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    product = functions.matmul(mat1, mat2) * alpha
    return product if beta == 0 else product + input * beta


def _addmv(input: Any, mat: Any, vec: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    return _addmm(input, mat, vec, beta=beta, alpha=alpha)


def _sampled_addmm(input: Any, mat1: Any, mat2: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    product = functions.sampled_matmul(mat1, mat2, input) * alpha
    return product if beta == 0 else product + input * beta


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    product = functions.matmul(input, weight.t())
    return product if bias is None else product + bias


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """As in PyTorch, a mask that is not boolean is added to the scores."""
    mask = attn_mask.tril() if is_causal else attn_mask
    bias = mask if isinstance(mask, SparseTensor) and mask.is_floating_point() else None
    return attention(
        query, key, value, mask, scale=scale, bias=bias, dropout_p=dropout_p, enable_gqa=enable_gqa
    )


def _sparse_sum(input: SparseTensor, dim: Any = None, dtype: Any = None) -> Any:
    return input.sum(dim, dtype=dtype)


def _softmax(name: str) -> Callable[..., Any]:
    def apply(input: SparseTensor, dim: int, dtype: Any = None) -> Any:
        return getattr(input if dtype is None else input.to(dtype), name)(dim)

    return apply


def _vector_norm(x: SparseTensor, ord: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return x.norm(ord, dim, keepdim)


def _linalg_norm(x: SparseTensor, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    count = x.ndim if dim is None else 1 if isinstance(dim, int) else len(dim)
    if ord not in (None, "fro") and count == 2:
        return linalg.matrix_norm(x, ord, (0, 1) if dim is None else dim, keepdim)
    if ord not in (None, "fro") and count != 1:
        raise ValueError(f"torch.linalg.norm: ord {ord!r} needs one or two dimensions, not {count}")
    return x.norm(2 if ord is None else ord, dim, keepdim)


def _extreme(name: str) -> Callable[..., Any]:
    def apply(input: Any, *args: Any, **kwargs: Any) -> Any:
        other = kwargs.get("other", args[0] if args else None)
        if isinstance(other, (SparseTensor, torch.Tensor)):
            return BINARY[f"{name}imum"](input, other)
        return getattr(input, name)(*args, **kwargs)

    return apply


def _where(condition: Any, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return functions.where(condition, input, other)


def _tensor_where(input: Any, condition: Any, other: Any) -> Any:
    return functions.where(condition, input, other)


def _masked_fill(input: Any, mask: Any, value: Any) -> Any:
    if isinstance(input, SparseTensor):
        return input.masked_fill(mask, value)
    return functions.where(mask, lossless(value, input), input)


def _stacking(ndim: int, dim: int) -> Callable[..., Any]:
    """`hstack`, `vstack` or `dstack`, which first give each tensor `ndim` dimensions."""

    def widened(x: Any) -> Any:
        shape = (1, *x.shape) if x.ndim == 1 and ndim > 1 else tuple(x.shape)
        return x.reshape(*shape, *[1] * (ndim - len(shape))) if x.ndim < ndim else x

    def apply(tensors: Any) -> Any:
        parts = [widened(SparseTensor._coerce(x)) for x in tensors]
        return functions.cat(parts, min(dim, parts[0].ndim - 1))

    return apply


def _like(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function such as `zeros_like`, which gives new values on the same pattern."""

    def apply(input: SparseTensor, *, layout: Any = None, **options: Any) -> Any:
        result = input._like(function(input.to_backend("torch")._array, **options))
        if layout is None:
            return result
        return result.to_dense() if layout == torch.strided else result.to_sparse(layout=layout)

    return apply


def _lstsq(input: SparseTensor, b: Any) -> Any:
    """Only the solution is filled in, as with PyTorch's own driver `"gels"`."""
    x = linalg.lstsq(input, b)
    return vars(torch.return_types)["linalg_lstsq"]((x, *[x.new_empty(0)] * 3))


def _triangular_solve(
    b: Any, A: Any, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    matrix = A.mT if transpose else A
    x = linalg.solve_triangular(matrix, b, upper != transpose, unitriangular=unitriangular)
    return torch.return_types.triangular_solve((x, A))


_AUGMENTED = ("iadd", "isub", "imul", "itruediv")
_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")
_OPERATORS = (
    "matmul",
    "add",
    "sub",
    "mul",
    "truediv",
    "and_",
    "or_",
    "xor",
    *_COMPARISONS,
    *_AUGMENTED,
)
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}

_ALIASES = {
    **ALIASES,
    **{f"__{name}__": name for name in _COMPARISONS},
    **{
        spelling: f"bitwise_{name}"
        for name in ("and", "or", "xor")
        for spelling in (f"__{name}__", f"__r{name}__", name if name == "xor" else f"{name}_")
    },
    **dict.fromkeys(["__matmul__", "linalg_matmul"], "matmul"),
    **dict.fromkeys(["bmm", "_sparse_mm", "spmm", "dsmm", "smm", "hspmm"], "mm"),
    **dict.fromkeys(["__mul__", "__rmul__"], "mul"),
    **dict.fromkeys(["truediv", "__truediv__", "__div__"], "div"),
    **dict.fromkeys(["concat", "concatenate"], "cat"),
    **dict.fromkeys(["__add__", "__radd__"], "add"),
    **dict.fromkeys(["__rdiv__", "__rtruediv__"], "rdiv"),
    **dict.fromkeys(["_sparse_addmm", "sspaddmm", "saddmm"], "addmm"),
    **dict.fromkeys(["split_with_sizes", "split_copy"], "split"),
    **{f"arc{name}": f"a{name}" for name in ("cos", "cosh")},
    **{f"special_{name}": name for name in ("erf", "erfinv", "expm1", "log1p", "round")},
    "_spsolve": "linalg_solve",
    "_sparse_broadcast_to": "broadcast_to",
    "native_norm": "norm",
    "row_stack": "vstack",
    "__sub__": "sub",
    "__rsub__": "rsub",
    "__iadd__": "add_",
    "__isub__": "sub_",
    "__imul__": "mul_",
    **dict.fromkeys(["__idiv__", "__itruediv__"], "div_"),
    **{f"__i{name}__": f"bitwise_{name}_" for name in ("and", "or", "xor")},
    **{f"{alias}_": f"{name}_" for alias, name in ALIASES.items()},
    "_sparse_softmax": "softmax",
    "_sparse_log_softmax": "log_softmax",
}

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **BINARY,
    "matmul": functions.matmul,
    "mv": lambda input, vec: functions.matmul(input, vec),
    "dot": lambda input, tensor: functions.matmul(input, tensor),
    "addmv": _addmv,
    "mm": lambda input, mat2, reduce="sum": functions.matmul(input, mat2, reduce),
    "__rmatmul__": _reflected(functions.matmul),
    "addmm": _addmm,
    "sparse_sampled_addmm": _sampled_addmm,
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
    "add": _sum("add"),
    "sub": _sum("sub"),
    "div": _div,
    "pow": lambda input, exponent: BINARY["pow"](input, exponent),
    "rsub": _reflected(_sum("sub")),
    "rdiv": _reflected(_div),
    "equal": functions.equal,
    "allclose": functions.allclose,
    "is_same_size": lambda input, other: tuple(input.shape) == tuple(other.shape),
    "where": _where,
    "masked_fill": _masked_fill,
    "__getitem__": torch_indexing.read,
    "__setitem__": torch_indexing.write,
    "hstack": _stacking(1, 1),
    "vstack": _stacking(2, 0),
    "dstack": _stacking(3, 2),
    "broadcast_to": lambda input, size: input.broadcast_to(size),
    "split": lambda tensor, split_size_or_sections, dim=0: tensor.split(
        split_size_or_sections, dim
    ),
    "diagonal_scatter": lambda input, src, *args, **kwargs: input.diagonal_scatter(
        src, *args, **kwargs
    ),
    "resolve_conj": lambda input: input.map_values(torch.resolve_conj),
    "linalg_matrix_norm": linalg.matrix_norm,
    "triangular_solve": _triangular_solve,
    **{name: _augmented(name) for name in _AUGMENTED},
    "cat": functions.cat,
    "stack": functions.stack,
    "block_diag": functions.block_diag,
    "kron": functions.kron,
    "einsum": functions.einsum,
    "tensordot": functions.tensordot,
    "sparse_mask": functions.sparse_mask,
    "_sparse_sum": _sparse_sum,
    "softmax": _softmax("softmax"),
    "log_softmax": _softmax("log_softmax"),
    "linalg_vector_norm": _vector_norm,
    "linalg_norm": _linalg_norm,
    "max": _extreme("max"),
    "min": _extreme("min"),
    "permute": lambda input, dims: input.permute(dims),
    "reshape": lambda input, shape: input.reshape(shape),
    "real": lambda input: input.real,
    "imag": lambda input: input.imag,
    **{name: _like(getattr(torch, name)) for name in ("zeros_like", "empty_like", "randn_like")},
    "linalg_lstsq": _lstsq,
    "linalg_solve": linalg.solve,
    "linalg_solve_triangular": linalg.solve_triangular,
    "logdet": linalg.logdet,
    "slogdet": linalg.slogdet,
    "linalg_slogdet": linalg.slogdet,
    "grad": torch_autograd.grad,
    "backward": torch_autograd.backward,
}

_METHODS = frozenset(name for name in dir(SparseTensor) if not name.startswith("_"))

# Functions of `torch.nn.functional` that map zero to zero with any arguments.
_ACTIVATIONS = frozenset(["dropout", "elu", "selu", "celu", "gelu", "silu", "mish", "relu6"])
