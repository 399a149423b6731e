"""Recording an operation in a PyTorch graph that will run on other patterns or sizes.

Dynamo traces this code, and cannot trace the native module. So native functions are called while
tracing, through wrappers whose results count as constants, and the graph gets one custom operator.

If the result is dense or has an operand's pattern, the patterns are inputs of the graph, and the
operation's shape rule gives the result's shape. Otherwise the result has a new pattern, and the
graph is guarded on the patterns of the operands.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from .. import _core
from .._arguments.indices import subscript
from .._backends.base import Array, Leaves, Shape
from .._backends.select import backend_of
from .._backends.torch import dynamo, private
from .._backends.torch.backend import BACKEND
from .._backends.torch.custom_op import flattened, in_full
from . import eager
from .eager import Arguments, Result
from .pattern import Pattern, Structure, with_id, wrapped

# Dynamo's guards may call these functions, so they are hidden to keep it from compiling them.
_core.serve_compiler(*map(private.hidden_from_compiler, (wrapped, private.static_tensor)))

_PLANNING_ERRORS = (ValueError, IndexError, TypeError, MemoryError)


def _is_static(value: Any) -> bool:
    """Whether an argument holds only constants and symbolic sizes, and no array."""
    if isinstance(value, (tuple, list)):
        return all(_is_static(item) for item in value)
    if isinstance(value, slice):
        return _is_static((value.start, value.stop, value.step))
    return value is None or value is Ellipsis or isinstance(value, (int, float, str, torch.SymInt))


def _fixed(value: Any) -> Any:
    """`value` with each symbolic number replaced by a constant, which adds a guard."""
    if isinstance(value, (tuple, list)):
        return tuple([_fixed(item) for item in value])
    if isinstance(value, slice):
        return slice(*_fixed((value.start, value.stop, value.step)))
    if isinstance(value, float):
        return guard_scalar(value)
    is_size = isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool)
    return operator.index(value) if is_size else value


class _Node(NamedTuple):
    """What the graph needs to know of a call."""

    text: str
    working: str
    dtype: str
    is_product: bool
    has_residuals: bool
    keeps_state: bool
    is_reshape: bool


_RESHAPE = {"reshape": None}


def _node(call: _core.Call, common: str) -> tuple[Any, ...]:
    types = call.types(common, BACKEND.default_float(), BACKEND.widest_int(), BACKEND.sums_as_numpy)
    is_reshape = call.may_alias and not call.lowered(_RESHAPE).needs_host
    return (
        call.describe()[0],
        *types,
        call.is_product,
        call.has_residuals,
        call.keeps_state,
        is_reshape,
    )


@private.constant_while_compiling
def _inferred(name: str, forms: Any, items: Any, examples: Any, common: str) -> Any:
    """The node and the fields of `_core.Inferred`, as the plain tuples that Dynamo accepts."""
    sizes, symbolic, unknown = zip(*examples, strict=True) if examples else ((), (), ())
    # An edge list may have a length that depends on data, since its plan has the same steps at any.
    if any(unknown) and not _core.takes_indices(name):
        return None
    try:
        found = _core.infer(name, forms, dict(items), sizes, symbolic, subscript)
        if found is None:
            return None
        result = found.operand, found.is_transposed, found.batch, found.dense
        # A condition on such a size is left to the operator, which checks all shapes when it runs.
        guards = [pair for pair in found.guards if not any(k < 0 and unknown[~k] for k in pair)]
        return _node(found.call, common), result, guards
    except _PLANNING_ERRORS:
        return None


@private.constant_while_compiling
def _takes_indices(name: str) -> bool:
    return _core.takes_indices(name)


class _Planned:
    """A call planned on real patterns. Dynamo keeps it, which keeps the result's pattern alive."""

    def __init__(self, call: _core.Call, common: str, ids: Sequence[str | None]) -> None:
        self.node, self.shape, self.result = (
            _node(call, common),
            call.shapes[0],
            eager.result_of(call),
        )
        own = self.result and self.result[0]._id
        self.same_as = ids.index(own) if own and own in ids else None


@private.constant_while_compiling
def _planned(name: str, described: Any, items: Any, common: str) -> _Planned | None:
    structures = [(id and with_id(id), batch, dense) for id, batch, dense in described]
    try:
        call = eager.plan(BACKEND, name, structures, dict(items))
        return _Planned(call, common, [id for id, _, _ in described])
    except _PLANNING_ERRORS:
        # The caller plans again outside the graph, which raises the error with its own type.
        return None


@private.constant_while_compiling
def _in_full(id: str) -> torch.Tensor:
    return in_full(with_id(id)._native)


def _tensor_of(pattern: Pattern) -> torch.Tensor:
    """The operator's argument for a pattern: a reference, or all of it for an export."""
    if private.is_exporting() or not torch.compiler.is_dynamo_compiling():
        return _in_full(pattern._id)
    handle: torch.Tensor = pattern._native.handle
    return handle


def incidence_of(assembly: _core.Assembly) -> Pattern:
    """The assembly's incidence pattern, which needs the `serve_compiler` call in this module."""
    pattern: Pattern = assembly.incidence
    return pattern


def _described(structures: Sequence[Structure]) -> tuple[list[Pattern], tuple[Any, ...], list[int]]:
    """The distinct patterns, the forms of the operands, and their sizes."""
    patterns: list[Pattern] = []
    forms: list[Any] = []
    sizes: list[int] = []
    for pattern, batch, dense in structures:
        if pattern is None:
            forms.append(len(dense))
            sizes.extend(dense)
            continue
        same = [k for k, known in enumerate(patterns) if known is pattern]
        if not same:
            patterns.append(pattern)
        ranks = len(batch), len(pattern.shape), len(dense)
        forms.append(
            (
                same[0] if same else len(patterns) - 1,
                pattern._layout,
                _fixed(pattern.blocksize),
                ranks,
            )
        )
        sizes.extend([*batch, *pattern.shape, *dense])
    return patterns, tuple(forms), sizes


def _resolved(numbers: Sequence[int], sizes: list[int]) -> Shape:
    """Sizes from a shape rule, in which `~k` stands for `sizes[k]`."""
    return tuple([sizes[~k] if k < 0 else k for k in numbers])


def _for_any_pattern(
    inferred: Any, structures: Sequence[Structure], sizes: list[int]
) -> tuple[Any, Shape]:
    """The structure of the result and the shape of its array, under the guards that they need."""
    _, (operand, transposed, before, after), guards = inferred
    for pair in guards:
        left, right = _resolved(pair, sizes)
        # Branching on a comparison of symbols adds its guard.
        if left == right:
            pass
    batch, dense = _resolved(before, sizes), _resolved(after, sizes)
    if operand is None:
        return None, batch
    pattern: Any = structures[operand][0]
    pattern = pattern._native.transposed if transposed else pattern
    return (pattern, batch, dense), batch + pattern._values_shape + dense


def check_exportable(name: str, arrays: Leaves) -> None:
    if private.is_exporting() and any(backend_of(array).name == "numpy" for array in arrays):
        raise TypeError(
            f"{name}: a strict export would save zeros for NumPy's values; convert them with "
            "`to_backend('torch')` or `torch.from_numpy` beforehand, or pass `strict=False`"
        )


def apply_in_graph(
    name: str,
    structures: Sequence[Structure],
    arguments: Arguments,
    arrays: Leaves,
    residuals: Array,
) -> Result | None:
    """Records the operation in the graph, or returns None if it must run outside the graph."""
    items = tuple([(key, arguments[key]) for key in arguments])
    if not _is_static(items):
        return None
    # Dynamo represents NumPy arrays as tensors.
    is_numpy = backend_of(arrays[0]).name == "numpy"
    count = len(arrays) - _takes_indices(name)
    arrays, common = eager.together(
        BACKEND, name, [torch.from_numpy(x) if is_numpy else x for x in arrays], count
    )
    items, (patterns, forms, sizes) = _fixed(items), _described(structures)
    inferred = _inferred(
        name, forms, items, tuple([dynamo.example(size) for size in sizes]), common
    )
    if inferred is not None:
        node, (result, shape) = _Node(*inferred[0]), _for_any_pattern(inferred, structures, sizes)
    else:
        described = [(None if p is None else p._id, batch, dense) for p, batch, dense in structures]
        planned = _planned(name, _fixed(described), items, common)
        if planned is None:
            return None
        node, result, shape = _Node(*planned.node), planned.result, _fixed(planned.shape)
        if result is not None and planned.same_as is not None:
            result = structures[planned.same_as][0], result[1], result[2]

    inputs = [*[BACKEND.cast_operand(x, node.working) for x in arrays[:count]], *arrays[count:]]
    if node.is_reshape and len(inputs) == 1:
        outputs = [inputs[0] if inputs[0].shape == shape else inputs[0].reshape(shape)]
    else:
        tensors = [_tensor_of(pattern) for pattern in patterns]
        given = residuals if node.has_residuals and isinstance(residuals, torch.Tensor) else None
        outputs = torch.ops.sparsa.call.default(
            node.text, sizes, flattened([shape]), tensors, inputs, given, node.keeps_state
        )
    values = eager.finished(BACKEND, node.is_product, outputs[0], node.dtype)
    return (
        result,
        values.numpy() if is_numpy else values,
        outputs[1] if node.keeps_state and not is_numpy else None,
    )


@private.constant_while_compiling
def _index_array(id: str, which: tuple[bool, ...]) -> torch.Tensor:
    native = with_id(id)._native
    return private.lasting_tensor(native.compressed(*which) if which else native.indices())


def index_array_in_graph(pattern: Pattern, which: tuple[bool, ...], values: Array) -> Array:
    array = _index_array(pattern._id, which)
    if backend_of(values).name == "numpy":
        return array.clone().numpy()
    return array.to(values.device, copy=True)
