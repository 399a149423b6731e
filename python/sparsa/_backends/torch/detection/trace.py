"""Detecting a pattern by following the operators of one backward pass.

The forward pass only shows which tensors are constants, and whether Python code reads a value.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from .... import _core
from ...base import Array, Leaves
from ...detection import Report
from .. import kernel, private
from ..autodiff import nodes_behind
from ..custom_op import OPERATOR
from .captures import may_change
from .dependencies import Dependencies
from .operators import RULES, Rule, Site, elementwise, is_inexact, tensors_in

_SHAPE_ONLY = [
    "_new_zeros_with_same_feature_meta",
    "empty_like",
    "full_like",
    "is_same_size",
    "new_empty",
    "new_empty_strided",
    "new_full",
    "new_ones",
    "new_zeros",
    "ones_like",
    "zeros_like",
]
_MAX_POOL_RANKS = {"max_pool2d_with_indices": 2, "max_pool3d_with_indices": 3}
_READS = ("__array__", "__dlpack__", "data_ptr", "numpy", "tolist")
_PRINTS = ("__format__", "__repr__")


class _Operators(private.TorchDispatchMode):  # type: ignore[misc]
    """Sees each operator below autograd and the transforms, and propagates the sets through it."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.deps, self.report = Dependencies(), report
        self.is_backward = self.is_busy = False
        self.read_in_function: str | None = None
        """How the forward method of an `autograd.Function` has read values, if one has."""
        self.opaque: set[Any] = set()

    def read(self, how: str) -> None:
        """Notes that Python code has read a non-constant value, by the method `how`."""
        if self.is_backward:
            self.take_as_dense(private.running_node())
        elif private.in_function_forward():
            self.read_in_function = how
        else:
            raise self.report.value_dependent(f"`{how}`")

    def take_as_dense(self, node: Any) -> None:
        """Makes each gradient that a node returns depend on all the gradients that it receives."""

        def hook(gradients: Leaves, given: Leaves) -> Any:
            self.report.no_rule(node.name())
            sets = [self.deps.of_wrapped(tensor) for tensor in tensors_in(given)]
            copies = [None if gradient is None else gradient.clone() for gradient in gradients]
            for copy in map(private.without_transforms, tensors_in(copies)):
                self.deps.write(copy, self.deps.sets.dense(sets, copy.shape))
            return tuple(copies)

        if node not in self.opaque:
            self.opaque.add(node)
            node.register_hook(hook)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        was_busy, self.is_busy = self.is_busy, True
        try:
            return self._apply(op, args, kwargs or {})
        finally:
            self.is_busy = was_busy

    def _apply(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        deps, name = self.deps, private.name_of(op)
        inputs = tensors_in([args, list(kwargs.values())])
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        is_inert = name in _SHAPE_ONLY or torch.Tag.inplace_view in op.tags
        if is_inert or not (is_random or any(map(deps.varies, inputs))):
            return op(*args, **kwargs)
        parts = private.decomposition(op) if _rule(op) is None else None
        if parts is not None and any(map(deps.is_tracked, inputs)):
            with self:
                if (result := parts(*args, **kwargs)) is not NotImplemented:
                    return result
        named, written = private.arguments_of(op, args, kwargs)
        if _shows_values(op, named, deps):
            self.read(name.replace("_local_scalar_dense", "item"))
        targets, is_tracked = (
            tensors_in([named[key] for key in written]),
            any(map(deps.is_tracked, inputs)),
        )
        # A rule may need the values of a constant that is about to be overwritten.
        for key in written:
            if is_tracked and isinstance(named[key], torch.Tensor) and not deps.varies(named[key]):
                named[key] = named[key].clone()
        result = op(*args, **kwargs)
        outputs = targets or (list(result) if isinstance(result, (list, tuple)) else [result])
        if name in _MAX_POOL_RANKS:
            deps.remember_windows(outputs[1], _MAX_POOL_RANKS[name], named)
        is_new = [
            isinstance(y, torch.Tensor) and (targets or not _is_view(y, inputs)) for y in outputs
        ]
        if any(is_new):
            wants_sets = is_tracked and any(map(is_inexact, tensors_in(outputs)))
            found = self._sets(op, named, outputs) if wants_sets else []
            for place, output in enumerate(outputs):
                if is_new[place]:
                    has_sets = place < len(found) and is_inexact(output)
                    deps.write(output, found[place] if has_sets else None)
        return result

    def _sets(self, op: Any, named: dict[str, Any], outputs: list[Any]) -> list[Any]:
        name, tensors = f"{op.namespace}::{private.name_of(op)}", tensors_in(outputs)
        named.pop("out", None)
        site = Site(self.deps, op, named, tuple(tensors[0].shape), self.report)
        rule = _rule(op)
        is_plain = all(
            x.layout == torch.strided for x in tensors_in([list(named.values()), tensors])
        )
        found = rule(site) if rule and (is_plain or name.endswith(("mm", "mv"))) else None
        if found is None:
            node = private.running_node()
            self.report.no_rule(name if node is None else f"{name} (in {node.name()})")
            return [
                None if y is None else self.deps.sets.dense(site.tracked(), getattr(y, "shape", ()))
                for y in outputs
            ]
        return found if isinstance(found, list) else [found] * len(outputs)


def _rule(op: Any) -> Rule | None:
    default = elementwise if torch.Tag.pointwise in op.tags else None
    return RULES.get(f"{op.namespace}::{private.name_of(op)}", default)


def _is_view(output: torch.Tensor, inputs: Leaves) -> bool:
    plain = [x for x in inputs if x.layout == torch.strided]
    return output.layout == torch.strided and any(
        output.untyped_storage() is x.untyped_storage() for x in plain
    )


def _shows_values(op: Any, named: dict[str, Any], deps: Dependencies) -> bool:
    """Whether non-constant values decide the result's shape, or a result that is a number."""
    if torch.Tag.dynamic_output_shape in op.tags:
        if "indices" in named:
            masks = [
                x for x in tensors_in(named["indices"]) if x.dtype in (torch.bool, torch.uint8)
            ]
            return any(map(deps.varies, masks))
        return "mask" not in named or deps.varies(named["mask"])
    return torch.Tag.data_dependent_output in op.tags


class _Functions(TorchFunctionMode):
    """Sees calls above autograd, where it shows which tensors are trained or read by Python."""

    def __init__(self, operators: _Operators) -> None:
        self.operators = operators

    def _note(self, tensor: torch.Tensor, inner: torch.Tensor) -> None:
        report = self.operators.report
        if may_change(tensor, inner):
            self.operators.deps.mark(inner)
            report.has_trained_captures = True
        elif is_inexact(inner):
            report.constants.append(weakref.ref(inner))

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operators, name, kwargs = self.operators, getattr(function, "__name__", ""), kwargs or {}
        # Our operator is called below autograd, with operands that have been seen above it.
        if not (operators.is_busy or function is OPERATOR):
            for tensor in tensors_in([args, list(kwargs.values())]):
                inner = private.without_transforms(tensor)
                if not operators.deps.varies(inner):
                    self._note(tensor, inner)
                if tensor.requires_grad and not (torch.is_grad_enabled() or operators.is_backward):
                    operators.report.reverse_only |= not private.in_function_forward()
            # Checkpoints recompute no tangents, and the tangents of `eigh` have NaN gradients.
            operators.report.doubts_forward |= (
                name == "linalg_eigh" or private.has_saved_tensor_hooks()
            )
            if name in _READS and operators.deps.varies(private.without_transforms(args[0])):
                operators.read(name)
        with private.without_dispatch() if name in _PRINTS else contextlib.nullcontext():
            return function(*args, **kwargs)


def _traced_pattern(
    f: Callable[[Array], Array], x: Array, others: Leaves, report: Report
) -> _core.Pattern:
    operators = _Operators(report)
    functions: Any = _Functions(operators)
    deps = operators.deps
    for tensor in tensors_in([x, others]):
        deps.mark(private.without_transforms(tensor))
    with operators, functions:
        y = f(x)
    nodes: list[Any] = [node for node in nodes_behind(y) if isinstance(node, BackwardCFunction)]
    nodes = [node for node in nodes if node.name() != "_RecordBackward"]
    if operators.read_in_function and not nodes:
        raise report.value_dependent(f"`{operators.read_in_function}`")
    seed = torch.ones(y.shape, dtype=y.dtype, device=y.device)
    deps.sets, ids = _core.Sets.of_input(y.shape, torch.get_num_threads())
    deps.write(private.without_transforms(seed), ids)
    with contextlib.ExitStack() as hooks:
        # A user's `backward` may call `numpy()`, but autograd turns function modes off. So hooks
        # turn ours on again around each such node.
        for node in nodes:
            hooks.callback(node.register_prehook(lambda _: functions.__enter__() and None).remove)
            hooks.callback(
                node.register_hook(lambda *_: functions.__exit__(None, None, None)).remove
            )
            if operators.read_in_function:
                operators.take_as_dense(node)
        operators.is_backward, gradient, known = True, None, -1
        # A hook added while its node runs misses the node's inputs, so the pass is repeated.
        while y.requires_grad and known < len(operators.opaque):
            known = len(operators.opaque)
            with operators:
                (gradient,) = torch.autograd.grad(y, x, seed, retain_graph=True, allow_unused=True)
    ids = deps.of_wrapped(torch.empty(x.shape) if gradient is None else gradient)
    report.counts_on_zeros = deps.has_met_zeros
    report.constants = list(
        {id(own()): own for own in report.constants if own() is not None}.values()
    )
    return report.pattern(deps.sets, ids, (y.shape, x.shape), True)


def detect(
    f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
) -> _core.Pattern:
    if type(private.without_transforms(x)) not in kernel.PLAIN or x.is_meta:
        raise ValueError(
            f"{report.operation}: detection needs numbers, so call it once on real tensors, or "
            "pass `pattern=`"
        )
    found: list[_core.Pattern] = []

    def recorded(x: Array) -> Array:
        found.append(_traced_pattern(lambda x: f(x, others), x, others, report))
        return torch.zeros(())

    # Plain autograd is preferred, since it also accepts a `Function` without `setup_context`.
    is_plain = not (private.in_transform() or torch.is_inference_mode_enabled())
    with torch.inference_mode(False), torch.enable_grad():
        if not is_plain:
            torch.func.vjp(recorded, x)
        else:
            recorded(x.detach().clone().requires_grad_())
    return found[0]
