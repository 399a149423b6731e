"""Calls a layer's `message`, `aggregate`, `update` and `edge_update` as PyG documents it.

This is the fast path of `propagate` and `edge_updater`, for a layer with default settings. Any
other call runs PyG's own method, and so does every call if PyG has gained a setting.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from torch import Tensor
from torch_geometric.nn import MessagePassing

from .._backends.base import constant_while_compiling
from ._calls import has_hooks, is_real, reduction_of
from ._functions import reduced
from ._weighting import Weighting, may_only_weight, weighted, weighting_of

_STEPS = ("message", "aggregate", "update", "edge_update")
_BASE = {name: getattr(MessagePassing, name) for name in ("propagate", "edge_updater", *_STEPS)}
_SPECIAL = {
    "index",
    "ptr",
    "dim_size",
    "size_i",
    "size_j",
    "edge_index",
    "edge_index_i",
    "edge_index_j",
}
_KNOWN_NAMES = """
    SUPPORTS_FUSED_EDGE_INDEX aggr aggr_kwargs decomposed_layers explain explain_message flow
    forward jittable message_and_aggregate node_dim reset_parameters self special_args
"""


def _has_known_settings() -> bool:
    """Whether `MessagePassing` has no public member or argument that this module ignores."""
    names = {*vars(MessagePassing), *inspect.signature(MessagePassing.__init__).parameters}
    names -= {*_KNOWN_NAMES.split(), *_BASE}
    return all(name.startswith("_") or name.endswith("_hook") for name in names)


def _is_pygs(kind: type, method: Any) -> bool:
    """Whether the method is `MessagePassing`'s, or one that PyG has generated for the class."""
    name = getattr(method, "__qualname__", "")
    endings = tuple(f"_{owner.__name__}_{name}" for owner in kind.__mro__)
    return method in _BASE.values() or (name in _BASE and method.__module__.endswith(endings))


def _overrides_internals(kind: type) -> bool:
    return any(
        getattr(kind, name) is not member
        for name, member in vars(MessagePassing).items()
        if isinstance(member, FunctionType) and name.startswith("_") and not name.endswith("__")
    )


class Signatures:
    """The parameters of the methods that `propagate` or `edge_updater` calls for one class."""

    def __init__(self, kind: type, method: Any, steps: tuple[Any, ...]) -> None:
        """`steps` are `message`, `aggregate` and `update`, or else only `edge_update`."""
        self._first, self.is_propagate = steps[0], len(steps) > 1
        self.has_own = tuple(step not in _BASE.values() for step in steps)
        # Each step but the first takes the result of the one before it.
        found = [
            list(inspect.signature(step).parameters.values())[2 if k else 1 :]
            for k, step in enumerate(steps)
        ]
        self.names = tuple(tuple(p.name for p in each) for each in found)
        wanted = [p.name for each in found for p in each if p.name not in _SPECIAL]
        wanted = list(dict.fromkeys(wanted))
        self.gathered = tuple(
            (name, name[:-2], int(name[-1] == "i")) for name in wanted if name[-2:] in ("_i", "_j")
        )
        """For each parameter such as `x_j`: its name, `"x"`, and its row of `edge_index`."""
        self.passed = tuple(name for name in wanted if name[-2:] not in ("_i", "_j"))
        self.is_covered = (
            _has_known_settings()
            and _is_pygs(kind, method)
            and not _overrides_internals(kind)
            and all(isinstance(step, FunctionType) for step in steps)
            and all(p.kind is p.POSITIONAL_OR_KEYWORD for each in found for p in each)
            and not {*wanted} & {"aggr", *MessagePassing.special_args}
        )
        self.may_only_weight = (
            self.is_covered
            and self.is_propagate
            and self.has_own[1:] == (False, False)
            and [side for _, _, side in self.gathered] == [0]
            and not _SPECIAL.intersection(self.names[0])
            and may_only_weight(self._first)
        )

    @functools.cache  # noqa: B019
    def weighting(self, absent: tuple[str, ...]) -> Weighting | None:
        return weighting_of(self._first, self.gathered[0][0], self.passed, absent)


@functools.cache
def _cached_signatures(kind: type, method: Any, steps: tuple[Any, ...], code: Any) -> Signatures:
    """`code` is in the key, since a notebook that reloads a module replaces it in each function."""
    return Signatures(kind, method, steps)


@constant_while_compiling
def _signatures(kind: Any, name: str) -> Signatures:
    is_propagate = name == "propagate"
    steps = (kind.message, kind.aggregate, kind.update) if is_propagate else (kind.edge_update,)
    code = tuple([getattr(step, "__code__", None) for step in steps])
    return _cached_signatures(kind, getattr(kind, name), steps, code)


@constant_while_compiling
def _weighting(kind: Any, absent: tuple[str, ...]) -> Weighting | None:
    return _signatures(kind, "propagate").weighting(absent)


def has_steps_of(layer: Any, owner: Any) -> bool:
    """Whether the layer passes messages exactly as one of the class `owner` does by default."""
    kind = layer._unaccelerated
    is_same = all(getattr(kind, name) is getattr(owner, name) for name in _STEPS)
    is_covered = "propagate" not in vars(layer) and _signatures(kind, "propagate").is_covered
    return is_same and is_covered and _has_defaults(layer)


def _has_defaults(layer: Any) -> bool:
    """Whether no setting, hook or replaced method of the layer changes how it passes messages."""
    own = vars(layer)
    return not (
        layer._is_derived
        or layer.explain
        or layer.decomposed_layers != 1
        or layer.flow != "source_to_target"
        or has_hooks(layer)
        or any([name in own for name in _STEPS])  # noqa: C419
    )


class Round:
    """One call of `propagate` or `edge_updater`. Make it with `round_of`."""

    def __init__(
        self,
        layer: Any,
        signatures: Signatures,
        edge_index: Tensor,
        given: dict[str, Any],
        tables: list[Tensor | None],
        sizes: tuple[int, int],
    ) -> None:
        self._layer, self._signatures, self._edge_index = layer, signatures, edge_index
        self._given, self._tables, self._sizes = given, tables, sizes

    def weighted(self) -> Tensor | None:
        """The result, if one kernel computes it from the features and the edges' weights."""
        layer, signatures, given = self._layer, self._signatures, self._given
        if not signatures.may_only_weight:
            return None
        x: Any = self._tables[0]
        if not is_real(x) or x.device != self._edge_index.device:
            return None
        if layer.node_dim not in (0, -x.ndim):
            return None
        absent = tuple([name for name in signatures.passed if given[name] is None])
        if not all([name in absent or is_real(given[name]) for name in signatures.passed]):  # noqa: C419
            return None
        how, reduce = _weighting(layer._unaccelerated, absent), reduction_of(layer)
        if how is None or reduce is None:
            return None
        return weighted(self._edge_index, x, how, given, reduce, self._sizes[1])

    def arguments(self, gather: Callable[[Tensor, int, Tensor], Tensor]) -> dict[str, Any]:
        """A value for every parameter of the steps. `gather` is `index_select` or stands for it."""
        ends, (sources, targets), dim = self._edge_index.unbind(), self._sizes, self._layer.node_dim
        found = {
            **self._given,
            "edge_index": self._edge_index,
            "edge_index_j": ends[0],
            "edge_index_i": ends[1],
            "index": ends[1],
            "ptr": None,
            "size_j": sources,
            "size_i": targets,
            "dim_size": targets,
        }
        for (name, _, side), table in zip(self._signatures.gathered, self._tables, strict=True):
            found[name] = None if table is None else gather(table, dim, ends[side])
        return found

    def run(self, values: dict[str, Any]) -> Any:
        """Calls the steps, with the result of `arguments`."""
        layer, names, has_own = self._layer, self._signatures.names, self._signatures.has_own
        first = {name: values[name] for name in names[0]}
        if not self._signatures.is_propagate:
            return layer.edge_update(**first)
        messages, out = layer.message(**first), None
        if not has_own[1] and (reduce := reduction_of(layer)):
            out = reduced(messages, values["index"], layer.node_dim, self._sizes[1], reduce)
        if out is None:
            out = layer.aggregate(messages, **{name: values[name] for name in names[1]})
        return layer.update(out, **{name: values[name] for name in names[2]}) if has_own[2] else out


def round_of(layer: Any, name: str, edge_index: Any, given: dict[str, Any]) -> Round | None:
    """The call of the method `name` on a list of edges, or None if it must be left to PyG.

    That includes invalid calls, for which PyG then raises its own errors.
    """
    signatures, size = _signatures(layer._unaccelerated, name), given.get("size")
    if type(edge_index) is not Tensor or not signatures.is_covered or not _has_defaults(layer):
        return None
    # PyG's two implementations of `edge_updater` disagree on whether `size` counts.
    if size is not None and not (signatures.is_propagate and len(size) == 2):
        return None
    if not all([name in given for name in signatures.passed]):  # noqa: C419
        return None
    sizes, tables, dim = [None, None] if size is None else list(size), [], layer.node_dim
    for _, argument, side in signatures.gathered:
        if argument not in given:
            return None
        pair = given[argument]
        if not isinstance(pair, (tuple, list)):
            pair = (None, pair) if side else (pair, None)
        if len(pair) != 2:
            return None
        for k, x in enumerate(pair):
            if x is not None:
                if not isinstance(x, Tensor) or not -x.ndim <= dim < x.ndim:
                    return None
                if sizes[k] is not None and sizes[k] != x.shape[dim]:
                    return None
                sizes[k] = x.shape[dim]
        tables.append(pair[side])
    sources = sizes[1] if sizes[0] is None else sizes[0]
    targets = sources if sizes[1] is None else sizes[1]
    if sources is None or targets is None:
        return None
    return Round(layer, signatures, edge_index, given, tables, (sources, targets))
