"""Differentiation with PyTorch's autograd and `torch.func`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ... import _core
from ..base import Array, Leaves, Pullback, is_compiling
from ..interfaces import Autodiff, Guard, JacobianOf, Solve
from . import autograd, formula_mode, private, substitution, tables
from .deferred_root import deferred_root


class TorchAutodiff(Autodiff):
    has_sound_forward_mode = False

    def has_derivative(self, array: Array) -> bool:
        return private.has_derivative(array)

    def adjoint(self, array: Array) -> Array:
        return autograd.adjoint(array)

    def vjp(self, f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
        if private.is_exporting():
            raise TypeError("vjp: torch.export would lose what reverse mode saves for the way back")
        # The recorded inputs and outputs outlive their transform, which Dynamo does not allow.
        outputs, pullback = private.hidden_from_compiler(_vjp)(f, primals)
        return outputs, lambda cotangents: private.hidden_from_compiler(pullback)(cotangents)

    def jvp(self, f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
        return _jvp(f, primals, tangents)

    def takes_sparse_gradients(self, operation: str) -> bool:
        if private.is_exporting() or private.in_transform() or private.in_forward_mode():
            return False
        return is_compiling() or not (private.is_intercepted() and private.is_recorded())

    def slices(self, table: Array, axis: int, positions: Any, cache: dict[Any, Any]) -> Array:
        return tables.slices(table, axis, tables.beside(table, positions, cache))

    def corrected(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return formula_mode.with_formulas(f)

    def gradient(self, f: Callable[[Array], Array]) -> Callable[[Array], Array]:
        _refuse_strict_export("hessian")
        return _gradient(f)

    def products(
        self, f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
    ) -> Callable[[Array], Array]:
        if reverse:
            _refuse_strict_export("jacobian")
        if torch.compiler.is_dynamo_compiling() or not private.is_exporting():
            return _products(f, x, reverse, plainly)
        return _exported_products(f, x, reverse, plainly)

    def deferred_root(self, f: Callable[[Array], Array], x: Array, solve: Solve) -> Array | None:
        is_plain = not (private.is_watched() or private.has_saved_tensor_hooks())
        return deferred_root(f, x, solve) if is_plain else None

    def guard_derivatives(
        self, values: Array, function: JacobianOf, x: Array, guard: Guard
    ) -> Array:
        if private.is_exporting():
            return _guarded_for_export(values, function, x, guard)
        if substitution.is_differentiated(values) or values.numel() == 0:
            inputs = substitution.inputs_of(function, x)[0]
            if values.numel() or inputs.includes_x or inputs.others:
                return guard(values, inputs, (1, 2), False)
        return values


def _guarded_for_export(values: Array, function: JacobianOf, x: Array, guard: Guard) -> Array:
    """`guard_derivatives` for a program that may later be differentiated in any of its inputs."""
    is_detected = not function.has_given_pattern
    inputs, constants = substitution.inputs_of(function, x, moves_arguments=is_detected)
    needs_gradient = substitution.is_differentiated(values) or (
        values.numel() == 0 and (inputs.includes_x or inputs.others)
    )
    if not (needs_gradient or (is_detected and torch.is_grad_enabled())):
        return function.underived(values, _EXPORTED_AS_CONSTANT)
    values = guard(values, inputs._replace(includes_x=True), (1, 2), False)
    # The check has not moved the constants, so each adds a zero that has no derivative.
    for constant in constants:
        nothing = function.underived(constant.flatten()[:0], _EXPORTED_AS_CONSTANT)
        values = values - nothing.sum().to(values)
    return values


def _refuse_strict_export(operation: str) -> None:
    if torch.compiler.is_dynamo_compiling() and private.is_exporting():
        raise TypeError(
            f"{operation}: a strict export would lose what reverse mode saves; pass `strict=False`"
        )


def _vjp(f: Callable[..., Leaves], primals: Leaves) -> tuple[Leaves, Pullback]:
    # The pullback of `torch.func.vjp` needs a cotangent for every output, and a zero still runs
    # its branch, where it may meet an infinity. So we keep the outputs, and choose among them.
    ends: list[Leaves] = []

    def recorded(*inputs: torch.Tensor) -> tuple[torch.Tensor, Leaves]:
        ends.extend([inputs, f(*inputs)])
        return torch.zeros(()), list(ends[1])

    outputs: Any = torch.func.vjp(recorded, *primals, has_aux=True)[-1]
    inputs, traced = ends

    def pullback(cotangents: Leaves) -> Leaves:
        used = [
            k for k, given in enumerate(cotangents) if given is not None and traced[k].requires_grad
        ]
        grads: Leaves = [None] * len(inputs)
        if used:
            grads = torch.autograd.grad(
                [traced[k] for k in used],
                inputs,
                [cotangents[k] for k in used],
                retain_graph=True,
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
        # `clone` removes the wrapper of the finished transform.
        return [
            torch.zeros_like(primal) if grad is None else grad.clone()
            for primal, grad in zip(primals, grads, strict=True)
        ]

    return outputs, pullback


def _jvp(f: Callable[..., Leaves], primals: Leaves, tangents: Leaves) -> Leaves:
    # Forward mode refuses a primal whose elements share memory.
    whole = tuple(primal.contiguous() for primal in primals)
    derivatives: Leaves = torch.func.jvp(lambda *xs: list(f(*xs)), whole, tuple(tangents))[1]
    return derivatives


@contextlib.contextmanager
def _recording(x: Array) -> Iterator[Array]:
    """Turns autograd on, in inference mode too, and yields a copy or view of `x` that it tracks."""
    with torch.inference_mode(False), torch.enable_grad():
        yield x.view_as(x) if x.requires_grad else x.detach().clone().requires_grad_()


def _pulled(y: Array, x: Array, seed: Array, create_graph: bool) -> Array:
    """A VJP by plain autograd, which also accepts a `Function` without `setup_context`."""
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y, x, seed, True, create_graph, materialize_grads=True)[0]


def _gradient(f: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def of(x: Array) -> Array:
        if torch.compiler.is_dynamo_compiling() or private.in_transform():
            return torch.func.grad(f)(x)
        with _recording(x) as x:
            return _pulled(f(x), x, None, True)

    return of


def _products(
    f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
) -> Callable[[Array], Array]:
    if not reverse:

        def product(seed: Array) -> Array:
            return torch.func.jvp(f, (x.contiguous(),), (seed.to(x.dtype),))[1]
    elif plainly and not private.in_transform():
        with _recording(x) as leaf:
            y = f(leaf)
        records = torch.is_grad_enabled() and (x.requires_grad or _reaches_other_leaf(y, leaf))

        def product(seed: Array) -> Array:
            return _pulled(y, leaf, seed.to(y.dtype), records)
    else:
        y, pullback = torch.func.vjp(f, x)[:2]

        def product(seed: Array) -> Array:
            return pullback(seed.to(y.dtype))[0]

    if plainly:
        return lambda seeds: torch.stack([product(seed) for seed in seeds])
    return torch.func.vmap(product, randomness="same")


class _OwnRules(TorchFunctionMode):
    """Notes what an export would drop: a `Function`, a hook, or a write under `no_grad`."""

    are_used = False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if not torch.is_grad_enabled() and args and isinstance(args[0], torch.Tensor):
            self.are_used |= (name == "__setitem__" or result is args[0]) and args[0].requires_grad
        self.are_used |= name in ("custom_function_call", "register_hook")
        return result


_OWN_RULES = (
    "f has derivative rules of its own, or writes under `no_grad`, and an exported graph holds "
    "neither; differentiate the module that was exported"
)
_EXPORTED_AS_CONSTANT = (
    "differentiating needs a check that the pattern holds near the point; to include it in the "
    "graph, export outside `no_grad`, with example inputs that require gradients"
)


def _underived(images: Array, reason: str) -> Array:
    call = _core.plan("underived", [(None, (), tuple(images.shape))], {"reason": reason}, 1)
    wide = images.to(torch.promote_types(images.dtype, torch.float32))
    return autograd.run(call, [wide])[0][0].to(images.dtype)


def _exported_products(
    f: Callable[[Array], Array], x: Array, reverse: bool, plainly: bool
) -> Callable[[Array], Array]:
    """`_products` for an export, which traces above autograd and would miss the saved tensors.

    The passes are first traced below autograd by `make_fx`, and the export records that graph.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    if reverse and plainly:
        raise TypeError("jacobian: an export needs a function whose derivatives `torch.func` takes")

    graphs: dict[int, Any] = {}
    rules = _OwnRules()

    def watched(x: Array) -> Array:
        with rules:
            return f(x)

    def images(x: Array, seeds: Array) -> Array:
        return _products(watched, x, reverse, plainly)(seeds)

    def replayed(seeds: Array) -> Array:
        # The seeds of a check are floats, and those of a colouring booleans.
        seeds = seeds.to(torch.promote_types(x.dtype, torch.float32))
        if (graph := graphs.get(len(seeds))) is None:
            # Without a decomposition table `make_fx` would drop each `detach`.
            with private.outside_export(), torch.enable_grad():
                graph = graphs[len(seeds)] = make_fx(images, decomposition_table={})(x, seeds)
            graph.graph.eliminate_dead_code()
            graph.recompile()
        # The graph holds the same tensor objects that `f` captures, so the export recognises them.
        found = graph(x, seeds)
        return _underived(found, _OWN_RULES) if rules.are_used else found

    return replayed


def nodes_behind(output: Array) -> set[Any]:
    """The nodes of autograd's graph from which a tensor was computed."""
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting.extend(edge[0] for edge in node.next_functions)
    return seen


def _reaches_other_leaf(output: Array, leaf: Array) -> bool:
    return any(getattr(node, "variable", leaf) is not leaf for node in nodes_behind(output))
