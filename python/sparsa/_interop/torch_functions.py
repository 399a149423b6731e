"""PyTorch's own spellings of our operations."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from .._backends.torch import private
from .._tensor import functions, linalg
from .._tensor.attention import attention
from .._tensor.elementwise import Elementwise
from .._tensor.reductions import Reductions
from .._tensor.shaping import Shaping
from .._tensor.stored import array_of
from .._tensor.tensor import SparseTensor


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
    # PyTorch's Python wrappers pass their defaults on.
    kwargs = {
        _KEYWORDS.get(key, key): value
        for key, value in kwargs.items()
        if value is not None and key != "_stacklevel"
    }
    if kwargs.pop("inplace", False) or "out" in kwargs:
        raise TypeError(f"torch.{name}: a SparseTensor cannot be changed in place")
    if not args and "input" in kwargs:
        args = (kwargs.pop("input"),)
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*args, **kwargs)
    if name in _METHODS and args and isinstance(args[0], SparseTensor):
        return getattr(args[0], name)(*args[1:], **kwargs)
    if name in _ACTIVATIONS and args and isinstance(args[0], SparseTensor):
        return args[0].map_values(lambda values: func(values, *args[1:], **kwargs))
    advice = (
        "use `map_values` to apply it to the stored values, or `to_dense` if the dense array is "
        "what you want"
        if _is_pointwise(name)
        else "give it `to_dense()`, or `to_torch_sparse()` if it takes PyTorch's sparse tensors"
    )
    raise TypeError(f"torch.{name} does not take a SparseTensor here; {advice}")


def _name_of(func: Callable[..., Any]) -> str:
    # An export hands over Python's operators themselves, whose names an older Dynamo cannot read.
    for name in _OPERATORS if torch.compiler.is_dynamo_compiling() else ():
        if func is getattr(operator, name):
            return _ALIASES.get(name, name)
    name = getattr(func, "__name__", "")
    return _ALIASES.get(name, name)


def _is_pointwise(name: str) -> bool:
    """Whether PyTorch's function of this name treats each element by itself."""
    packet = getattr(torch.ops.aten, name.strip("_"), None)
    overloads: list[str] = getattr(packet, "overloads", list)()
    return name.startswith("special_") or any(
        torch.Tag.pointwise in getattr(packet, each).tags for each in overloads
    )


def _arithmetic(name: str) -> Callable[..., Any]:
    def apply(input: Any, other: Any, *, alpha: float = 1) -> Any:
        other = other if alpha == 1 else other * alpha
        if isinstance(input, SparseTensor):
            return getattr(input, f"__{name}__")(other)
        return getattr(other, f"__r{name}__")(input)

    return apply


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda other, input: function(input, other)


def _in_place(name: str) -> Callable[..., Any]:
    def apply(input: torch.Tensor, other: SparseTensor, **options: Any) -> Any:
        return getattr(input, name)(other.to_dense(), **options)

    return apply


def _augmented(name: str) -> Callable[..., Any]:
    def apply(input: Any, other: Any) -> Any:
        return getattr(input, f"__{name}__")(other)

    return apply


def _addmm(input: Any, mat1: Any, mat2: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    product = functions.matmul(mat1, mat2) * alpha
    return product if beta == 0 else product + input * beta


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
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    mask = attn_mask.tril() if is_causal else attn_mask
    bias = mask if isinstance(mask, SparseTensor) and mask.is_floating_point() else None
    return attention(query, key, value, mask, scale=scale, bias=bias, dropout_p=dropout_p)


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
    if ord not in (None, "fro") and count != 1:
        raise TypeError("torch.linalg.norm: of the matrix norms, a SparseTensor has only 'fro'")
    return x.norm(2 if ord is None else ord, dim, keepdim)


def _extreme(name: str) -> Callable[..., Any]:
    def apply(input: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            raise TypeError(f"torch.{name} takes a SparseTensor alone; use `a{name}` with `dim`")
        return getattr(input, f"a{name}")()

    return apply


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, (torch.Tensor, SparseTensor)) else list(items)


def _arrays(items: Any) -> list[Any] | None:
    return None if items is None else [array_of(item) for item in _listed(items)]


def _seed(output: Any, grad: Any) -> Any:
    """The cotangent of an output's array."""
    if isinstance(output, SparseTensor) and grad is not None:
        return functions.sparse_mask(grad, output).values()
    return grad.to_dense() if isinstance(grad, SparseTensor) else grad


def _seeds(outputs: Any, grads: Any) -> list[Any] | None:
    if grads is None:
        return None
    return [_seed(*pair) for pair in zip(_listed(outputs), _listed(grads), strict=True)]


def _backward(tensors: Any, inputs: Any = None, **options: Any) -> None:
    """`Tensor.backward` and `torch.autograd.backward`, which name their cotangents differently."""
    inputs = None if inputs is None else _listed(inputs)
    # PyTorch splits a lone sparse input into its rows, which belong to no graph.
    if any(isinstance(input, SparseTensor) and not input._values.is_leaf for input in inputs or ()):
        raise TypeError(
            "backward: sparse inputs must be leaves in a list, as in `inputs=[A]`; for any other, "
            "give its `values()`"
        )
    seeds = _seeds(tensors, options.pop("gradient", options.pop("grad_tensors", None)))
    call: Callable[..., None] = torch.autograd.backward
    call(_arrays(tensors), seeds, inputs=_arrays(inputs), **options)


def _grad(outputs: Any, inputs: Any, grad_outputs: Any = None, **options: Any) -> Any:
    """`torch.autograd.grad`, with sparse tensors among the outputs and the inputs."""
    call: Callable[..., Any] = torch.autograd.grad
    grads = call(_arrays(outputs), _arrays(inputs), _seeds(outputs, grad_outputs), **options)
    return tuple(
        input._like(grad) if isinstance(input, SparseTensor) and grad is not None else grad
        for input, grad in zip(inputs, grads, strict=True)
    )


_AUGMENTED = ("iadd", "isub", "imul", "itruediv")
_OPERATORS = ("matmul", "add", "sub", "mul", "truediv", *_AUGMENTED)
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}

_ALIASES = {
    **dict.fromkeys(["__matmul__", "linalg_matmul"], "matmul"),
    **dict.fromkeys(["mv", "bmm", "_sparse_mm", "spmm", "dsmm", "smm", "hspmm"], "mm"),
    **dict.fromkeys(["multiply", "__mul__", "__rmul__"], "mul"),
    **dict.fromkeys(["divide", "true_divide", "truediv", "__truediv__", "__div__"], "div"),
    **dict.fromkeys(["concat", "concatenate"], "cat"),
    **dict.fromkeys(["swapaxes", "swapdims"], "transpose"),
    **dict.fromkeys(["__add__", "__radd__"], "add"),
    **dict.fromkeys(["subtract", "__sub__"], "sub"),
    **dict.fromkeys(["__rdiv__", "__rtruediv__"], "rdiv"),
    **{f"arc{name}": f"a{name}" for name in ("sin", "sinh", "tan", "tanh", "cos", "cosh")},
    "_spsolve": "linalg_solve",
    "absolute": "abs",
    "negative": "neg",
    "clip": "clamp",
    "fix": "trunc",
    "conj_physical": "conj",
    "__rsub__": "rsub",
    "__iadd__": "add_",
    "__isub__": "sub_",
    "_sparse_addmm": "addmm",
    "_sparse_softmax": "softmax",
    "_sparse_log_softmax": "log_softmax",
}

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": functions.matmul,
    "mm": lambda input, mat2, reduce="sum": functions.matmul(input, mat2, reduce),
    "__rmatmul__": _reflected(functions.matmul),
    "addmm": _addmm,
    "sparse_sampled_addmm": _sampled_addmm,
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
    "add": _arithmetic("add"),
    "sub": _arithmetic("sub"),
    "mul": _arithmetic("mul"),
    "div": _arithmetic("truediv"),
    "rsub": _reflected(_arithmetic("sub")),
    "rdiv": _reflected(_arithmetic("truediv")),
    **{name: _augmented(name) for name in _AUGMENTED},
    "add_": _in_place("add_"),
    "sub_": _in_place("sub_"),
    "cat": functions.cat,
    "stack": functions.stack,
    "block_diag": functions.block_diag,
    "kron": functions.kron,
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
    "zeros_like": lambda input, **options: input._like(torch.zeros_like(input._values, **options)),
    "linalg_solve": linalg.solve,
    "linalg_solve_triangular": linalg.solve_triangular,
    "logdet": linalg.logdet,
    "slogdet": linalg.slogdet,
    "linalg_slogdet": linalg.slogdet,
    "grad": _grad,
    "backward": _backward,
}

_METHODS = frozenset(
    name
    for group in (Elementwise, Reductions, Shaping)
    for name in [*vars(group), "clone", "detach", "numel"]
    if not name.startswith("_")
)

# PyTorch's own functions that keep zero whatever their settings.
_ACTIVATIONS = frozenset(["dropout", "elu", "selu", "celu", "gelu", "silu", "mish", "relu6"])
