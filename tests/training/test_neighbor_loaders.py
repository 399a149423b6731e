"""`sparsa.pyg`'s loaders, against a plain reading of what PyG documents."""

import collections
import inspect
import pickle

import pytest
import torch
import torch_geometric
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling, NumNeighbors
from torch_geometric.testing import MyFeatureStore, MyGraphStore

import sparsa
from sparsa.pyg import LinkNeighborLoader, NeighborLoader

WRITES, CITES, WRITTEN = (
    ("author", "writes", "paper"),
    ("paper", "cites", "paper"),
    ("paper", "rev_writes", "author"),
)


def fill_nodes(store, count):
    store.x, store.time = torch.arange(count)[:, None] + 0.5, torch.randint(20, (count,))


def fill_edges(store, sources, targets, count):
    """Edges repeat, and some are loops. A third have no weight."""
    store.edge_index = torch.stack([torch.randint(end, (count,)) for end in (sources, targets)])
    store.edge_attr, store.edge_time = -torch.arange(count), torch.randint(20, (count,))
    store.edge_weight = torch.randint(3, (count,)).float()


def homogeneous():
    torch.manual_seed(0)
    data = Data()
    fill_nodes(data, 40)
    fill_edges(data, 40, 40, 160)
    return data


def heterogeneous():
    torch.manual_seed(0)
    data, counts = HeteroData(), {"author": 25, "paper": 40, "venue": 3}
    for kind, count in counts.items():
        fill_nodes(data[kind], count)
    for kind in (WRITES, CITES, WRITTEN):
        fill_edges(data[kind], counts[kind[0]], counts[kind[2]], 120)
    return data


def relations(data):
    """For each edge type: it, and the stores of its sources, its edges and its targets."""
    if isinstance(data, Data):
        return [(None, data, data, data)]
    return [(kind, data[kind[0]], data[kind], data[kind[2]]) for kind in data.edge_types]


def check_subgraph(data, batch, distinct=True):
    """The batch's edges and attributes are those of the graph, and its nodes are distinct."""
    for whole, part in zip(data.node_stores, batch.node_stores, strict=True):
        assert torch.equal(part.x, whole.x[part.n_id])
        keys = part.n_id + 100 * part.get("batch", 0)
        assert not distinct or len(keys.unique()) == len(keys)
    for (*_, whole, _), (_, sources, part, targets) in zip(
        relations(data), relations(batch), strict=True
    ):
        row, col = part.edge_index
        ends = torch.stack([sources.n_id[row], targets.n_id[col]])
        assert torch.equal(ends, whole.edge_index[:, part.e_id])
        assert torch.equal(part.edge_attr, whole.edge_attr[part.e_id])
        assert "batch" not in sources or torch.equal(sources.batch[row], targets.batch[col])


def check_hops(data, batch, fanouts, seed_time, options):
    """Each node of each hop has just the edges that the options allow."""
    time_attr, replace = options.get("time_attr"), options.get("replace")
    for (kind, all_sources, whole, _), (_, sources, part, targets) in zip(
        relations(data), relations(batch), strict=True
    ):
        counts = fanouts[kind] if isinstance(fanouts, dict) else fanouts
        times = (
            whole.edge_time if time_attr == "edge_time" else all_sources.time[whole.edge_index[0]]
        )
        hops = torch.arange(len(counts) + 1).repeat_interleave(
            torch.tensor(targets.num_sampled_nodes)
        )
        row, col = part.edge_index
        assert len(hops) == len(targets.n_id) and torch.equal(col, col.sort().values)
        assert hops[col].bincount(minlength=len(counts)).tolist() == part.num_sampled_edges
        reach = torch.tensor(sources.num_sampled_nodes).cumsum(0)
        assert (row < reach[hops[col] + 1]).all()
        for node, hop in enumerate(hops.tolist()):
            count, drawn = [*counts, 0][hop], part.e_id[col == node].tolist()
            allowed = whole.edge_index[1] == targets.n_id[node]
            if time_attr:
                allowed &= times <= seed_time[targets.batch[node]]
            if "weight_attr" in options and count != -1:
                allowed &= whole.edge_weight > 0
            allowed = sorted(allowed.nonzero()[:, 0].tolist(), key=lambda edge: times[edge])
            if options.get("temporal_strategy") == "last" and count != -1:
                allowed = allowed[-count:]
            assert set(drawn) <= set(allowed)
            if replace and count != -1:
                assert len(drawn) == count * bool(allowed)
            else:
                expected = len(allowed) if count == -1 else min(count, len(allowed))
                assert len(drawn) == len(set(drawn)) == expected


OPTIONS = [
    {},
    {"replace": True},
    {"disjoint": True},
    {"weight_attr": "edge_weight"},
    {"weight_attr": "edge_weight", "replace": True, "time_attr": "edge_time"},
    {"time_attr": "time"},
    {"time_attr": "time", "temporal_strategy": "last"},
    {"time_attr": "edge_time", "temporal_strategy": "last"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("graph", [homogeneous, heterogeneous])
def test_node_batches(graph, options):
    data, seeds = graph(), torch.tensor([7, 3, 39, 0, 12])
    is_hetero = graph is heterogeneous
    by_type = {WRITES: [2, 0], CITES: [-1, 1], WRITTEN: [3, 2]}
    given = torch.tensor([9, 19, 0, 12, 15]) if options.get("time_attr") == "edge_time" else None
    for fanouts in ([3, 2], by_type if is_hetero else [-1, 0, 2], []):
        input_nodes = ("paper", seeds) if is_hetero else seeds
        loader = NeighborLoader(data, fanouts, input_nodes, given, batch_size=3, **options)
        for batch, ids in zip(loader, ([0, 1, 2], [3, 4]), strict=True):
            own = batch["paper"] if is_hetero else batch
            assert own.input_id.tolist() == ids and own.batch_size == len(ids)
            assert torch.equal(own.n_id[: len(ids)], seeds[ids])
            assert own.num_sampled_nodes[0] == len(ids)
            assert ("batch" in own) == ("disjoint" in options or "time_attr" in options)
            check_subgraph(data, batch)
            times = own.time[: len(ids)] if given is None else own.seed_time
            check_hops(data, batch, fanouts, times, options)


def test_a_known_batch():
    edge_index = torch.tensor([[2, 3, 4, 5, 6, 7], [0, 0, 1, 1, 2, 3]])
    batch = NeighborLoader(Data(edge_index=edge_index, num_nodes=8), [2, 1])([1, 0])
    assert batch.n_id.tolist() == [1, 0, 4, 5, 2, 3, 6, 7] and batch.num_nodes == 8
    assert batch.edge_index.tolist() == [[2, 3, 4, 5, 6, 7], [0, 0, 1, 1, 4, 5]]
    assert batch.e_id.tolist() == [2, 3, 0, 1, 4, 5]
    assert (batch.num_sampled_nodes, batch.num_sampled_edges) == ([2, 4, 2], [4, 2])


@pytest.mark.parametrize("graph", [homogeneous, heterogeneous])
def test_all_neighbours_give_the_outputs_of_the_whole_graph(graph):
    data, seeds = graph(), torch.tensor([4, 9, 4])
    model = torch_geometric.nn.GraphSAGE(1, 5, 2)
    if graph is homogeneous:
        batch = NeighborLoader(data, [-1, -1])(seeds)
        hops = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        found, expected = model(batch.x, batch.edge_index, **hops), model(data.x, data.edge_index)
    else:
        del data["venue"]
        batch = NeighborLoader(data, NumNeighbors({}, default=[-1, -1]), "paper")(seeds)
        model = torch_geometric.nn.to_hetero(model, data.metadata())
        found, expected = (model(own.x_dict, own.edge_index_dict)["paper"] for own in (batch, data))
    torch.testing.assert_close(found[:3], expected[seeds])


@pytest.mark.parametrize("options", [{}, {"time_attr": "time"}, {"weight_attr": "edge_weight"}])
@pytest.mark.parametrize("graph", [homogeneous, heterogeneous])
def test_an_induced_subgraph_has_every_edge_among_its_nodes(graph, options):
    data, nodes = graph(), None if graph is homogeneous else "paper"
    batch = NeighborLoader(data, [2, 2], nodes, subgraph_type="induced", **options)([5])
    check_subgraph(data, batch)
    for (_, all_sources, whole, _), (_, sources, part, targets) in zip(
        relations(data), relations(batch), strict=True
    ):
        row, col = whole.edge_index
        inside = torch.isin(row, sources.n_id) & torch.isin(col, targets.n_id)
        if "time_attr" in options:
            inside &= all_sources.time[row] <= (data["paper"] if nodes else data).time[5]
        assert sorted(part.e_id.tolist()) == inside.nonzero()[:, 0].tolist()


def test_a_bidirectional_subgraph_is_the_directional_one_with_its_reverse():
    def edges(**options):
        batch = NeighborLoader(homogeneous(), [2, 2], **options)([1, 2])
        return set(map(tuple, batch.edge_index.T.tolist()))

    one_way = edges()
    assert edges(subgraph_type="bidirectional") == one_way | {pair[::-1] for pair in one_way}
    assert edges(directed=False) == edges(subgraph_type="induced") > one_way


def test_neighbours_are_drawn_by_weight():
    edge_index, weights = torch.tensor([[3, 1, 2, 4], [0] * 4]), torch.tensor([6.0, 1, 3, 0])
    data = Data(edge_index=edge_index, w=weights * 5e37, num_nodes=5)
    torch.manual_seed(0)
    for attr, expected in (("w", weights / 10), (None, torch.ones(4) / 4)):
        batch = NeighborLoader(data, [1], weight_attr=attr)([0] * 5000)
        torch.testing.assert_close(
            batch.e_id.bincount(minlength=4) / 5000, expected, atol=0.025, rtol=0
        )


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"time_attr": "edge_time"}], ids=str)
@pytest.mark.parametrize("mode", [None, "binary", "triplet"])
@pytest.mark.parametrize("kind", [None, WRITES, CITES])
def test_link_batches(kind, mode, options):
    data = heterogeneous() if kind else homogeneous()
    _, _, whole, _ = next(own for own in relations(data) if own[0] == kind)
    links, times = whole.edge_index[:, :6], whole.edge_time[:6] if "time_attr" in options else None
    loader = LinkNeighborLoader(
        data,
        [2, 2],
        (kind, links) if kind else links,
        edge_label_time=times,
        neg_sampling=mode and NegativeSampling(mode, 2),
        batch_size=4,
        **options,
    )
    for batch, ids in zip(loader, ([0, 1, 2, 3], [4, 5]), strict=True):
        _, sources, part, targets = next(own for own in relations(batch) if own[0] == kind)
        assert part.input_id.tolist() == ids
        if mode == "triplet":
            row, col = sources.src_index, targets.dst_pos_index
            assert targets.dst_neg_index.shape == (len(ids), 2)
        else:
            row, col = part.edge_label_index[:, : len(ids)]
        assert torch.equal(torch.stack([sources.n_id[row], targets.n_id[col]]), links[:, ids])
        if mode == "binary":
            assert part.edge_label.tolist() == [1] * len(ids) + [0] * 2 * len(ids)
        if options:
            assert sources.batch[row].tolist() == targets.batch[col].tolist() == [*range(len(ids))]
        check_subgraph(data, batch, distinct=not options)
        check_hops(data, batch, [2, 2], None if times is None else times[ids], options)


@pytest.mark.parametrize("kind", [None, WRITES, CITES])
def test_both_ends_of_a_link_share_a_subgraph_with_a_fraction_of_negatives(kind):
    data = heterogeneous() if kind else homogeneous()
    negatives = NegativeSampling("binary", 0.5)
    batch = LinkNeighborLoader(data, [2], kind, disjoint=True, neg_sampling=negatives)([0, 1, 2, 3])
    _, sources, part, targets = next(own for own in relations(batch) if own[0] == kind)
    row, col = part.edge_label_index
    assert sources.batch[row].tolist() == targets.batch[col].tolist() == [0, 1, 2, 3, 0, 1]
    check_subgraph(data, batch, distinct=False)


def epoch(loader):
    return [(batch.n_id.tolist(), batch.e_id.tolist()) for batch in loader]


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 2])
def test_seeds_repeat_an_epoch_and_nothing_else_does(workers):
    def loader(**options):
        links = data.edge_index[:, [0] * 4]
        # A worker that imports PyG anew would lack what `conftest` adds to PyTorch.
        options["multiprocessing_context"] = "fork" if workers else None
        return LinkNeighborLoader(
            data, [2, 2], links, neg_sampling="binary", num_workers=workers, **options
        )

    data = homogeneous()
    plain = loader()
    torch.manual_seed(1)
    first, second = epoch(plain), epoch(plain)
    assert max(collections.Counter(map(str, first + second)).values()) == 1
    torch.manual_seed(1)
    assert epoch(plain) == first
    state = torch.get_rng_state()
    own = [epoch(loader(generator=torch.Generator().manual_seed(seed))) for seed in (3, 3, 4)]
    assert own[0] == own[1] != own[2] and torch.equal(torch.get_rng_state(), state)


def test_a_sampler_can_be_pickled_for_spawned_workers_and_shared():
    data = homogeneous()
    loader = NeighborLoader(data, [2, 2], time_attr="time", weight_attr="edge_weight", batch_size=8)
    copied = NeighborLoader(
        data, [2, 2], neighbor_sampler=pickle.loads(pickle.dumps(loader.node_sampler)), batch_size=8
    )
    torch.manual_seed(0)
    first = epoch(loader)
    torch.manual_seed(0)
    assert epoch(copied) == first


def test_a_shared_sampler_follows_the_generator_of_each_loader():
    def loader(seed, **options):
        generator = torch.Generator().manual_seed(seed)
        return NeighborLoader(data, [2, 2], batch_size=8, generator=generator, **options)

    data = homogeneous()
    first = loader(1)
    assert epoch(loader(2, neighbor_sampler=first.node_sampler)) == epoch(loader(2))
    assert epoch(first) == epoch(loader(1))


def test_a_feature_store_and_a_graph_store():
    data, features, graph = heterogeneous(), MyFeatureStore(), MyGraphStore()
    for kind in data.node_types:
        for name in ("x", "time"):
            features.put_tensor(data[kind][name], group_name=kind, attr_name=name, index=None)
    for kind, sources, edges, targets in relations(data):
        size = (sources.num_nodes, targets.num_nodes)
        graph.put_edge_index(tuple(edges.edge_index), edge_type=kind, layout="coo", size=size)
    found, expected = (
        NeighborLoader(own, [2, 2], "paper", time_attr="time", temporal_strategy="last")([3, 4])
        for own in ((features, graph), data)
    )
    for name in ("x", "e_id", "edge_index"):
        torch.testing.assert_close(found.collect(name), expected.collect(name))


@pytest.mark.parametrize("graph", [homogeneous, heterogeneous])
def test_sparse_features_are_selected_before_the_transform(graph):
    def densified(batch):
        return batch.apply(lambda own: own.to_dense(), "x", "edge_attr")

    data, nodes = graph(), None if graph is homogeneous else "paper"
    for store in data.node_stores:
        store.num_nodes = len(store.x)
    sparse = data.clone().apply(sparsa.to_sparse, "x", "edge_attr")
    links = (WRITES, None) if nodes else None
    for loader, seeds in ((NeighborLoader, nodes), (LinkNeighborLoader, links)):
        batch = loader(sparse, [2, 2], seeds)([5, 1])
        assert isinstance(batch.node_stores[0].x, sparsa.SparseTensor)
        check_subgraph(data, densified(batch))
        check_subgraph(data, loader(sparse, [2, 2], seeds, transform=densified)([5, 1]))


@pytest.mark.parametrize(
    "convert",
    [torch.Tensor.int, lambda edges: edges.T.contiguous().T, torch_geometric.EdgeIndex],
    ids=["int32", "transposed", "EdgeIndex"],
)
def test_any_form_of_edge_index(convert):
    data, other = homogeneous(), homogeneous()
    other.edge_index = convert(other.edge_index)
    for loader in (NeighborLoader, LinkNeighborLoader):
        found, expected = (loader(own, [-1, -1])([5, 1]) for own in (other, data))
        for name in ("n_id", "e_id", "edge_index"):
            assert found[name].tolist() == expected[name].tolist()


@pytest.mark.parametrize("strategy", ["uniform", "last"])
def test_the_times_of_nodes_that_no_edge_leaves_limit_nothing(strategy):
    data = heterogeneous().edge_type_subgraph([WRITES])
    del data["author"].time
    batch = NeighborLoader(data, [-1], "paper", time_attr="time", temporal_strategy=strategy)([3])
    into_seed = (data[WRITES].edge_index[1] == 3).nonzero()[:, 0].tolist()
    assert batch[WRITES].e_id.tolist() == into_seed != []


@pytest.mark.parametrize("loader", [NeighborLoader, LinkNeighborLoader])
def test_the_arguments_are_those_of_pyg(loader):
    ours, theirs = (inspect.signature(own).parameters.values() for own in loader.__mro__[:2])
    assert [(own.name, own.default) for own in ours] == [(own.name, own.default) for own in theirs]


def test_a_sampler_refuses_other_settings():
    data = homogeneous()
    sampler = NeighborLoader(data, [2]).node_sampler
    with pytest.raises(AttributeError, match="num_neighbors cannot be set"):
        sampler.num_neighbors = [3]
    with pytest.raises(ValueError, match="num_neighbors differs"):
        NeighborLoader(data, [3], neighbor_sampler=sampler)
    with pytest.raises(ValueError, match="time_attr differs"):
        NeighborLoader(data, [2], time_attr="time", neighbor_sampler=sampler)
    with pytest.raises(ValueError, match="made for other nodes or edges"):
        NeighborLoader(data.edge_subgraph(torch.randperm(160)), [2], neighbor_sampler=sampler)


def test_a_graph_without_edges():
    batch = LinkNeighborLoader(Data(num_nodes=9), [3], torch.tensor([[1], [7]]))([0])
    assert batch.n_id.tolist() == [1, 7] and batch.num_sampled_edges == [0]


@pytest.mark.parametrize(
    ("changes", "options", "error", "message"),
    [
        ({}, {"num_neighbors": [-2]}, ValueError, "holds -2"),
        ({}, {"num_neighbors": [1.5]}, TypeError, "an integer is needed"),
        ({}, {"num_neighbors": 3}, TypeError, "a count for each hop"),
        ({}, {"num_neighbors": {CITES: [1]}}, TypeError, "a count for each hop"),
        ({}, {"num_neighbors": [2**60], "replace": True}, MemoryError, ""),
        ({}, {"input_nodes": torch.tensor([40])}, IndexError, "40"),
        ({}, {"input_nodes": torch.tensor([-1])}, IndexError, "-1"),
        ({}, {"input_nodes": torch.tensor([40]), "time_attr": "time"}, IndexError, "40"),
        ({}, {"input_nodes": torch.tensor([0.5])}, TypeError, "integers are needed"),
        ({}, {"input_nodes": [True] * 40}, TypeError, "a boolean tensor"),
        ({}, {"input_nodes": torch.ones(40).byte()}, TypeError, "a boolean tensor"),
        ({}, {"input_nodes": torch.ones(39).bool()}, ValueError, "a mask of 39 for 40 nodes"),
        ({}, {"input_nodes": torch.ones(40, 3).bool()}, ValueError, "must be a vector"),
        ({}, {"input_nodes": "paper"}, ValueError, "a Data has no types"),
        ({}, {"temporal_strategy": "first"}, ValueError, "'first'"),
        ({}, {"temporal_strategy": "last"}, ValueError, "needs time_attr"),
        ({}, {"time_attr": "age"}, ValueError, "either the nodes or the edges"),
        ({}, {"time_attr": "edge_time"}, ValueError, "input_time is needed"),
        ({}, {"time_attr": "edge_weight"}, TypeError, "integers are needed"),
        ({}, {"time_attr": "time", "input_time": torch.arange(41)}, ValueError, "41 items"),
        ({}, {"weight_attr": "mass"}, ValueError, "no edges have"),
        ({}, {"weight_attr": "time"}, ValueError, "one is needed for each edge"),
        ({}, {"weight_attr": "edge_attr"}, ValueError, "finite and not negative"),
        ({}, {"collate_fn": list}, TypeError, "give a transform"),
        ({}, {"neighbor_sampler": object(), "replace": True}, ValueError, "replace cannot"),
        ({}, {"directed": False, "subgraph_type": "bidirectional"}, ValueError, "directed=False"),
        ({"num_nodes": 30}, {}, IndexError, "size 30"),
        ({"edge_index": torch.zeros(5, 2).long()}, {}, ValueError, r"shape \(5, 2\)"),
        ({"tags": sparsa.eye(41)}, {}, ValueError, "a row for each node or edge"),
        ({"adj_t": torch.eye(40).to_sparse()}, {}, TypeError, "give an `edge_index`"),
    ],
)
def test_what_cannot_be_honoured_raises(changes, options, error, message):
    data = homogeneous().update(changes)
    with pytest.raises(error, match=f"neighbor sampling: .*{message}"):
        next(iter(NeighborLoader(data, **{"num_neighbors": [2]} | options)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_label_index": torch.zeros(5, 2).long()}, r"shape \(5, 2\)"),
        ({"edge_label": torch.ones(161)}, "161 items for 160 seeds"),
        ({"neg_sampling": "triplet", "neg_sampling_ratio": 1}, "not both"),
    ],
)
def test_bad_links_raise(options, message):
    with pytest.raises(ValueError, match=f"neighbor sampling: .*{message}"):
        LinkNeighborLoader(homogeneous(), [2], **options)


@pytest.mark.parametrize(
    ("loader", "seeds", "message"),
    [
        (NeighborLoader, None, "must be a type"),
        (NeighborLoader, "editor", "no nodes of type 'editor'"),
        (NeighborLoader, ("paper", torch.ones(25).bool()), "a mask of 25 for 40 nodes"),
        (LinkNeighborLoader, torch.zeros(2, 5).long(), "must be a type"),
    ],
)
def test_bad_seeds_of_a_heterogeneous_graph_raise_and_leave_it_unchanged(loader, seeds, message):
    data = heterogeneous()
    with pytest.raises(ValueError, match=f"neighbor sampling: .*{message}"):
        loader(data, [2], seeds)
    assert data.metadata() == heterogeneous().metadata()
