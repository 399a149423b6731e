"""The transforms of `torch.func`: their stack, and the wrappers that they put around tensors."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ...private_names import Feature, optional
from . import fallbacks
from .autograd import forward_gradients_enabled, unpack_dual
from .modes import in_forward_mode, in_transform

unwrap_if_dead: Callable[[torch.Tensor], torch.Tensor] = optional(
    "torch._C._functorch.unwrap_if_dead", fallbacks.unwrap_if_dead
)
"""Removes the wrapper of a transform that has ended."""
_is_wrapper = optional("torch._C._functorch.is_functorch_wrapped_tensor", fallbacks.is_wrapper)
_unwrapped = optional("torch._C._functorch.get_unwrapped", fallbacks.unwrapped)
_is_legacy_batched = optional(
    "torch._C._functorch.is_legacy_batchedtensor", fallbacks.is_legacy_batched
)

_TRANSFORMS = Feature("the transforms of torch.func")
_peek_layer = _TRANSFORMS.needs("torch._C._functorch.peek_interpreter_stack")
_pop_layer = _TRANSFORMS.needs("torch._C._functorch.pop_dynamic_layer_stack")
_push_layer = _TRANSFORMS.needs("torch._C._functorch.push_dynamic_layer_stack")
_level_of = _TRANSFORMS.needs("torch._C._functorch.maybe_get_level")
_disable_transforms = _TRANSFORMS.needs("torch._C._DisableFuncTorch")
_TRANSFORMS.needs("torch._C._functorch.CInterpreter.key")
_TRANSFORMS.needs("torch._C._functorch.CInterpreter.level")
_KINDS = {
    _TRANSFORMS.needs("torch._C._functorch.TransformType.Grad"): "grad",
    _TRANSFORMS.needs("torch._C._functorch.TransformType.Jvp"): "jvp",
    _TRANSFORMS.needs("torch._C._functorch.TransformType.Vmap"): "vmap",
    _TRANSFORMS.needs("torch._C._functorch.TransformType.Functionalize"): "functionalize",
}
_FRONT_KEY = _TRANSFORMS.needs("torch._C.DispatchKey.FuncTorchDynamicLayerFrontMode")
# Without the front key, a batched call must still reach the operator's route, which then raises.
KEYS_BEFORE_TRANSFORMS = ["Autograd", getattr(_FRONT_KEY, "name", "FuncTorchBatched")]
"""The dispatch keys at which an operator is seen before any differentiation or batching."""

_DERIVATIVES = Feature("the derivatives of torch.func")
_wrap_for_grad = _DERIVATIVES.needs("torch._C._functorch._wrap_for_grad")
_unwrap_for_grad = _DERIVATIVES.needs("torch._C._functorch._unwrap_for_grad")
_allows_single_level = _DERIVATIVES.needs(
    "torch._C._functorch.get_single_level_autograd_function_allowed"
)
_allow_single_level = _DERIVATIVES.needs(
    "torch._C._functorch.set_single_level_autograd_function_allowed"
)
_DERIVATIVES.needs("torch.autograd.function._SingleLevelFunction")
SingleLevelFunction: Any = optional(
    "torch.autograd.function._SingleLevelFunction", torch.autograd.Function
)
"""`autograd.Function` without its own handling of `torch.func`."""

_GRAD = Feature("torch.func.grad and vjp")
_GradInterpreter = _GRAD.needs("torch._C._functorch.CGradInterpreterPtr")
_GRAD.needs("torch._C._functorch.CGradInterpreterPtr.lift")
_GRAD.needs("torch._C._functorch.CGradInterpreterPtr.prevGradMode")

_JVP = Feature("torch.func.jvp")
_JvpInterpreter = _JVP.needs("torch._C._functorch.CJvpInterpreterPtr")
_JVP.needs("torch._C._functorch.CJvpInterpreterPtr.lift")
_JVP.needs("torch._C._functorch.CJvpInterpreterPtr.prevFwdGradMode")

_VMAP = Feature("torch.func.vmap")
_add_batch = _VMAP.needs("torch._C._functorch._add_batch_dim")
_unwrap_batched = _VMAP.needs("torch._C._functorch._unwrap_batched")
_batch_axis = _VMAP.needs("torch._C._functorch.maybe_get_bdim")

_VMAP_RESULTS = Feature("sparse results of torch.func.vmap")
_ASSEMBLE_RESULTS = _VMAP_RESULTS.needs("torch._functorch.vmap._unwrap_batched")

_FUNCTIONALIZE = Feature("torch.func.functionalize")
_wrap_functional = _FUNCTIONALIZE.needs("torch._C._functorch._wrap_functional_tensor")
_unwrap_functional = _FUNCTIONALIZE.needs("torch._C._functorch._unwrap_functional_tensor")
_sync = _FUNCTIONALIZE.needs("torch._sync")

_LEGACY_VMAP = Feature("`is_grads_batched` and `vectorize`")
_add_legacy_batch = _LEGACY_VMAP.needs("torch._add_batch_dim")
_remove_legacy_batch = _LEGACY_VMAP.needs("torch._remove_batch_dim")
_enter_legacy_vmap = _LEGACY_VMAP.needs("torch._C._vmapmode_increment_nesting")
_leave_legacy_vmap = _LEGACY_VMAP.needs("torch._C._vmapmode_decrement_nesting")


class single_level_functions:
    """A context that allows a `SingleLevelFunction` under a transform."""

    def __enter__(self) -> None:
        _DERIVATIVES.check()
        self.before = _allows_single_level()
        _allow_single_level(True)

    def __exit__(self, *error: object) -> None:
        _allow_single_level(self.before)


class Transform:
    """The innermost transform of `torch.func`. Inside it as a context, only the outer ones act."""

    def __init__(self) -> None:
        _TRANSFORMS.check()
        # The interpreters of each kind point into this one, and do not keep it alive.
        self._owner = interpreter = _peek_layer()
        self.kind, self.level = _KINDS[interpreter.key()], interpreter.level()
        # A transform turns its mode of autograd on. The outer ones must see that mode as it was.
        self._mode: Any = None
        if self.kind == "grad":
            _GRAD.check()
            self._interpreter = _GradInterpreter(interpreter)
            self._mode = None if self._interpreter.prevGradMode() else torch.no_grad()
        elif self.kind == "jvp":
            _JVP.check()
            self._interpreter = _JvpInterpreter(interpreter)
            self._was_enabled = self._interpreter.prevFwdGradMode()

    def lifted(self, tensors: Sequence[torch.Tensor]) -> tuple[list[Any], list[Any]]:
        """The tensors in this transform's wrapper, constants included, and outside it."""
        if self.kind == "functionalize":
            return list(tensors), list(map(self.unwrap, tensors))
        lifted = list(map(self._interpreter.lift, tensors))
        return lifted, list(map(_unwrap_for_grad, lifted, itertools.repeat(self.level)))

    def unwrap(self, tensor: torch.Tensor) -> Any:
        """The tensor outside a `functionalize`, or outside a vmap with its batch axis or None."""
        if self.kind == "vmap":
            return _unwrap_batched(tensor, self.level)
        if _level_of(tensor) != self.level:
            return tensor
        _sync(tensor)
        return _unwrap_functional(tensor, True)

    def wrap(self, tensor: torch.Tensor) -> Any:
        """The tensor in this transform's wrapper; under vmap, as a batch along the first axis."""
        if self.kind == "vmap":
            return _add_batch(tensor, 0, self.level)
        if self.kind == "functionalize":
            return _wrap_functional(tensor, self.level)
        return _wrap_for_grad(tensor, self.level)

    def __enter__(self) -> None:
        if self.kind == "jvp" and not self._was_enabled:
            self._mode = forward_gradients_enabled(False)
        if self._mode is not None:
            self._mode.__enter__()
        self._layer = _pop_layer()

    def __exit__(self, *error: object) -> None:
        _push_layer(self._layer)
        if self._mode is not None:
            self._mode.__exit__(*error)


class LegacyVmap(contextlib.nullcontext[None]):
    """The old vmap behind `is_grads_batched` and `vectorize`, with the methods of `Transform`."""

    kind = "vmap"

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__()
        _LEGACY_VMAP.check()
        deepest = _enter_legacy_vmap() - 1
        _leave_legacy_vmap()
        levels = range(deepest, 0, -1) or range(1, 64)
        self.level = next(k for k in levels if any(self._has(tensor, k) for tensor in tensors))

    @staticmethod
    def _has(tensor: torch.Tensor, level: int) -> bool:
        # A tensor does not tell its levels. But removing a level that it lacks adds an axis of
        # whatever size is asked for.
        sizes = [_remove_legacy_batch(tensor, level, size, 0).shape[0] for size in (1, 2)]
        return sizes != [1, 2]

    def unwrap(self, tensor: torch.Tensor) -> Any:
        if not self._has(tensor, self.level):
            return tensor, None
        return _remove_legacy_batch(tensor, self.level, 1, 0), 0

    def wrap(self, tensor: torch.Tensor) -> Any:
        return _add_legacy_batch(tensor, 0, self.level)


def innermost_transform(tensors: Sequence[torch.Tensor]) -> Any:
    """The transform that sees an operation on these tensors first, or None."""
    for tensor in tensors:
        if _is_legacy_batched(tensor):
            return LegacyVmap(tensors)
    return Transform() if in_transform() else None


def has_derivative(tensor: torch.Tensor) -> bool:
    """Whether autograd or any active transform, however far out, differentiates the tensor."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    transform = innermost_transform([])
    batches = transform is not None and transform.kind == "vmap"
    if in_forward_mode() and not batches and unpack_dual(tensor, level=0)[1] is not None:
        return True
    if transform is None:
        return False
    if _level_of(tensor) == transform.level:
        tensor = _unwrapped(tensor)
    with transform:
        return has_derivative(tensor)


def is_wrapped(tensor: torch.Tensor) -> bool:
    """Whether a transform has wrapped the tensor, so that it has no memory of its own."""
    return bool(_is_wrapper(tensor) or _is_legacy_batched(tensor))


def without_transforms(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor inside all its wrappers, with an axis for each vmap."""
    while _is_wrapper(tensor):
        tensor = _unwrapped(tensor)
    return tensor


def unwrap_once(tensor: torch.Tensor) -> tuple[torch.Tensor, int | None]:
    """The tensor inside its outermost wrapper, if any, and the batch axis if that is a vmap's."""
    if not _is_wrapper(tensor):
        return tensor, None
    inner = _unwrapped(tensor)
    return inner, _batch_axis(tensor) if inner.ndim > tensor.ndim else None


def out_dims_being_applied() -> list[int | None]:
    """The `out_dims` of the `vmap` that is assembling its results, if one is."""
    _VMAP_RESULTS.check()
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not _ASSEMBLE_RESULTS.__code__:
        frame = frame.f_back
    return [] if frame is None else list(frame.f_locals["flat_out_dims"])


@contextlib.contextmanager
def outside_transforms() -> Iterator[None]:
    """A context in which no transform of `torch.func` is active."""
    with contextlib.ExitStack() as stack:
        while in_transform():
            _TRANSFORMS.check()
            stack.callback(_push_layer, _pop_layer())
        if _TRANSFORMS.is_available:
            stack.enter_context(_disable_transforms())
        yield
