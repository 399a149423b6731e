"""Every use of PyTorch's private interfaces."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch._functorch import pyfunctorch
from torch.autograd import forward_ad
from torch.utils import _pytree

from .._imports import require_supported, when_imported
from .._tensor import SparseTensor

require_supported("torch")

_C: Any = torch._C

in_transform: Callable[[], bool] = _C._are_functorch_transforms_active
frame_hook: Callable[[], Any] = _C._dynamo.eval_frame.get_eval_frame_callback
unpack_dual: Callable[[torch.Tensor], Any] = forward_ad.unpack_dual
is_zeros: Callable[[torch.Tensor], bool] = _C.TensorBase._is_zerotensor
"""Whether this is one of autograd's zeros, which have no memory even if their address is not 0."""


def numpy_of(tensor: torch.Tensor, *, force: bool = False) -> NDArray[Any]:
    """`Tensor.numpy`, which by itself may crash on such zeros or answer with garbage."""
    return (tensor.clone() if is_zeros(tensor) else tensor).numpy(force=force)


def in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def has_derivative(tensor: torch.Tensor) -> bool:
    """Whether autograd or any active transform, however far out, differentiates the tensor."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    transform = pyfunctorch.retrieve_current_functorch_interpreter() if in_transform() else None
    batches = isinstance(transform, pyfunctorch.VmapInterpreter)
    if in_forward_mode() and not batches and unpack_dual(tensor).tangent is not None:
        return True
    if transform is None:
        return False
    if _C._functorch.maybe_get_level(tensor) == transform.level():
        tensor = _C._functorch.get_unwrapped(tensor)
    with transform.lower():
        return has_derivative(tensor)


def frees_graph() -> bool:
    """Whether the running backward pass is the last that its graph allows."""
    return not _C._autograd._get_current_graph_task_keep_graph()


def forward_gradients_enabled() -> contextlib.AbstractContextManager[Any]:
    return forward_ad._set_fwd_grad_enabled(True)


def is_intercepted() -> bool:
    """Whether a tracer or a dispatch mode wants to see every operator."""
    return bool(_C._len_torch_dispatch_stack() or _C._is_tracing())


def is_watched() -> bool:
    """Whether anything but reverse mode has a say in an operation."""
    return bool(
        in_transform()
        or forward_ad._current_level >= 0
        or is_intercepted()
        or torch.is_autocast_enabled("cpu")
    )


def is_recorded() -> bool:
    """Whether operators are being written into a graph that will run later."""
    return bool(_C._is_tracing() or _C._get_dispatch_mode(_C._TorchDispatchModeKey.PROXY))


def is_wrapped(tensor: torch.Tensor) -> bool:
    """Whether a transform has wrapped the tensor, so that it has no memory of its own."""
    functorch = _C._functorch
    return bool(
        functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(tensor)
    )


def lasting_tensor(array: Any) -> torch.Tensor:
    """A tensor on the array's memory that belongs to no transform or mode now active."""
    if not (in_transform() or is_intercepted() or torch.is_inference_mode_enabled()):
        return torch.from_numpy(array)
    with torch.inference_mode(False), _C._DisableFuncTorch(), _C._DisableTorchDispatch():
        return torch.from_numpy(array)


def running_ddp() -> Any:
    """The `DistributedDataParallel` whose forward pass is running, if one is."""
    return torch.nn.parallel.DistributedDataParallel._active_ddp_module


def ddp_syncs_buffers(wrapper: Any) -> bool:
    """Whether each forward pass starts by overwriting the buffers with one rank's."""
    return bool(wrapper.broadcast_buffers)


def ddp_ranks_may_diverge(wrapper: Any) -> bool:
    """Whether a rank may leave out a module, or a whole step, that another one runs."""
    return bool(
        wrapper.find_unused_parameters or wrapper.static_graph or wrapper._join_config.enable
    )


def resize_parameter(parameter: torch.Tensor, shape: torch.Size) -> None:
    """Gives a parameter another shape, with undefined values. Optimisers go on holding it."""
    if parameter.shape != shape:
        resized, parameter.grad = parameter.new_empty(shape), None
        # A live graph keeps the parameter's accumulator, which remembers the old shape. Only a
        # change of type makes PyTorch replace it.
        other = torch.float16 if parameter.dtype == torch.float32 else torch.float32
        parameter.data = parameter.new_empty(0, dtype=other)
        parameter.data = resized


def register_pytree() -> None:
    """Makes the values the one leaf of a `SparseTensor`."""

    def flatten(tensor: SparseTensor) -> tuple[list[Any], Any]:
        return [tensor._values], (tensor._pattern, tensor._batch, tensor._dense)

    def flatten_with_keys(tensor: SparseTensor) -> tuple[list[Any], Any]:
        leaves, context = flatten(tensor)
        return [(_pytree.GetAttrKey("_values"), leaves[0])], context

    def unflatten(leaves: Any, context: Any) -> SparseTensor:
        (values,) = leaves
        return SparseTensor._make(context[0], context[1], context[2], values)

    _pytree.register_pytree_node(
        SparseTensor,
        flatten,
        unflatten,
        serialized_type_name="sparsa.SparseTensor",
        flatten_with_keys_fn=flatten_with_keys,
    )


def mend_compiler() -> None:
    """Teaches Dynamo two things about classes with `__torch_function__`."""
    variables = sys.modules[_COMPILER].variables
    # It rewrites `A @ x` as a method of `x`, but knows no reflected `matmul`, and so would
    # compute `x @ A`.
    table = getattr(variables.builtin, "BUILTIN_TO_TENSOR_RFN_MAP", None)
    if table is not None:
        table[operator.matmul] = table[operator.imatmul] = torch.Tensor.__rmatmul__
        MATMUL_IS_MENDED.append(True)
    # It breaks the graph at `torch.sparse` functions, which it does not know to be overridable.
    overridable: set[Any] = getattr(variables.torch, "get_overridable_functions", set)()
    names = ("mm", "sum", "addmm", "sampled_addmm", "softmax", "log_softmax")
    overridable.update(getattr(torch.sparse, name) for name in names)


MATMUL_IS_MENDED: list[bool] = []
_COMPILER = "torch._dynamo"


def hidden_from_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, such that Dynamo compiles neither it nor anything that it calls."""
    disable: Callable[..., Callable[..., Any]] = torch.compiler.disable
    return disable(function) if _COMPILER in sys.modules else function


def when_compiler_loads(action: Callable[[], None]) -> None:
    """Runs `action` once Dynamo is imported. That takes a second, so we never cause it."""
    when_imported(_COMPILER, action)
