"""Converts `edge_index` to a targets × sources matrix, cached while the tensor is unchanged."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.nn import ChebConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, remove_self_loops

from .. import _core
from .._backends.torch import private
from .._engine.pattern import Pattern
from .._errors import reported_as
from .._tensor.constructors import Assembly, csr_tensor
from .._tensor.tensor import SparseTensor

Tensors = dict[str, torch.Tensor]
WEIGHT_INPUTS = ("weight", "lambda_max", "batch")
"""The names of the tensors on which the values of a matrix depend."""

# The cache's cost of an edge: a copy of `edge_index`, the assembly, and one weighted matrix.
_BYTES_PER_EDGE = 48
_CACHES: weakref.WeakKeyDictionary[Any, _core.Cache] = weakref.WeakKeyDictionary()


class Weighted(NamedTuple):
    matrix: SparseTensor
    dtype: torch.dtype
    """The dtype of the messages."""


class Preparation(NamedTuple):
    """The self-loops and normalisation that a layer applies to its edges, by PyG's functions."""

    kind: str
    """`none`, `loops`, `gcn`, `gcn loops`, `gcn improved`, or `laplacian` and its normalisation."""
    is_reversed: bool
    dtype: torch.dtype
    """The dtype of the weights, if none are given."""

    def __call__(self, edges: torch.Tensor, count: int, given: Tensors) -> tuple[Any, Any]:
        """Returns the new edges and their weights, if any. The edges do not depend on weights."""
        (kind, _, option), weight = self.kind.partition(" "), given.get("weight")
        if kind == "loops":
            return add_self_loops(remove_self_loops(edges)[0], num_nodes=count)[0], None
        if kind == "gcn":
            flow = "target_to_source" if self.is_reversed else "source_to_target"
            settings = option == "improved", bool(option), flow, self.dtype
            edges, weight = gcn_norm(edges, weight, count, *settings)
        elif kind == "laplacian":
            scaling = given.get("lambda_max"), self.dtype, given.get("batch")
            edges, weight = ChebConv.__norm__(None, edges, count, weight, option or None, *scaling)
        return edges, None if weight is None else weight.reshape(-1)


class Graph:
    """The pattern of a list of edges.

    Repeated edges share an entry. With `apart`, each repeat gets an extra column of its own.
    """

    copies: SparseTensor | None = None
    """If there are extra columns, the matrix that gives each column the features of its source."""

    def __init__(self, indices: torch.Tensor, shape: tuple[int, int], apart: bool) -> None:
        self._assembly, self._count = Assembly(indices, shape, layout="csr"), indices.shape[1]
        self._matrices: dict[Any, tuple[Tensors, Weighted]] = {}
        if apart and self.pattern.nnz < self._count:
            self._separate_repeats(indices.to(torch.int64, copy=True), *shape)

    def _separate_repeats(self, indices: torch.Tensor, height: int, width: int) -> None:
        slots = self._assembly._native.slots()
        edges, owners = np.arange(self._count), np.empty(self.pattern.nnz, np.int64)
        owners[slots] = edges
        repeats = torch.from_numpy(np.flatnonzero(owners[slots] != edges))
        origins = torch.cat([torch.arange(width), indices[1, repeats]])
        count = len(origins)
        indices[1, repeats] = torch.arange(width, count)
        self._assembly = Assembly(indices, (height, count), layout="csr")
        self.copies = csr_tensor(
            torch.arange(count + 1), origins, torch.ones(count), (count, width)
        )

    @property
    def pattern(self) -> Pattern:
        return self._assembly.pattern

    def weighted(self, weight: Any, dtype: torch.dtype, is_mean: bool) -> Weighted:
        dtype = dtype if weight is None else torch.promote_types(dtype, weight.dtype)
        # A 16-bit float could not count the edges exactly.
        wide = torch.promote_types(dtype, torch.float32)
        if weight is None or is_mean:
            counts = self._assembly(torch.ones(self._count, dtype=wide))
        matrix = counts if weight is None else self._assembly(weight.to(wide))
        return Weighted(matrix / counts.sum(1, keepdim=True) if is_mean else matrix, dtype)

    def cached(self, key: Any, given: Tensors, make: Callable[[], Weighted]) -> Weighted:
        """The cached matrix for `key` if it was made from equal tensors, and otherwise `make()`."""
        known = self._matrices.get(key)
        if known is None or not _are_equal(known[0], given):
            known = self._matrices[key] = given, make()
        return known[1]


def _are_equal(tensors: Tensors, others: Tensors) -> bool:
    return tensors.keys() == others.keys() and all(
        x.dtype == others[name].dtype and torch.equal(x, others[name])
        for name, x in tensors.items()
    )


class Edges:
    """`edge_index` and the tensors that its weights depend on. It is prepared at most once."""

    def __init__(
        self, edge_index: torch.Tensor, preparation: Preparation, tensors: Tensors
    ) -> None:
        self._index, self._preparation = edge_index, preparation
        self._given = {name: tensors[name] for name in WEIGHT_INPUTS if name in tensors}
        self._prepared: tuple[Any, Any] | None = None
        self._is_constant = not any(
            private.has_derivative(x) or private.is_wrapped(x) for x in self._given.values()
        )
        if self._is_constant:
            with private.unobserved():
                self._given = {name: x.detach().clone() for name, x in self._given.items()}

    def _prepare(self, count: int) -> tuple[Any, Any]:
        if self._prepared is None:
            with private.unobserved() if self._is_constant else contextlib.nullcontext():
                index = private.without_transforms(self._index)
                self._prepared = self._preparation(index, count, self._given)
        return self._prepared

    def graph(self, shape: tuple[int, int], apart: bool) -> Graph:
        """The graph, from the cache if possible.

        Contents are compared, since a tensor's version misses writes through NumPy or `data`.
        """
        index, (kind, is_reversed, _) = private.without_transforms(self._index), self._preparation
        cache = _CACHES.setdefault(index.untyped_storage(), _core.Cache())
        place = (index.storage_offset(), *index.stride(), index.shape[1])
        key: Any = (*place, *shape, apart, is_reversed, *kind.encode())
        known = cache.find(key)
        with private.unobserved():
            if known is not None and _are_equal(known[0], {"index": index}):
                graph: Graph = known[1]
                return graph
        edges = private.without_transforms(self._prepare(min(shape))[0])
        with private.unobserved():
            graph = reported_as("edge_index")(Graph)(
                edges if is_reversed else edges.flip(0), shape, apart
            )
            cache.keep(key, ({"index": index.clone()}, graph), _BYTES_PER_EDGE * edges.shape[1])
        return graph

    def weighted(self, graph: Graph, count: int, dtype: torch.dtype, is_mean: bool) -> Weighted:
        def make() -> Weighted:
            return graph.weighted(self._prepare(count)[1], dtype, is_mean)

        if not self._is_constant:
            return make()
        with private.unobserved():
            return graph.cached((self._preparation.dtype, dtype, is_mean), self._given, make)
