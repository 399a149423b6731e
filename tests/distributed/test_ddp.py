"""Sparse parameters under `DistributedDataParallel`."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel as DDP

import sparsa
from sparsa.torch import SparseLinear, SparseParameter, _collective, _replicas
from support.operands import assert_close
from support.ranks import check_on_ranks, on_ranks


class Product(torch.nn.Module):
    def __init__(self, columns=(0, 1)):
        super().__init__()
        self.a = SparseParameter(sparsa.coo_tensor([[0, 1], columns], torch.ones(2)))

    def forward(self, x):
        return (self.a() @ x).sum()


def average(rank, size):
    model = DDP(Product())
    model(torch.tensor([[2.0, 4], [6, 0]])[rank]).backward()
    assert model.module.a.grad.values().tolist() == [4, 2]


def test_two_ranks_average_the_gradient():
    check_on_ranks(2, average)


def trained(model, layers, batch):
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(6):
        optimiser.zero_grad()
        for layer in layers if step % 2 == 0 else []:
            layer.weight.propose(40)
        (model(batch) - batch[:, :2]).square().mean().backward()
        optimiser.step()
        for layer in layers if step % 2 == 0 else []:
            assert layer.weight.rewire(3, optimiser) == 3
    return [layer.weight() for layer in layers]


def training(rank, size, options):
    torch.manual_seed(0)
    layers = SparseLinear(8, 12, density=0.4), torch.nn.Tanh(), SparseLinear(12, 2, density=0.5)
    model, x = torch.nn.Sequential(*layers).double(), torch.randn(12, 8, dtype=torch.float64)
    alone = copy.deepcopy(model)
    torch.manual_seed(rank)
    found = trained(DDP(model, **options), model[::2], x.chunk(size)[rank])
    for ours, expected in zip(found, trained(alone, alone[::2], x), strict=True):
        assert ours.pattern == expected.pattern
        assert_close(ours.values(), expected.values())


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (2, {}),
        (3, {"gradient_as_bucket_view": True}),
        (2, {"find_unused_parameters": True}),
        (3, {"broadcast_buffers": False}),
    ],
)
def test_training_with_rewiring_matches_one_process(size, options):
    check_on_ranks(size, training, options)


def different_from_the_start(rank, size, options, compiled):
    model = Product((1, 0) if rank == size - 1 else (0, 1))
    if compiled:
        model.compile(backend="aot_eager", fullgraph=True)
    with pytest.raises(ValueError, match=f"ranks 0 and {size - 1} have different patterns in 'a'"):
        DDP(model, **options)(torch.ones(2))


@pytest.mark.parametrize(
    ("size", "options", "compiled"),
    [(2, {}, False), (3, {"broadcast_buffers": False}, False), (2, {}, True)],
)
def test_different_patterns_raise_on_every_rank(size, options, compiled):
    check_on_ranks(size, different_from_the_start, options, compiled)


def different_later(rank, size, options, loading):
    model = DDP(Product(), **options)
    model(torch.ones(2)).backward()
    if rank in loading:
        model.module.load_state_dict(Product((1, 0) if rank == loading[0] else (0, 1)).state_dict())
    # Rank 0 may only learn of it when the other has gone.
    with pytest.raises(ValueError if rank else (ValueError, RuntimeError)) as raised:
        model(torch.ones(2)).backward()
    assert "cannot be averaged" in str(raised.value) or rank == 0


@pytest.mark.parametrize(
    ("options", "loading"),
    [
        ({}, [0]),
        ({}, [1]),
        ({"find_unused_parameters": True}, [1]),
        ({"broadcast_buffers": False}, [0, 1]),
    ],
)
def test_patterns_that_diverge_later_are_never_averaged(options, loading):
    assert on_ranks(2, different_later, options, loading) == [0, 0]


def different_after_a_pass_without_gradients(rank, size, options, loading, skipping):
    model = DDP(Product(), **options)
    model(torch.ones(2)).backward()
    with torch.no_grad() if skipping == "no_grad" else model.no_sync():
        model(torch.ones(2))
    if rank == loading:
        model.module.load_state_dict(Product((1, 0)).state_dict())
    # Where ranks may skip a module, the other one only learns of it when this one has gone.
    must_tell = rank == loading or "find_unused_parameters" not in options
    with pytest.raises(ValueError, match="averaged") if must_tell else pytest.raises(RuntimeError):
        model(torch.ones(2)).backward()


@pytest.mark.parametrize(
    ("options", "loading", "skipping"),
    [
        ({}, 0, "no_grad"),
        ({}, 1, "no_sync"),
        ({"broadcast_buffers": False}, 1, "no_grad"),
        ({"find_unused_parameters": True}, 0, "no_grad"),
    ],
)
def test_different_patterns_are_not_averaged_when_buffers_are_not_synced(
    options, loading, skipping
):
    assert on_ranks(2, different_after_a_pass_without_gradients, options, loading, skipping) == [
        0,
        0,
    ]


def loading_everywhere(rank, size):
    model = DDP(Product())
    model(torch.ones(2)).backward()
    with torch.no_grad():
        model(torch.ones(2))
    model.module.load_state_dict(Product((1, 0)).state_dict())
    model(torch.tensor([[2.0, 4], [6, 0]])[rank]).backward()
    assert model.module.a.grad.values().tolist() == [2, 4]

    wrapped = DDP(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="sparsify: distributed training"):
        sparsa.torch.sparsify(wrapped.module, 0.5)


def test_all_ranks_may_load_another_pattern_but_not_prune():
    check_on_ranks(2, loading_everywhere)


def sharded(rank, size, mode):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def model_from(seed):
        torch.manual_seed(seed)
        return fully_shard(SparseLinear(6, 5, density=0.5), mesh=init_device_mesh("cpu", (size,)))

    model, x = model_from(rank if mode == "built" else 0), torch.ones(2, 6)
    if mode != "built":
        model(x).sum().backward()
        model.zero_grad()
        with torch.no_grad():
            model(x)
        other = model_from(rank if mode == "loaded" else 1)
        model.load_state_dict(other.state_dict())
    if mode == "equal":
        for _ in range(2):
            assert_close(model(x), other(x))
            for each in (model, other):
                each.zero_grad()
                each(x).sum().backward()
                torch.optim.SGD(each.parameters(), 0.1).step()
        with pytest.raises(TypeError, match="sharded"):
            model.reshard(), model.weight.propose(3)
    else:
        with pytest.raises(ValueError, match="ranks 0 and 1 have different patterns"):
            model(x)


@pytest.mark.parametrize("mode", ["built", "loaded", "equal"])
def test_fsdp_joins_the_shards_of_one_pattern_only(mode):
    check_on_ranks(2, sharded, mode)


def resizing(rank, size):
    model, state = DDP(Product()), SparseParameter(sparsa.to_sparse(torch.ones(2, 2))).state_dict()
    with pytest.raises(RuntimeError, match="load before wrapping"):
        model.module.a.load_state_dict(state)
    model(torch.tensor([[2.0, 4], [6, 0]])[rank]).backward()
    assert model.module.a.grad.values().tolist() == [4, 2]


def test_a_wrapped_parameter_cannot_change_its_count():
    check_on_ranks(2, resizing)


def different_rewiring(rank, size):
    model = DDP(Product())
    for candidates, count, name in ((rank, 1, "candidates"), (0, rank, "counts")):
        model.module.a.propose(sparsa.coo_tensor([[candidates], [1 - candidates]], [1], (2, 2)))
        model(torch.ones(2)).backward()
        with pytest.raises(ValueError, match=f"rewire: ranks 0 and 1 have different {name}"):
            model.module.a.rewire(count, None)


def test_ranks_must_rewire_alike():
    check_on_ranks(2, different_rewiring)


@pytest.mark.parametrize(
    ("config", "given", "chosen"),
    [
        ("cuda:nccl", "cpu", "cuda"),
        ("cuda:nccl", "cuda:1", "cuda:1"),
        ("cpu:gloo,cuda:nccl", "cuda:1", "cpu"),
    ],
)
def test_ranks_communicate_on_a_device_that_their_group_supports(
    config, given, chosen, monkeypatch
):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: config)
    assert _collective._device_for_messages(None, torch.device(given)) == torch.device(chosen)


def test_on_an_accelerator_only_the_first_check_of_a_pattern_synchronises(monkeypatch):
    done = []
    event = SimpleNamespace(record=done.clear, query=lambda: bool(done))
    monkeypatch.setattr(_replicas, "_event", lambda device: event)
    assert _replicas._differs(torch.ones(8), torch.zeros(8))

    own, answers = torch.zeros(8), []
    for buffer, has_caught_up in [(0, True), (1, True), (1, False), (1, True)]:
        done[:] = [True] * has_caught_up
        answers.append(_replicas._differs(torch.full((8,), buffer), own))
    assert answers == [False, False, False, True]
