"""How dependency sets pass through each operator of PyTorch's backward passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from .... import _core
from ...base import Shape
from ...detection import Factor, Ids, Report, empty, pooled, scattered, spread
from .. import custom_op, private
from .dependencies import Dependencies

aten = torch.ops.aten


def tensors_in(values: Any) -> list[torch.Tensor]:
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, torch.Tensor) else []


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class Site(NamedTuple):
    """One call of an operator. `site(name)` gives the sets of its argument `name`."""

    deps: Dependencies
    op: Any
    args: dict[str, Any]
    shape: Shape
    """The shape of the operator's first result."""
    report: Report

    @property
    def sets(self) -> _core.Sets:
        return self.deps.sets

    def __call__(self, name: str) -> Ids:
        return self.deps.of(self.args[name])

    @property
    def first(self) -> Ids:
        return self(next(iter(self.args)))

    def tracked(self) -> list[Ids]:
        tensors = tensors_in(list(self.args.values()))
        return [self.deps.of(tensor) for tensor in tensors if self.deps.is_tracked(tensor)]


Rule: TypeAlias = Callable[[Site], "Ids | list[Any] | None"]
"""Gives the sets of the results, or None if the rule does not cover this call."""


def elementwise(site: Site) -> Ids:
    return site.sets.union(site.tracked(), site.shape)


def _varies(site: Site, value: Any) -> bool:
    return any(not is_inexact(x) and site.deps.varies(x) for x in tensors_in(value))


def _moved(site: Site, **changed: Any) -> Any:
    """The rule for an operator that only moves elements: it runs on the ids of the sets."""

    def converted(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [converted(item) for item in value]
        if isinstance(value, torch.Tensor) and is_inexact(value):
            value = site.deps.of(value)
        if isinstance(value, np.ndarray):
            return torch.from_numpy(np.require(value, requirements=["C", "W"])).to(carrier)
        return value.cpu() if isinstance(value, torch.Tensor) else value

    carrier = (
        torch.float64
        if private.name_of(site.op).startswith(("im2col", "upsample"))
        else torch.int32
    )
    args = {name: converted(value) for name, value in {**site.args, **changed}.items()}
    if "value" in args and not isinstance(args["value"], torch.Tensor):
        args["value"] = 0
    made = private.call_out_of_place(site.op, args)
    return [private.numpy_of(each.int()) for each in tensors_in(made)]


def _chosen(site: Site) -> Any:
    """The rule for `where` and `masked_fill`: only a constant mask selects."""
    return elementwise(site) if _varies(site, list(site.args.values())) else _moved(site)


def _indexing(site: Site) -> tuple[dict[str, Any], list[int]] | None:
    """The indices, with zeros in place of varying ones, and those axes. None if a mask varies."""
    args, axes = site.args, []
    if "index" in args:
        index, flat = args["index"], "dim" not in args
        if not _varies(site, index):
            return {"index": index.cpu()}, []
        site.report.varying_index()
        ndim = args["self"].ndim
        return {"index": torch.zeros_like(index, device="cpu")}, list(
            range(ndim)
        ) if flat or not ndim else [args["dim"]]
    indices, axis = [], 0
    for index in args["indices"]:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if _varies(site, index):
            if is_mask:
                return None
            site.report.varying_index()
            index = torch.zeros_like(index)
            axes.append(axis)
        indices.append(None if index is None else index.cpu())
        axis += index.ndim if is_mask else 1
    return {"indices": indices}, axes


def _gathered(site: Site) -> Any:
    found = _indexing(site)
    return found and _moved(site, self=spread(site.sets, site("self"), found[1]), **found[0])


def _labels(shape: Sequence[int]) -> torch.Tensor:
    """Each element's flat index plus 1, so that padding is 0, in a dtype all operators take."""
    return torch.arange(1, math.prod(shape) + 1, dtype=torch.float64, device="cpu").reshape(
        tuple(shape)
    )


def _sent(site: Site, ids: Ids, labels: torch.Tensor) -> Ids:
    """Unites `ids` at the positions of the result that `labels` name."""
    return scattered(site.sets, ids, private.numpy_of(labels) - 1, site.shape)


def _scattered(site: Site) -> Any:
    """The rule for scatters. A gather with the same indices shows where each value goes."""
    args, found, name = site.args, _indexing(site), str(site.op)
    source = next((args[key] for key in ("values", "source", "src", "value") if key in args), None)
    ids = site.deps.of(source) if isinstance(source, torch.Tensor) else empty(())
    if found is None:
        return site.sets.union([site("self"), site.sets.dense([ids], ())], site.shape)
    (indices, axes), labels = found, _labels(site.shape)
    if "indices" in indices:
        targets = aten.index(labels, indices["indices"])
        ids = ids.reshape(ids.shape[max(ids.ndim - targets.ndim, 0) :])
    elif "scatter" in name:
        targets = labels.gather(args["dim"], indices["index"])
        ids = ids[tuple(map(slice, targets.shape))] if ids.ndim else ids
    elif "dim" in args:
        targets = labels.index_select(args["dim"], indices["index"].reshape(-1))
    else:
        targets = labels.take(indices["index"]).reshape(ids.shape)
    kept, adds = site("self").copy(), "add" in name or "reduce" in args or args.get("accumulate")
    if not (adds or axes):
        kept.reshape(-1)[private.numpy_of(targets.long()) - 1] = 0
    return site.sets.union([kept, site.sets.reduced(_sent(site, ids, targets), axes)], site.shape)


def _transposed(forward: Callable[[torch.Tensor, dict[str, Any]], torch.Tensor]) -> Rule:
    """The rule for the transpose of a `forward` operator that only moves elements."""
    return lambda site: _sent(site, site.first, forward(_labels(site.shape), site.args))


def _embedded(site: Site) -> Ids | None:
    indices = site.args["indices"]
    return (
        None
        if _varies(site, indices)
        else _sent(site, site.first, _labels(site.shape)[indices.cpu()])
    )


def _reduced(site: Site) -> Ids:
    ids = site("self")
    axes = site.args.get("dim") or range(ids.ndim)
    return site.sets.reduced(ids, list(axes) if ids.ndim else []).reshape(site.shape)


def _cumulative(site: Site) -> Ids:
    ids = site("self")
    return site.sets.cumulative(ids, site.args["dim"] % ids.ndim, False) if ids.ndim else ids


def _along(axes: Callable[[dict[str, Any]], Sequence[int]]) -> Rule:
    """The rule for an operator that mixes elements along some axes."""
    return lambda site: spread(site.sets, elementwise(site), axes(site.args) if site.shape else [])


def _solved(site: Site) -> Ids | None:
    given = site.args["B" if "B" in site.args else "self"]
    if len(site.tracked()) > 1 or not site.deps.is_tracked(given):
        return None
    matrix = next(x for x in tensors_in(list(site.args.values())) if x is not given)
    is_vector = len(site.shape) < matrix.ndim
    return spread(
        site.sets, elementwise(site), [-2 if site.args.get("left", True) and not is_vector else -1]
    )


def _sparse_product(site: Site, left: torch.Tensor, right: torch.Tensor) -> Ids | None:
    """The rule for a product that has a `torch.sparse` matrix on either side."""
    swapped = left.layout == torch.strided
    matrix, dense = (right, left) if swapped else (left, right)
    if site.deps.is_tracked(matrix) or matrix.ndim != 2 or dense.layout != torch.strided:
        return None
    rows, columns = private.numpy_of(private.coo_parts(matrix.to_sparse())[0])[
        :: -1 if swapped else 1
    ]
    ids = site.deps.of(dense)
    ids = ids.T if swapped else ids.reshape(len(ids), math.prod(ids.shape[1:]))
    found = site.sets.scattered(ids[columns], np.ascontiguousarray(rows), matrix.shape[swapped])
    return found.T if swapped else found


def _matmul(site: Site) -> Ids | None:
    *added, left, right = tensors_in(list(site.args.values()))
    if left.layout != torch.strided or right.layout != torch.strided:
        found = _sparse_product(site, left, right)
    else:
        first, second = site.deps.factor(left), site.deps.factor(right)
        first = first.reshaped((1, *first.shape)) if left.ndim == 1 else first
        found = site.sets.matmul(
            first, second.reshaped((*second.shape, 1)) if right.ndim == 1 else second
        )
    if found is None:
        return None
    return site.sets.union([found.reshape(site.shape), *map(site.deps.of, added)], site.shape)


def _each(setting: Any, count: int) -> list[int]:
    """An argument such as `stride` for each of `count` axes. It may be given once for all."""
    return (
        list(setting) * (count // len(setting))
        if isinstance(setting, (list, tuple))
        else [setting] * count
    )


def _convolved(site: Site, operands: Sequence[Factor], omit: int) -> Ids:
    """The sets of `operands[omit]`, where the operands are the input, weight and output."""
    count = len(operands[1].shape) - 2
    settings = [_each(site.args[name], count) for name in ("stride", "padding", "dilation")]
    moves = [
        (stride, padding, dilation, 1) for stride, padding, dilation in zip(*settings, strict=True)
    ]
    x, w, y = operands[::-1] if site.args["transposed"] else operands
    return site.sets.convolved((x, w, y), moves, 2 - omit if site.args["transposed"] else omit)


def _convolution(site: Site) -> Ids:
    x, w = [site.deps.factor(site.args[name]) for name in ("input", "weight")]
    found = [_convolved(site, [x, w, Factor(site.shape)], 2)]
    if site.args["bias"] is not None:
        found.append(site("bias").reshape(-1, *[1] * (len(site.shape) - 2)))
    return site.sets.union(found, site.shape)


def _convolution_backward(site: Site) -> list[Any]:
    operands = [site.deps.factor(site.args[name]) for name in ("input", "weight", "grad_output")]
    ids, wanted = site.first, site.args["output_mask"]
    found = [_convolved(site, operands, omit) if wanted[omit] else None for omit in (0, 1)]
    return [*found, site.sets.reduced(ids, [0, *range(2, ids.ndim)]).ravel() if wanted[2] else None]


def _pooling(rank: int) -> Rule:
    """The rule for a pooling over the last `rank` axes, or for its backward operator."""
    return lambda site: _in_windows(site, site.first, site.shape, site.args, rank)


def _gathered_or_pooled(site: Site) -> Any:
    """The second derivative of max pooling gathers by its indices, which stay in their windows."""
    pooling, node = (
        site.deps.windows.get(site.args["index"].untyped_storage()),
        private.running_node(),
    )
    if pooling is None or node is None or not node.name().startswith("MaxPool"):
        return _gathered(site)
    ids = site("self").reshape(pooling.input)
    found = _in_windows(site, ids, pooling.output, pooling.settings, pooling.rank)
    return found.reshape(site.shape)


def _in_windows(site: Site, ids: Ids, shape: Shape, args: dict[str, Any], rank: int) -> Ids:
    """The sets after the pooling that has these `args`, which may be a backward operator's."""
    lead, window = len(shape) - rank, _each(args["kernel_size"], rank)
    settings = [
        _each(each, rank)
        for each in (args["stride"] or window, args["padding"], args.get("dilation", 1))
    ]
    moves = [(1, 0, 1, 1)] * lead + [
        (stride, padding, dilation, 1) for stride, padding, dilation in zip(*settings, strict=True)
    ]
    return pooled(site.sets, ids, shape, [1] * lead + window, moves, "grad_output" in args)


def _sparsa_call(site: Site) -> list[Any]:
    args, deps = site.args, site.deps
    call = custom_op.restored(args["call"], args["sizes"], args["shapes"], args["patterns"])
    index = None if call.index_input is None else args["inputs"][call.index_input]
    if index is not None and deps.varies(index):
        site.report.varying_index()
        index = None
    ids = [deps.of(x) if deps.is_tracked(x) else None for x in args["inputs"]]
    return site.sets.through(call, ids, None if index is None else private.numpy_of(index))


def _padding(kind: str) -> Rule:
    return _transposed(lambda labels, args: torch.nn.functional.pad(labels, args["padding"], kind))


def _upsampled_to_nearest(site: Site) -> Ids:
    forward = getattr(aten, private.name_of(site.op).removesuffix("_backward"))
    scales = [value for name, value in site.args.items() if name.startswith("scales")]
    return _sent(
        site, site.first, forward.default(_labels(site.shape), site.args["output_size"], *scales)
    )


def _upsampled_linearly(site: Site) -> Ids:
    """The rule for linear upsampling. Upsampling the indices shows the two neighbours used."""
    ids, scales = (
        site.first,
        [value for key, value in site.args.items() if key.startswith("scales")],
    )
    backwards = "grad_output" in site.args
    for axis, scale in enumerate(scales, 2):
        size, ids = site.shape[axis], np.moveaxis(ids, axis, 0)
        given, made = (size, len(ids)) if backwards else (len(ids), size)
        line = aten.upsample_linear1d(
            _labels((1, 1, given)), [made], site.args["align_corners"], scale
        )
        # The real kernel may round a position differently.
        at = private.numpy_of(line).ravel() - 1
        near = np.concatenate([np.floor(at - 1e-3), np.round(at), np.ceil(at + 1e-3)])
        pairs = [near.clip(0, given - 1).astype(np.int64), np.tile(np.arange(made), 3)]
        sources, targets = pairs[::-1] if backwards else pairs
        found = site.sets.scattered(ids.reshape(len(ids), -1)[sources], targets, size)
        ids = np.moveaxis(found.reshape(size, *ids.shape[1:]), 0, axis)
    return ids


_NAMED: dict[str, Rule] = {
    """_conj_physical _prelu_kernel_backward _to_copy clone complex elu_backward gelu_backward
    hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward
    huber_loss_backward leaky_relu_backward log_sigmoid_backward mish_backward mse_loss_backward
    native_dropout_backward smooth_l1_loss_backward softplus_backward softshrink_backward
    to""": elementwise,
    "copy": lambda site: np.broadcast_to(site("src"), site.shape),
    "fill": _moved,
    "zero": lambda site: empty(site.shape),
    """alias_copy as_strided_copy block_diag cat constant_pad_nd diag_embed diagonal_backward
    diagonal_copy diagonal_scatter flip im2col pixel_shuffle pixel_unshuffle reflection_pad1d
    reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d replication_pad3d
    roll rot90 select_backward select_scatter slice_backward slice_scatter stack tril triu
    upsample_nearest1d upsample_nearest2d upsample_nearest3d""": _moved,
    "masked_fill where": _chosen,
    "masked_scatter masked_scatter_backward masked_select": lambda site: (
        None if _varies(site, site.args["mask"]) else _moved(site)
    ),
    "_unsafe_index index index_select take": _gathered,
    "gather": _gathered_or_pooled,
    """_index_put_impl _unsafe_index_put index_add index_copy index_fill index_put index_reduce put
    scatter scatter_add scatter_reduce""": _scattered,
    "embedding_dense_backward": _embedded,
    "unfold_backward": _transposed(
        lambda labels, args: labels.unfold(args["dim"], args["size"], args["step"])
    ),
    "col2im": _transposed(lambda labels, args: aten.im2col(labels, *list(args.values())[2:])),
    "reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward": _padding(
        "reflect"
    ),
    "replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward": _padding(
        "replicate"
    ),
    """upsample_nearest1d_backward upsample_nearest2d_backward
    upsample_nearest3d_backward""": _upsampled_to_nearest,
    "mean nansum sum": _reduced,
    "trace": lambda site: site.sets.dense([np.diagonal(site.first)], ()),
    "cumsum": _cumulative,
    "_log_softmax_backward_data _softmax_backward_data linalg_cross": _along(
        lambda args: [args["dim"]]
    ),
    """upsample_bilinear2d upsample_bilinear2d_backward upsample_linear1d upsample_linear1d_backward
    upsample_trilinear3d upsample_trilinear3d_backward""": _upsampled_linearly,
    "_linalg_solve_ex cholesky_solve linalg_lu_solve linalg_solve_triangular": _solved,
    "mul": lambda site: site.sets.product(*map(site.deps.factor, site.args.values())),
    "_sparse_addmm addmm addmv baddbmm bmm dot mm mv vdot": _matmul,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "avg_pool2d avg_pool2d_backward max_pool2d_with_indices_backward": _pooling(2),
    "avg_pool3d avg_pool3d_backward max_pool3d_with_indices_backward": _pooling(3),
}
RULES = {f"aten::{name}": rule for names, rule in _NAMED.items() for name in names.split()}
RULES["sparsa::call"] = _sparsa_call
