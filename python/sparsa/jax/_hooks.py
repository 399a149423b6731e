"""Keeps optimistix and diffrax sparse wherever their solver holds a `LinearSolver`.

They need two things for which they have no argument:

- diffrax differentiates each implicit stage with optimistix's default adjoint, which forms a dense
  Jacobian whatever the root finder's linear solver is. So that default becomes the `LinearSolver`.
- By the time a linear solver sees an operator, `jit` and `linearize` have turned even constant
  indices into tracers, which may point anywhere. So the pattern is detected from the function.

A solver without a `LinearSolver` runs unchanged.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import lineax
import wrapt

from .._engine.pattern import Pattern
from ._matrix import as_matrix, detected, size_of
from ._solver import LinearSolver


def _is_ours(node: Any) -> bool:
    return isinstance(node, LinearSolver)


def _ours_in(tree: Any) -> list[LinearSolver]:
    return [*filter(_is_ours, jax.tree.leaves(tree, _is_ours))]


def _with_pattern(tree: Any, find: Callable[[], Pattern]) -> Any:
    """The tree with the pattern from `find` in each `LinearSolver` that has none."""
    if all(own.pattern is not None for own in _ours_in(tree)):
        return tree
    pattern = find()

    def filled(node: Any) -> Any:
        lacks = _is_ours(node) and node.pattern is None
        return LinearSolver(node.method, pattern) if lacks else node

    return jax.tree.map(filled, tree, is_leaf=_is_ours)


def _for_function(solver: Any, fn: Callable[..., Any], y: Any, args: Any) -> Any:
    return _with_pattern(solver, lambda: detected(lambda y: fn(y, args)[0], y))


def _hook_init(finder: Any) -> None:
    """diffrax calls the `init` of a root finder itself, to linearise once for all stages."""
    original = finder.init

    def init(self: Any, fn: Any, y: Any, args: Any, *others: Any, **keywords: Any) -> Any:
        return original(_for_function(self, fn, y, args), fn, y, args, *others, **keywords)

    finder.init = init


def _is_traced_number(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def _root_find(original: Any, _: Any, given: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """diffrax passes the constants of a vector field to this jitted function as arguments."""
    if len(given) >= 4 and not keywords.get("has_aux") and _ours_in(given[1]):
        fn, solver, y, args, *others = given
        # Outside a trace, detecting here would repeat what the function's `jit` remembers.
        if all(_is_traced_number(leaf) for leaf in jax.tree.leaves(y)):
            solver = _with_pattern(solver, lambda: detected(lambda y: fn(y, args), y))
            given = (fn, solver, y, args, *others)
    return original(*given, **keywords)


def _hook_apply(optimistix: ModuleType, adjoint: Any) -> None:
    """Every solve of optimistix runs through the `apply` of its adjoint."""
    original = adjoint.apply
    kinds = (optimistix.AbstractRootFinder, optimistix.AbstractLeastSquaresSolver)

    def apply(self: Any, primal_fn: Any, rewrite_fn: Any, inputs: Any, tags: Any) -> Any:
        if not (_ours_in(inputs) and isinstance(inputs[1], kinds) and _ours_in(inputs[1])):
            return original(self, primal_fn, rewrite_fn, inputs, tags)
        fn, solver, y, args, *others = inputs
        solver = _for_function(solver, fn, y, args)
        forward = _ours_in(solver)[0]

        def backward_pattern() -> Pattern:
            assert forward.pattern is not None
            if isinstance(solver, optimistix.AbstractRootFinder):
                return forward.pattern
            # The Hessian of a sum of squares joins the unknowns that share a residual.
            ones = as_matrix(forward.pattern, size_of(y))
            pattern: Pattern = (ones.T @ ones).pattern
            return pattern

        if getattr(self, "linear_solver", None) == lineax.AutoLinearSolver(well_posed=None):
            self = optimistix.ImplicitAdjoint(LinearSolver(forward.method))
        self = _with_pattern(self, backward_pattern)
        return original(self, primal_fn, rewrite_fn, (fn, solver, y, args, *others), tags)

    adjoint.apply = apply


def _hook_optimistix(optimistix: ModuleType) -> None:
    _hook_apply(optimistix, optimistix.ImplicitAdjoint)
    _hook_apply(optimistix, optimistix.RecursiveCheckpointAdjoint)
    _hook_init(optimistix.Chord)


def _hook_diffrax(diffrax: ModuleType) -> None:
    _hook_init(diffrax.VeryChord)
    wrapt.wrap_function_wrapper("optimistix", "root_find", _root_find)


def install() -> None:
    """Hooks each library now if it is loaded, and otherwise when it is imported."""
    wrapt.register_post_import_hook(_hook_optimistix, "optimistix")
    wrapt.register_post_import_hook(_hook_diffrax, "diffrax")
