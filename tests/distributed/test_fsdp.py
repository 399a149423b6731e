"""Sparse weights, inputs and outputs under FSDP2."""

import copy
import dataclasses

import torch
from torch import nn

import sparsa
from sparsa.torch import SparseLinear
from support.ranks import check_on_ranks

D = torch.tensor([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])


def shard_and_train(rank, size):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), SparseLinear(6, 5, density=0.5))
    twin, mesh, a = copy.deepcopy(model), init_device_mesh("cpu", (size,)), sparsa.to_sparse(D)
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    optimisers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, twin)]
    for _ in range(3):
        model(a * (rank + 1)).square().sum().backward()
        (sum(twin(a * (k + 1)).square().sum() for k in range(size)) / size).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
    model.load_state_dict(model.state_dict())
    torch.testing.assert_close(model(a), twin(a))


def test_fsdp_trains_sparse_weights_and_dense_ones_on_sparse_inputs():
    check_on_ranks(2, shard_and_train)


class Reweighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Linear(4, 4)

    def forward(self, a):
        return a.with_values(self.weights(a.values()).tanh())


def return_sparse_tensors(rank, size):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    twin, a = nn.Sequential(Reweighted(), Reweighted()), sparsa.to_sparse(D)
    sharded, mesh = copy.deepcopy(twin), init_device_mesh("cpu", (size,))
    for module in (*sharded, sharded):
        fully_shard(module, mesh=mesh)
    copied = nn.parallel.DistributedDataParallel(copy.deepcopy(twin), find_unused_parameters=True)
    for _ in range(2):
        (sum(twin(a * (k + 1)).sum() for k in range(size)) / size).backward()
        for model in (sharded, copied):
            model(a * (rank + 1)).sum().backward()
    expected = [x.grad for x in twin.parameters()]
    torch.testing.assert_close([x.grad.full_tensor() for x in sharded.parameters()], expected)
    torch.testing.assert_close([x.grad for x in copied.parameters()], expected)


def test_a_distributed_module_that_returns_only_a_sparse_tensor_gets_its_gradients():
    check_on_ranks(2, return_sparse_tensors)
    assert not dataclasses.is_dataclass(sparsa.to_sparse(D))
