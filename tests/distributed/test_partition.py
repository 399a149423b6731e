"""The row-partitioned product, against the dense one in a single process."""

import copy
import functools
import os
import pickle
import signal

import pytest
import torch
import torch.distributed as dist
from torch import func

import sparsa
from sparsa.torch import PartitionedMatrix
from support.operands import LAYOUTS, assert_close
from support.ranks import check_on_ranks, on_ranks
from support.training import random

# How the 6 rows of the matrix and the 12 of the operand are spread.
SPLITS = {
    "two even": ([2, 4], [6, 6]),
    "two, one empty": ([6, 0], [12, 0]),
    "three uneven": ([2, 2, 2], [1, 7, 4]),
    "three, the middle empty": ([4, 0, 2], [5, 0, 7]),
    "three, matrix and operand apart": ([0, 6, 0], [4, 0, 8]),
}
every_split = pytest.mark.parametrize("split", SPLITS.values(), ids=SPLITS)


def own(counts, rank):
    return slice(sum(counts[:rank]), sum(counts[: rank + 1]))


def share(a, rows):
    return a[..., rows, :].to_sparse(
        layout=a.layout, blocksize=a.blocksize if a.ndim == 2 else None
    )


def derivatives(product, values, x, weights):
    """The result, its gradients, and the gradients of a function of those."""
    inputs = [values.clone().requires_grad_(), x.clone().requires_grad_()]
    y = product(*inputs)
    first = torch.autograd.grad((y * weights).sin().real.sum(), inputs, create_graph=True)
    second = torch.autograd.grad(sum(grad.abs().square().sum() for grad in first), inputs)
    return y, first, second


def compare(a, x, rank, split, reduce="sum", group=None):
    rows, held = own(split[0], rank), own(split[1], rank)
    local, axis = share(a, rows), max(x.ndim - 2, 0)
    matrix = PartitionedMatrix(local, split[1][rank], group=group)
    stored = a.map_values(torch.ones_like).to_dense()

    def ours(values, x):
        return matrix.with_values(values).matmul(x, reduce)

    def whole(dense, x):
        return (
            dense * stored @ x
            if reduce == "sum"
            else sparsa.sparse_mask(dense, a).matmul(x, reduce)
        )

    def cut(array, part):
        return array[(slice(None),) * axis + (part,)]

    weights = torch.randn_like(whole(a.to_dense(), x))
    y, *grads = derivatives(ours, local.values(), cut(x, held), cut(weights, rows))
    expected, *dense_grads = derivatives(whole, a.to_dense(), x, weights)
    assert_close(y, cut(expected, rows))
    for (of_values, of_x), (of_dense, of_whole_x) in zip(grads, dense_grads, strict=True):
        assert_close(local.with_values(of_values), of_dense[..., rows, :])
        assert_close(of_x, cut(of_whole_x, held))


def values_and_gradients(rank, size, split):
    torch.manual_seed(0)
    x = torch.randn(12, 3, dtype=torch.float64)
    for layout in LAYOUTS:
        compare(random(layout), x, rank, split)
    for operand in (x[:, 0], x[:, :0], torch.stack([x, x.cos()])):
        compare(random(), operand, rank, split)
    for reduce in ("mean", "amax"):
        compare(random(), x, rank, split, reduce)
    compare(random().prune(1), x, rank, split)
    compare(random() * (1 + 2j), x * (2 - 1j), rank, split)
    compare(random(batch=(2,)), torch.stack([x, x.cos()]), rank, split)


@every_split
def test_values_and_gradients_of_both_orders(split):
    check_on_ranks(len(split[0]), values_and_gradients, split)


def transforms(rank, size, split):
    a, x = random(), torch.linspace(0, 3, 24, dtype=torch.float64).reshape(12, 2)
    rows, held = own(split[0], rank), own(split[1], rank)
    matrix = PartitionedMatrix(a[rows], split[1][rank])

    def ours(t):
        return (matrix @ (x[held] * t).sin()).square()

    def whole(t):
        return (a.to_dense() @ (x * t).sin()).square()[rows]

    t = torch.tensor([0.3, 0.7], dtype=torch.float64)
    assert_close(func.jacfwd(func.jacfwd(ours))(t), func.jacfwd(func.jacfwd(whole))(t))
    assert_close(func.vmap(ours)(t), func.vmap(whole)(t))
    assert_close(torch.compile(ours, backend="aot_eager")(t), whole(t))
    assert_close(copy.deepcopy(matrix) @ x[held], matrix @ x[held])
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(matrix)
    narrow = matrix.with_values(a[rows].values().bfloat16()) @ x[held].bfloat16()
    assert torch.equal(narrow, (a.to(torch.bfloat16) @ x.bfloat16())[rows])


def test_forward_mode_vmap_and_compilation():
    check_on_ranks(3, transforms, SPLITS["three, the middle empty"])


def with_gradients(layer, x, weights):
    x = x.clone().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad((y * weights).sum(), x)


def attention(graph, queries, x):
    """The heads come first."""
    return sparsa.attention(queries, x, x.sin(), graph)


def propagated(graph, _, x):
    """The greatest message into each row, along the graph's edges with its values."""
    edge_index, targets = graph.indices().flip(0), graph.shape[0]
    weights, rows_first = graph.to_dense()[tuple(graph.indices())], x.transpose(0, 1)
    found = sparsa.propagate(edge_index, rows_first, weights, reduce="max", dim_size=targets)
    return found.transpose(0, 1)


def layers_on_local_rows(rank, size, split):
    torch.manual_seed(0)
    rows, held = own(split[0], rank), own(split[1], rank)
    x, queries, weights = (torch.randn(2, n, 3, dtype=torch.float64) for n in (12, 6, 6))
    for layout in LAYOUTS:
        a = random(layout)
        matrix = PartitionedMatrix(share(a, rows), split[1][rank])
        used = matrix.exchange(torch.arange(12)[held])
        assert used.tolist() == share(a, rows).indices()[1].unique().tolist()
        assert torch.equal(matrix.local.to_dense(), a.to_dense()[rows][:, used])
        assert torch.equal(matrix.exchange(x.mT[..., held], dim=-1), x.mT[..., used])
        nodes_first = x.transpose(0, 1)
        assert torch.equal(matrix.exchange(nodes_first[held]), nodes_first[used])
        for layer in (attention, propagated):

            def ours(x, layer=layer, matrix=matrix):
                return layer(matrix.local, queries[:, rows], matrix.exchange(x))

            y, grad = with_gradients(ours, x[:, held], weights[:, rows])
            whole, whole_grad = with_gradients(functools.partial(layer, a, queries), x, weights)
            assert_close((y, grad), (whole[:, rows], whole_grad[:, held]))


@pytest.mark.parametrize("split", ["three, the middle empty", "three, matrix and operand apart"])
def test_layers_run_on_the_local_rows_and_the_exchanged_operand(split):
    check_on_ranks(3, layers_on_local_rows, SPLITS[split])


def subgroup(rank, size):
    group = dist.new_group([0, 2])
    if rank == 1:
        with pytest.raises(ValueError, match="rank 1 is not a member"):
            PartitionedMatrix(random(), group=group)
    else:
        torch.manual_seed(0)
        x = torch.randn(12, 3, dtype=torch.float64)
        compare(random(), x, rank // 2, SPLITS["two even"], group=group)


def test_a_group_of_some_ranks():
    check_on_ranks(3, subgroup)


def band(rank, size, height=4):
    """This rank's rows of a matrix that joins each position to the one before and after."""
    rows = torch.arange(height).repeat(3)
    cols = rows + rank * height + torch.tensor([-1, 0, 1]).repeat_interleave(height)
    inside = (cols >= 0) & (cols < size * height)
    ones = torch.ones(int(inside.sum()))
    return sparsa.coo_tensor([rows[inside], cols[inside]], ones, (height, size * height))


def traffic(rank, size):
    local = band(rank, size, 100_000).requires_grad_()
    matrix, x = PartitionedMatrix(local), torch.ones(100_000, 2, requires_grad=True)
    sent, exchange = [], dist.batch_isend_irecv

    def counted(operations):
        sent.extend(each.tensor.nbytes for each in operations if each.op is dist.isend)
        return exchange(operations)

    dist.batch_isend_irecv = counted
    (matrix @ x).sum().backward()
    neighbours = 2 if rank == 1 else 1
    assert matrix.rows_received == matrix.rows_sent == neighbours
    assert sent == [8] * (2 * neighbours)
    assert (local.grad.values() == 2).all() and (x.grad[1:-1] == 3).all()


def test_only_the_needed_rows_travel():
    check_on_ranks(3, traffic)


def disagreements(rank, size):
    def refused(own_message, others_message=None, error=ValueError):
        if rank != 1 and others_message:
            return pytest.raises(ValueError, match=others_message)
        return pytest.raises(error, match=own_message)

    local, x, odd = band(rank, size), torch.ones(4, 2), rank == 1
    with refused("rows is a Tensor", "rank 1 was given a bad argument", TypeError):
        PartitionedMatrix(x if odd else local)
    with refused("3 sparse and 0 dense dimensions"):
        PartitionedMatrix(sparsa.stack([local]))
    with refused(r"\[8, 8\] columns.* \[4, 5\]"):
        PartitionedMatrix(local, 4 + rank)
    matrix, other = PartitionedMatrix(local), PartitionedMatrix(local.tril())
    with refused(r"shape \(3, 2\), but this rank holds 4", "rank 1 was given a bad argument"):
        matrix @ (x[1:] if odd else x)
    with refused("which dimension 2 must have", "rank 1 was given a bad argument"):
        matrix.exchange(x, dim=2 if odd else 0)
    with refused("both of dimensions 0 and 1"):
        matrix.exchange(torch.ones(len(x), len(x), 2))
    with refused("neither of dimensions 0 and 1"):
        matrix.exchange(x[None] if odd else x[:, None])
    with refused("different shapes on ranks 0 and 1"):
        matrix.exchange(torch.ones(len(x), *((2, 3) if odd else (3, 2))), dim=0)
    with refused("is 2 on rank 0, but 1 on rank 1"):
        matrix @ (x[:, 1:] if odd else x)
    with refused("is float32 on rank 0, but int32 on rank 1"):
        matrix @ (x.int() if odd else x)
    with refused("requires_grad of the operand is False on rank 0, but True on rank 1"):
        matrix @ x.clone().requires_grad_(odd)
    with refused("the matrix is the one with plan"):
        (other if odd else matrix) @ x
    y = matrix @ x.requires_grad_()
    with refused("out of step", error=RuntimeError):
        y.sum().backward() if odd else matrix @ x
    assert torch.equal(matrix @ x, y)


def test_ranks_that_disagree_all_raise_and_can_go_on():
    check_on_ranks(2, disagreements)


def death(rank, size, moment):
    matrix, x = PartitionedMatrix(band(rank, size)), torch.ones(4, 2, requires_grad=True)
    y = matrix @ x

    def die(*args):
        os.kill(os.getpid(), signal.SIGKILL)

    if rank == 2:
        dist.batch_isend_irecv = die if moment == "during" else die()
    with pytest.raises(RuntimeError, match=r"PartitionedMatrix: .* may have died"):
        y.sum().backward() if moment == "backward" else (matrix @ x, matrix @ x)


@pytest.mark.parametrize("moment", ["forward", "during", "backward"])
def test_a_rank_that_dies_makes_the_others_raise(moment):
    assert on_ranks(3, death, moment) == [0, 0, -signal.SIGKILL]


def test_a_process_group_is_needed():
    with pytest.raises(RuntimeError, match="init_process_group"):
        PartitionedMatrix(random())
