"""Every use of PyTorch's private interfaces. One that a release lacks is an `ImportError`."""

from __future__ import annotations

import contextlib
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._imports import private_name, require_supported
from ..base import constant_while_compiling as constant_while_compiling

require_supported("torch")

COMPILER = "torch._dynamo"
find = private_name

LIBRARY: str = find("torch._C.__file__")
KEYS_BEFORE_TRANSFORMS = ("Autograd", "FuncTorchDynamicLayerFrontMode")
"""The dispatch keys at which an operator is seen before any derivative or batching."""

SingleLevelFunction: Any = find("torch.autograd.function._SingleLevelFunction")
"""`autograd.Function` without its own handling of `torch.func`."""
below_autograd: Callable[[], Any] = find("torch._C._AutoDispatchBelowAutograd")
frame_hook: Callable[[], Any] = find("torch._C._dynamo.eval_frame.get_eval_frame_callback")
in_transform: Callable[[], bool] = find("torch._C._are_functorch_transforms_active")
is_jit_tracing: Callable[[], bool] = find("torch._C._is_tracing")
is_zeros: Callable[[torch.Tensor], bool] = find("torch._C.TensorBase._is_zerotensor")
"""Whether this is one of autograd's zeros, which have no memory even if their address is not 0."""
unwrap_if_dead: Callable[[torch.Tensor], torch.Tensor] = find("torch._C._functorch.unwrap_if_dead")

empty_on_cpu: Callable[..., torch.Tensor] = find("torch._C._dynamo.guards._empty_strided_cpu")
"""`empty_strided(shape, strides, dtype)`, which no mode or transform sees."""
swap_memory: Any = getattr(torch.UntypedStorage, "_swap_data_ptr_", None)
"""Exchanges the memory of two storages. An older PyTorch lacks it."""
_storage_use_count = find("torch._C._storage_Use_Count")

collate_functions: dict[Any, Any] = find("torch.utils.data._utils.collate.default_collate_fn_map")
register_pytree_node: Callable[..., None] = find("torch.utils._pytree.register_pytree_node")
GetAttrKey: Callable[[str], Any] = find("torch.utils._pytree.GetAttrKey")

_FORWARD = sys.modules["torch.autograd.forward_ad"]
find("torch.autograd.forward_ad._current_level")
_set_forward_gradients = find("torch.autograd.forward_ad._set_fwd_grad_enabled")
_make_dual, _unpack_dual = find("torch._make_dual"), find("torch._unpack_dual")
without_overrides = find("torch._C.DisableTorchFunction")
_is_autocasting = find("torch._C._is_any_autocast_enabled")
_has_dispatch_key = find("torch._C._dispatch_tls_is_dispatch_key_included")
_lacks_dispatch_key = find("torch._C._dispatch_tls_is_dispatch_key_excluded")
_DUAL_KEYS = [
    find(f"torch._C.DispatchKey.{key}") for key in ("AutogradFunctionality", "ADInplaceOrView")
]
_PRE_DISPATCH = find("torch._C.DispatchKey.PreDispatch")
_dispatch_modes = find("torch._C._len_torch_dispatch_stack")
_without_transforms = find("torch._C._DisableFuncTorch")
without_dispatch: Callable[[], Any] = find("torch._C._DisableTorchDispatch")
_add_legacy_batch = find("torch._add_batch_dim")
_remove_legacy_batch = find("torch._remove_batch_dim")
_enter_legacy_vmap = find("torch._C._vmapmode_increment_nesting")
_leave_legacy_vmap = find("torch._C._vmapmode_decrement_nesting")
_FUNCTORCH = find(
    "torch._C._functorch",
    having="""
        CGradInterpreterPtr CJvpInterpreterPtr TransformType _add_batch_dim _unwrap_batched
        _unwrap_for_grad _unwrap_functional_tensor _wrap_for_grad _wrap_functional_tensor
        get_single_level_autograd_function_allowed get_unwrapped is_functorch_wrapped_tensor
        is_batchedtensor is_legacy_batchedtensor maybe_get_bdim maybe_get_level
        peek_interpreter_stack pop_dynamic_layer_stack
        push_dynamic_layer_stack set_single_level_autograd_function_allowed
    """,
)
_ASSEMBLING = find("torch._functorch.vmap._unwrap_batched.__code__")
_sync = find("torch._sync")
forward_gradients_are_enabled: Callable[[], bool] = find("torch._C._is_fwd_grad_enabled")
is_dynamo_compiling = torch.compiler.is_dynamo_compiling
running_backward: Callable[[], int] = find("torch._C._current_graph_task_id")
"""The number of the backward pass that is running, or −1."""
FUNCTION_UNDER_TRANSFORM: str = find("torch._functorch.autograd_function.__file__")
"""The file whose `forward` stands for that of a `Function` at each level of `torch.func`."""

_saved_tensor_hooks = find("torch._C._autograd._top_saved_tensors_default_hooks")
OUTPUT_SEARCHES = {
    ("torch.distributed.fsdp._fully_shard._fsdp_state", "_register_pre_backward_hook"),
    ("torch.nn.parallel.distributed", "_find_tensors"),
}
"""The module and name of each function that looks for the tensors among a module's outputs."""
running_node: Callable[[], Any] = find("torch._C._current_autograd_node")
TorchDispatchMode: Any = find("torch.utils._python_dispatch.TorchDispatchMode")
_KINDS = {
    getattr(_FUNCTORCH.TransformType, name): name.lower()
    for name in ("Grad", "Jvp", "Vmap", "Functionalize")
}


def numpy_of(tensor: torch.Tensor) -> NDArray[Any]:
    """The numbers on the host, without a copy where that is possible.

    `Tensor.numpy` would crash on autograd's zeros, and stop the storage from ever being resized.
    """
    tensor = (tensor.clone() if is_zeros(tensor) else tensor).detach()
    return np.from_dlpack(tensor.resolve_conj().resolve_neg().cpu())


def is_used_by_tensors(storage: torch.UntypedStorage) -> bool:
    return bool(_storage_use_count(storage._cdata) > 1)


def as_stored(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices and values of COO, coalesced or not. Autograd forgets that they were."""
    return tensor._indices(), tensor._values()


def shape_before_expand(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The shape of its source, if `expand` made the tensor and nothing waits for its gradient."""
    node: Any = tensor.grad_fn
    if node.name() != "ExpandBackward0" or tensor.retains_grad or tensor._backward_hooks:
        return None
    return tuple(node._saved_self_sym_sizes)


wrapper_tensor: Callable[..., Any] = find("torch.Tensor._make_wrapper_subclass")
no_torch_function: Any = find("torch._C._disabled_torch_function_impl")


def transposed_leaf(tensor: torch.Tensor) -> torch.Tensor | None:
    """The leaf `W`, if the tensor is `W.T` and nothing waits for a gradient of its own."""
    node: Any = tensor.grad_fn
    if tensor.ndim != 2 or node is None or tensor.retains_grad or tensor._backward_hooks:
        return None
    # A compiled graph hands a view back by its strides.
    if node.name() not in (
        "PermuteBackward0",
        "TBackward0",
        "TransposeBackward0",
        "AsStridedBackward0",
    ):
        return None
    leaf: torch.Tensor | None = getattr(node.next_functions[0][0], "variable", None)
    return leaf if leaf is not None and leaf.ndim == 2 and leaf.T.is_set_to(tensor) else None


# Transforms


def in_forward_mode() -> bool:
    """As far as Python knows. A graph enters forward mode without telling it."""
    return bool(_FORWARD._current_level >= 0)


def may_be_dual(tensors: Sequence[torch.Tensor], are_traced: bool) -> bool:
    """Whether these unwrapped tensors may have tangents, also in a graph."""
    if in_forward_mode():
        return True
    if any(map(_lacks_dispatch_key, _DUAL_KEYS)):
        # In inference mode, or inside an operator. There the next question would fail.
        return False
    if not are_traced:
        return any(_unpack_dual(tensor, 0)[1] is not None for tensor in tensors)
    # A tracer would record that question. Making a dual number fails outside forward mode.
    with unobserved(), without_overrides():
        try:
            _make_dual(*torch.zeros(2, device="cpu"), 0)
        except RuntimeError:
            return False
    return True


def forward_gradients_enabled(enabled: bool = True) -> contextlib.AbstractContextManager[Any]:
    manager: contextlib.AbstractContextManager[Any] = _set_forward_gradients(enabled)
    return manager


def primal(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor without the tangent of the innermost transform."""
    found: torch.Tensor = _unpack_dual(tensor, 0)[0] if in_transform() else tensor
    return found


class single_level_functions:
    """Allows a `SingleLevelFunction` under a transform."""

    def __enter__(self) -> None:
        self.before = _FUNCTORCH.get_single_level_autograd_function_allowed()
        _FUNCTORCH.set_single_level_autograd_function_allowed(True)

    def __exit__(self, *error: object) -> None:
        _FUNCTORCH.set_single_level_autograd_function_allowed(self.before)


class Transform:
    """The innermost transform of `torch.func`. As a context, it leaves the outer ones active."""

    def __init__(self, interpreter: Any) -> None:
        self.kind, self.level = _KINDS[interpreter.key()], interpreter.level()
        # The views below point into it, and do not keep it alive.
        self._owner = interpreter
        # What the outer transforms see may be less than this one has turned on for itself.
        self._mode: Any = None
        if self.kind == "grad":
            self._interpreter = _FUNCTORCH.CGradInterpreterPtr(interpreter)
            self._mode = None if self._interpreter.prevGradMode() else torch.no_grad()
        elif self.kind == "jvp":
            self._interpreter = _FUNCTORCH.CJvpInterpreterPtr(interpreter)
            self._was_enabled = self._interpreter.prevFwdGradMode()

    def lift(self, tensor: torch.Tensor) -> Any:
        return tensor if self.kind == "functionalize" else self._interpreter.lift(tensor)

    def unwrap(self, tensor: torch.Tensor) -> Any:
        """The tensor as the outer transforms see it; under vmap, with its batch axis or None."""
        if self.kind == "vmap":
            return _FUNCTORCH._unwrap_batched(tensor, self.level)
        if self.kind != "functionalize":
            return _FUNCTORCH._unwrap_for_grad(tensor, self.level)
        if _FUNCTORCH.maybe_get_level(tensor) != self.level:
            return tensor
        _sync(tensor)
        return _FUNCTORCH._unwrap_functional_tensor(tensor, True)

    def wrap(self, tensor: torch.Tensor) -> Any:
        """Undoes `unwrap`; under vmap, for a batch along the first axis."""
        if self.kind == "vmap":
            return _FUNCTORCH._add_batch_dim(tensor, 0, self.level)
        if self.kind == "functionalize":
            return _FUNCTORCH._wrap_functional_tensor(tensor, self.level)
        return _FUNCTORCH._wrap_for_grad(tensor, self.level)

    def __enter__(self) -> None:
        if self.kind == "jvp" and not self._was_enabled:
            self._mode = _set_forward_gradients(False)
        if self._mode is not None:
            self._mode.__enter__()
        self._layer = _FUNCTORCH.pop_dynamic_layer_stack()

    def __exit__(self, *error: object) -> None:
        _FUNCTORCH.push_dynamic_layer_stack(self._layer)
        if self._mode is not None:
            self._mode.__exit__(*error)


class LegacyVmap(contextlib.nullcontext[None]):
    """The older vmap, behind `is_grads_batched` and `vectorize`, in the form of `Transform`."""

    kind = "vmap"

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__()
        # It tells neither its level nor its size, but taking a level from a tensor that lacks it
        # makes an axis of the size that is asked for.
        deepest = _enter_legacy_vmap() - 1
        _leave_legacy_vmap()
        levels = range(deepest, 0, -1) or range(1, 64)
        self.level = next(k for k in levels if any(self._has(tensor, k) for tensor in tensors))

    @staticmethod
    def _has(tensor: torch.Tensor, level: int) -> bool:
        sizes = [_remove_legacy_batch(tensor, level, size, 0).shape[0] for size in (1, 2)]
        return sizes != [1, 2]

    def unwrap(self, tensor: torch.Tensor) -> Any:
        if not self._has(tensor, self.level):
            return tensor, None
        return _remove_legacy_batch(tensor, self.level, 1, 0), 0

    def wrap(self, tensor: torch.Tensor) -> Any:
        return _add_legacy_batch(tensor, 0, self.level)


def innermost_transform(tensors: Sequence[torch.Tensor]) -> Any:
    """The transform that sees an operation on these tensors first, if there is one."""
    for tensor in tensors:
        if _FUNCTORCH.is_legacy_batchedtensor(tensor):
            return LegacyVmap(tensors)
    return Transform(_FUNCTORCH.peek_interpreter_stack()) if in_transform() else None


def has_derivative(tensor: torch.Tensor) -> bool:
    """Whether autograd or any active transform, however far out, differentiates the tensor."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    transform = innermost_transform([])
    batches = transform is not None and transform.kind == "vmap"
    if in_forward_mode() and not batches and _FORWARD.unpack_dual(tensor).tangent is not None:
        return True
    if transform is None:
        return False
    if _FUNCTORCH.maybe_get_level(tensor) == transform.level:
        tensor = _FUNCTORCH.get_unwrapped(tensor)
    with transform:
        return has_derivative(tensor)


def is_wrapped(tensor: torch.Tensor) -> bool:
    """Whether a transform has wrapped the tensor, so that it has no memory of its own."""
    return bool(
        _FUNCTORCH.is_functorch_wrapped_tensor(tensor) or _FUNCTORCH.is_legacy_batchedtensor(tensor)
    )


def without_transforms(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor inside all its wrappers, with an axis for each vmap."""
    while _FUNCTORCH.is_functorch_wrapped_tensor(tensor):
        tensor = _FUNCTORCH.get_unwrapped(tensor)
    return tensor


def peeled(tensor: torch.Tensor) -> tuple[torch.Tensor, int | None]:
    """The tensor inside its outermost wrapper if it has one, and the axis that a vmap hides."""
    if not _FUNCTORCH.is_functorch_wrapped_tensor(tensor):
        return tensor, None
    axis = _FUNCTORCH.maybe_get_bdim(tensor) if _FUNCTORCH.is_batchedtensor(tensor) else None
    return _FUNCTORCH.get_unwrapped(tensor), axis


def out_dims_being_applied() -> list[int | None]:
    """The `out_dims` of the `vmap` that is assembling its results, if one is."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not _ASSEMBLING:
        frame = frame.f_back
    return [] if frame is None else list(frame.f_locals["flat_out_dims"])


def has_saved_tensor_hooks() -> bool:
    """Whether something packs the tensors that autograd saves, as `checkpoint` does."""
    return _saved_tensor_hooks(False) is not None


def in_function_forward() -> bool:
    """Whether the forward method of an `autograd.Function` runs, which turns both modes off."""
    return not (torch.is_grad_enabled() or forward_gradients_are_enabled())


# Operators, as a dispatch mode gets them


def name_of(op: Any) -> str:
    """Its name without the namespace, and without the mark of working in place."""
    return str(op._schema.name.partition("::")[2].removesuffix("_"))


def spellings(name: str) -> list[Any]:
    """Each function, method and operator of this name that a function mode may be given."""
    spaces = [torch, torch.Tensor, torch.nn.functional, torch.ops.aten]
    found = [getattr(space, name) for space in spaces if hasattr(space, name)]
    space, _, short = name.partition("_")
    if space in ("linalg", "special"):
        found.append(getattr(getattr(torch, space), short))
    packet = getattr(torch.ops.aten, name, None)
    return found + (
        [] if packet is None else [getattr(packet, each) for each in packet.overloads()]
    )


def arguments_of(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """All its arguments by name, and the names of those that it writes to."""
    formal = op._schema.arguments
    values = [*args, *[kwargs.get(each.name, each.default_value) for each in formal[len(args) :]]]
    written = [each.name for each in formal if each.alias_info and each.alias_info.is_write]
    return dict(zip([each.name for each in formal], values, strict=True)), written


def decomposition(op: Any) -> Callable[..., Any] | None:
    """The simpler operators that PyTorch has for one of a backward pass, if it has any."""
    if not name_of(op).endswith(("backward", "forward")) or op._schema.is_mutable:
        return None
    found: Callable[..., Any] | None = find("torch._decomp.decomposition_table").get(op)
    return found


def called(op: Any, named: dict[str, Any]) -> Any:
    """Calls its form that writes to no argument."""
    keywords = {each.name for each in op._schema.arguments if each.kwarg_only}
    packet = getattr(getattr(torch.ops, op.namespace), name_of(op))
    positional = [value for name, value in named.items() if name not in keywords]
    return packet(*positional, **{name: named[name] for name in keywords & named.keys()})


# Tracers


def is_intercepted() -> bool:
    """Whether a tracer or a dispatch mode wants to see every operator."""
    return bool(_dispatch_modes() or is_jit_tracing() or _has_dispatch_key(_PRE_DISPATCH))


def is_watched() -> bool:
    """Whether anything but reverse mode has a say in an operation."""
    return bool(
        in_transform()
        or _FORWARD._current_level >= 0
        or frame_hook()
        or _dispatch_modes()
        or is_jit_tracing()
        or _has_dispatch_key(_PRE_DISPATCH)
        or _is_autocasting()
    )


def is_recorded() -> bool:
    """Whether operators are being written into a graph that will run later."""
    tracer = "torch.fx.experimental.proxy_tensor"
    return tracer in sys.modules and find(f"{tracer}.get_proxy_mode")() is not None


def is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and size.node.maybe_as_int() is None


def example_size(size: Any) -> int:
    """The value of a size in the example that is being traced, with no guard if it has one."""
    hint: Any = size.node.hint if isinstance(size, torch.SymInt) else size
    return operator.index(size if hint is None else hint)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """A context in which no transform, tracer or mode sees an operator."""
    with contextlib.ExitStack() as stack:
        while in_transform():
            stack.callback(
                _FUNCTORCH.push_dynamic_layer_stack, _FUNCTORCH.pop_dynamic_layer_stack()
            )
        with torch.inference_mode(False), _without_transforms(), without_dispatch():
            yield


@contextlib.contextmanager
def outside_export() -> Iterator[None]:
    """A context in which a running export records nothing, while its tensors stay fake."""
    with (
        find("torch.fx.experimental.proxy_tensor.disable_proxy_modes_tracing")(),
        find("torch._C._ExcludeDispatchKeyGuard")(find("torch._C.DispatchKeySet")(_PRE_DISPATCH)),
        contextlib.ExitStack() as stack,
    ):
        while find("torch._C._len_torch_function_stack")():
            mode = find("torch._C._pop_torch_function_stack")()
            stack.callback(find("torch._C._push_on_torch_function_stack"), mode)
        yield


def lasting_tensor(array: Any) -> torch.Tensor:
    """A tensor on the array's memory that belongs to no transform or mode now active."""
    if not (in_transform() or is_intercepted() or torch.is_inference_mode_enabled()):
        return torch.from_numpy(array)
    with unobserved():
        return torch.from_numpy(array)


# Dynamo. Importing it takes a second, so we never cause that.


@constant_while_compiling
def is_exporting() -> bool:
    """An older Dynamo takes `torch.compiler.is_exporting` for true wherever it reads it."""
    return bool(torch.compiler.is_exporting())


def hidden_from_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, such that Dynamo compiles neither it nor anything that it calls."""
    disable: Callable[..., Callable[..., Any]] = torch.compiler.disable
    return disable(function) if COMPILER in sys.modules else function


def static_tensor(array: Any) -> torch.Tensor:
    """A `lasting_tensor` of one axis, whose length Dynamo ties to no other size."""
    tensor = lasting_tensor(array)
    vars(tensor)["_dynamo_static_indices"] = {0}
    return tensor


def comptime() -> Any:
    """The function through which code that Dynamo reads can look at Dynamo. This loads it."""
    return find(f"{COMPILER}.comptime.comptime")


def traced_calls(context: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The code and the variables of each function that Dynamo is reading, from the innermost."""
    translator = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    while translator is not None:
        yield translator.f_code, translator.symbolic_locals
        translator = getattr(translator, "parent", None)


def compiled_frame(context: Any) -> tuple[Any, dict[str, Any]]:
    """The code and the real arguments of the function that Dynamo is compiling."""
    root = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output.root_tx
    return root.f_code, root.f_locals


def traces_function_with_backward(context: Any) -> bool:
    """Whether Dynamo is reading a `Function` that it records, and not one that it inlines."""
    tracer = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output.current_tracer
    return bool(tracer.source_target == "autograd.Function")


def _reflected_operators() -> dict[Any, Any]:
    return getattr(sys.modules[COMPILER].variables.builtin, "BUILTIN_TO_TENSOR_RFN_MAP", {})


def mend_compiler() -> None:
    """Teaches Dynamo two things about classes with `__torch_function__`."""
    # It rewrites `A @ x` as a method of `x`, but knows no reflected `matmul`, and so would
    # compute `x @ A`.
    matmuls = (operator.matmul, operator.imatmul)
    _reflected_operators().update(dict.fromkeys(matmuls, torch.Tensor.__rmatmul__))
    # It breaks the graph at `torch.sparse` functions, which it does not know to be overridable.
    variables = sys.modules[COMPILER].variables.torch
    overridable: set[Any] = getattr(variables, "get_overridable_functions", set)()
    names = ("mm", "sum", "addmm", "sampled_addmm", "softmax", "log_softmax")
    overridable.update(getattr(torch.sparse, name) for name in names)


@constant_while_compiling
def compiler_keeps_operand_order() -> bool:
    """Whether the `@` that Dynamo is tracing has its operands as they were written."""
    return operator.matmul in _reflected_operators()


# Distributed training


def running_ddp() -> Any:
    """The `DistributedDataParallel` whose forward pass is running, if one is."""
    return torch.nn.parallel.DistributedDataParallel._active_ddp_module


def ddp_syncs_buffers(wrapper: Any) -> bool:
    """Whether each forward pass starts by overwriting the buffers with one rank's."""
    return bool(wrapper.broadcast_buffers)


def ddp_has_synced_buffers(wrapper: Any) -> bool:
    """Whether the running forward pass did so. One that follows `no_grad` or `no_sync` does not."""
    return bool(wrapper.will_sync_module_buffers())


def ddp_will_average(wrapper: Any) -> bool:
    """Whether the running forward pass is outside `no_sync`."""
    return bool(wrapper.require_backward_grad_sync)


def ddp_ranks_may_diverge(wrapper: Any) -> bool:
    """Whether a rank may leave out a module, or a whole step, that another one runs."""
    return bool(
        wrapper.find_unused_parameters or wrapper.static_graph or wrapper._join_config.enable
    )


# Parameters and optimisers

is_alias: Callable[[torch.Tensor, torch.Tensor], bool] = find("torch._C._is_alias_of")
assert_in_graph: Callable[[torch.Tensor, str], None] = find("torch._assert_async")


def version(tensor: torch.Tensor) -> int:
    """The count of the writes to a tensor."""
    return tensor._version


def is_held_by_native_code(tensor: torch.Tensor) -> bool:
    """Whether anything but its Python object holds the tensor, as a graph or DDP's reducer does."""
    return bool(tensor._use_count() > 1)


def retire_accumulator(parameter: torch.Tensor, hook: Callable[[Any], None]) -> None:
    """Makes the graphs that exist call `hook` in place of adding to the parameter's gradient.

    The caller must then set the parameter's `data`.
    """
    if parameter.requires_grad and is_held_by_native_code(parameter):
        with torch.inference_mode(False):
            torch.autograd.graph.get_gradient_edge(parameter).node.register_prehook(hook)
        # Only a change of type makes PyTorch replace the accumulator.
        other = torch.float16 if parameter.dtype == torch.float32 else torch.float32
        parameter.data = parameter.new_empty(0, dtype=other)


def restart_lbfgs(optimizer: Any) -> None:
    optimizer.state.clear()
    optimizer._numel_cache = None
