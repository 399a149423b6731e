"""Autograd's internals: forward mode, the running backward pass, and the nodes of its graph."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
from torch.autograd import forward_ad

from ...private_names import Feature, exists, optional
from .memory import is_held_by_native_code
from .modes import in_transform

forward_gradients_enabled: Callable[[bool], Any] = Feature("forward mode").needs(
    "torch.autograd.forward_ad._set_fwd_grad_enabled"
)
"""A context that turns forward mode on or off."""
unpack_dual: Callable[..., Any] = optional("torch._unpack_dual", forward_ad.unpack_dual)

FUNCTION_RESULTS = Feature("sparse tensors that are made inside an autograd.Function")
running_backward: Callable[[], int] = FUNCTION_RESULTS.needs("torch._C._current_graph_task_id")
"""The number of the backward pass that is running, or −1."""
running_node: Callable[[], Any] = Feature("finding the running node of a backward pass").needs(
    "torch._C._current_autograd_node"
)
_FUNCTION_RULES_FILE: str | None = optional("torch._functorch.autograd_function.__file__")

_saved_tensor_hooks = Feature("jacobian and hessian").needs(
    "torch._C._autograd._top_saved_tensors_default_hooks"
)

make_wrapper_tensor: Any = optional("torch.Tensor._make_wrapper_subclass")
no_torch_function: Any = optional("torch._C._disabled_torch_function_impl")
_CAN_BYPASS_EXPAND = (
    None not in (make_wrapper_tensor, no_torch_function)
    and exists("torch._C._functions.ExpandBackward0._saved_self_sym_sizes")
    and exists("torch.Tensor._backward_hooks")
)

_TRANSPOSED_TABLES = Feature("`sparse_grad` of a transposed tensor")
_TRANSPOSED_TABLES.needs("torch.Tensor._backward_hooks")
# A compiled graph returns a view through `as_strided`.
_TRANSPOSING_NODES = ("PermuteBackward0", "TBackward0", "TransposeBackward0", "AsStridedBackward0")


def primal(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor without the tangent of the innermost transform."""
    found: torch.Tensor = unpack_dual(tensor, level=0)[0] if in_transform() else tensor
    return found


def saved_tensor_hooks() -> Any:
    """The innermost pair of functions that pack and unpack what autograd saves, or None."""
    return _saved_tensor_hooks(False)


def has_saved_tensor_hooks() -> bool:
    """Whether something packs the tensors that autograd saves, as `checkpoint` does."""
    return _saved_tensor_hooks(False) is not None


def is_forward_of_transform(code: CodeType) -> bool:
    """Whether `torch.func` has generated this `forward`, to run a `Function` at one level."""
    if _FUNCTION_RULES_FILE is not None:
        return code.co_filename == _FUNCTION_RULES_FILE
    return bool(code.co_freevars) and code.co_filename.startswith(torch.__path__[0])


def _gradient_is_awaited(tensor: torch.Tensor) -> bool:
    return bool(tensor.retains_grad or tensor._backward_hooks)


def shape_before_expand(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The shape of the tensor's source, if `expand` made it and no hook reads its gradient."""
    node: Any = tensor.grad_fn
    if not _CAN_BYPASS_EXPAND or node.name() != "ExpandBackward0" or _gradient_is_awaited(tensor):
        return None
    return tuple(node._saved_self_sym_sizes)


def transposed_leaf(tensor: torch.Tensor) -> torch.Tensor | None:
    """The leaf `W`, if the tensor is `W.T` and no hook reads its gradient."""
    node: Any = tensor.grad_fn
    if tensor.ndim != 2 or node is None or node.name() not in _TRANSPOSING_NODES:
        return None
    _TRANSPOSED_TABLES.check()
    leaf: torch.Tensor | None = getattr(node.next_functions[0][0], "variable", None)
    if leaf is None or leaf.ndim != 2 or _gradient_is_awaited(tensor):
        return None
    return leaf if leaf.T.is_set_to(tensor) else None


def retire_accumulator(parameter: torch.Tensor, hook: Callable[[Any], None]) -> None:
    """Makes the existing graphs call `hook` before they add to the parameter's gradient.

    The caller must then set the parameter's `data`. Later graphs get a new accumulator.
    """
    if parameter.requires_grad and is_held_by_native_code(parameter):
        with torch.inference_mode(False):
            torch.autograd.graph.get_gradient_edge(parameter).node.register_prehook(hook)
        # Only a change of dtype makes PyTorch replace the accumulator.
        other = torch.float16 if parameter.dtype == torch.float32 else torch.float32
        parameter.data = parameter.new_empty(0, dtype=other)
