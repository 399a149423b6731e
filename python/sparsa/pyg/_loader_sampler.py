"""The core's neighbour sampler, behind the interface that PyG's loaders call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import NumNeighbors, SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from .. import _core
from .._arguments.checks import integer
from .._backends.torch.backend import BACKEND
from ._loader_graph import NAME, ends, integers, read_graph


def _fanout(count: Any) -> int | None:
    number = integer(NAME, "an item of num_neighbors", count)
    if not -1 <= number < 2**63:
        raise ValueError(f"{NAME}: num_neighbors holds {count}, but needs counts, or -1 for all")
    return None if number == -1 else number


def _random_seed(generator: torch.Generator | None = None) -> int:
    return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))


class NeighborSampler(BaseSampler):  # type: ignore[misc]
    """Samples subgraphs from its own copy of a graph's edges, times and weights."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        generator: torch.Generator | None,
        *,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
    ) -> None:
        if temporal_strategy not in ("uniform", "last"):
            raise ValueError(
                f"{NAME}: temporal_strategy is {temporal_strategy!r}, not 'uniform' or 'last'"
            )
        self._latest = temporal_strategy == "last"
        if self._latest and (time_attr is None or weight_attr is not None):
            raise ValueError(
                f"{NAME}: temporal_strategy='last' needs time_attr, and no weight_attr"
            )
        self._graph = read_graph(data, time_attr, weight_attr)
        self._is_hetero = None not in self._graph.node_counts
        self._time_attr = time_attr
        self._replace, self._disjoint = bool(replace), bool(disjoint) or time_attr is not None
        self._subgraph_type, self._generator = SubgraphType(subgraph_type), generator
        self._fanouts = self._fanouts_by_type(num_neighbors)
        self._native = self._build()

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"{NAME}: {name} cannot be set on a sampler; make a new loader")
        super().__setattr__(name, value)

    def shared(
        self,
        data: Any,
        num_neighbors: Any,
        time_attr: str | None,
        generator: torch.Generator | None,
    ) -> NeighborSampler:
        """A sampler on the same copy of the graph, for another loader and its generator."""
        if not self._graph.has_edges_of(read_graph(data, None, None)):
            raise ValueError(f"{NAME}: the neighbor_sampler was made for other nodes or edges")
        if self._fanouts_by_type(num_neighbors) != self._fanouts:
            raise ValueError(f"{NAME}: num_neighbors differs from that of the neighbor_sampler")
        if time_attr not in (None, self._time_attr):
            raise ValueError(f"{NAME}: time_attr differs from that of the neighbor_sampler")
        other: NeighborSampler = object.__new__(type(self))
        other.__dict__.update(vars(self), _generator=generator)
        return other

    def _fanouts_by_type(self, num_neighbors: Any) -> dict[Any, list[int | None]]:
        if isinstance(num_neighbors, NumNeighbors):
            # It remembers the answer for the first graph that it is asked about.
            counts = NumNeighbors(num_neighbors.values, num_neighbors.default)
        else:
            counts = NumNeighbors(num_neighbors)
        if not isinstance(counts.values, (list, tuple, dict) if self._is_hetero else (list, tuple)):
            raise TypeError(
                f"{NAME}: num_neighbors is {num_neighbors!r}, but a list with a count for each hop "
                "is needed, or for a heterogeneous graph a dictionary of those"
            )
        kinds = list(self._graph.edges)
        by_type = counts.get_values(kinds) if self._is_hetero else {None: counts.values}
        return {kind: [_fanout(count) for count in by_type[kind]] for kind in kinds}

    def _build(self) -> _core.NeighborSampler:
        graph, node_types = self._graph, list(self._graph.node_counts)
        edges = [
            (
                [node_types.index(end) for end in ends(kind)],
                [integers("edge_index", end) for end in pair],
                self._fanouts[kind],
                graph.times_of(kind),
                graph.weights_of(kind),
            )
            for kind, pair in graph.edges.items()
        ]
        induced = self._subgraph_type == SubgraphType.induced
        latest = self._latest and graph.limits_edges_by_time()
        options = [self._replace, self._disjoint, induced, latest]
        counts = list(graph.node_counts.values())
        return _core.NeighborSampler(counts, edges, options, BACKEND.threads())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._native = self._build()

    def sample_from_nodes(self, index: Any) -> Any:
        with self._seeded():
            return self._finished(node_sample(index, self._sample))

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Any:
        counts, times = self._graph.node_counts, self._graph.node_times
        sizes, node_time = (counts, times) if self._is_hetero else (counts[None], times.get(None))
        is_binary = neg_sampling is not None and neg_sampling.is_binary()
        sample = self._sample_pairs if is_binary and self._disjoint else self._sample
        with self._seeded():
            out = edge_sample(index, sample, sizes, self._disjoint, node_time, neg_sampling)
        return self._finished(out)

    @contextlib.contextmanager
    def _seeded(self) -> Iterator[None]:
        """Makes the global generator, which draws neighbours and negatives, follow the loader's.

        In a worker, `DataLoader` has seen to that.
        """
        if self._generator is None or torch.utils.data.get_worker_info() is not None:
            yield
            return
        seed = _random_seed(self._generator)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield

    def _finished(self, out: Any) -> Any:
        return out.to_bidirectional() if self._subgraph_type == SubgraphType.bidirectional else out

    def _seeds(self, kind: Any, nodes: torch.Tensor, times: torch.Tensor | None) -> tuple[Any, ...]:
        if kind not in self._graph.node_counts:
            raise ValueError(f"{NAME}: the graph has no nodes of type {kind!r}")
        ids = integers("a seed node", nodes)
        own = self._graph.times_at(kind, ids) if times is None else integers("a seed's time", times)
        if self._time_attr is not None and own is None:
            raise ValueError(f"{NAME}: the seed nodes have no times, so input_time is needed")
        limits = own if self._graph.limits_edges_by_time() else None
        return list(self._graph.node_counts).index(kind), ids, limits

    def _sample_pairs(self, seed: Any, seed_time: Any = None) -> Any:
        """Samples around all sources and then all targets, and gives a link's ends one `batch`.

        PyG takes `batch` modulo the number of positive links. Without this step, a fractional
        amount of negatives would put the two ends of a link in different subgraphs.
        """
        out = self._sample(seed, seed_time)
        links = sum(map(len, seed.values() if self._is_hetero else [seed])) // 2
        for batch in out.batch.values() if self._is_hetero else [out.batch]:
            batch.remainder_(links)
        return out

    def _sample(self, seed: Any, seed_time: Any = None) -> Any:
        """The subgraph around seed nodes, which for a heterogeneous graph are given by type."""
        nodes, times = (
            (seed, seed_time or {}) if self._is_hetero else ({None: seed}, {None: seed_time})
        )
        seeds = [self._seeds(kind, own, times.get(kind)) for kind, own in nodes.items()]
        of_nodes, of_edges = self._native.sample(seeds, _random_seed(), BACKEND.threads())
        fields: dict[str, Any] = {}
        for kinds, sampled, names, counts_name in (
            (self._graph.node_counts, of_nodes, ("node", "batch"), "num_sampled_nodes"),
            (self._graph.edges, of_edges, ("row", "col", "edge"), "num_sampled_edges"),
        ):
            fields |= {name: {} for name in (*names, counts_name)}
            for kind, (arrays, per_hop) in zip(kinds, sampled, strict=True):
                fields[counts_name][kind] = per_hop
                for name, array in zip(names, arrays, strict=True):
                    fields[name][kind] = torch.from_numpy(array)
        if not self._disjoint:
            del fields["batch"]
        if self._subgraph_type == SubgraphType.induced:
            del fields["num_sampled_nodes"], fields["num_sampled_edges"]
        if self._is_hetero:
            return HeteroSamplerOutput(**fields)
        return SamplerOutput(**{name: field[None] for name, field in fields.items()})
