"""A simulated device: right answers, and what a repeated step transfers and waits for.

The device changes PyTorch for the whole process, so this file runs by itself.
"""

import copy
import gc
import re

import numpy as np
import pytest
import torch

import sparsa
import sparsa.pyg
import sparsa.torch
from sparsa._backends.portable import transfers
from sparsa._backends.torch import streams
from support.exhaustive import EXHAUSTIVE
from support.operands import assert_close
from support.simulated import DEVICE, Traffic, traffic
from support.table import TABLE, edges, linalg
from support.torch_modes import BATCHED_MODES, FIRST_ORDER, compare, prepared


def repeated(step):
    step()
    with traffic() as seen:
        step()
    return seen


def matrix(rows, columns, seed=0, layout="csr"):
    a = sparsa.random((rows, columns), 0.2, seed=seed).to_sparse(layout=layout)
    return a.to_backend("torch").to(DEVICE).requires_grad_()


def dense(*shape):
    return torch.rand(shape, dtype=torch.float64).to(DEVICE).requires_grad_()


def poisson(n):
    line = sparsa.diags([-1.0, 2.1, -1.0], [-1, 0, 1], (n, n))
    return (sparsa.kron(line, sparsa.eye(n)) + sparsa.kron(sparsa.eye(n), line)).to_backend("torch")


def largest(copies):
    return max((size for _, size in copies), default=0)


def check_traffic(op, seen):
    """What `docs/gpu.md` allows. The entries of `linalg` have small constants on the host."""
    sent, fetched = ({dtype for dtype, _ in copies} for copies in (seen.uploads, seen.downloads))
    if op in edges.OPS:
        assert seen == Traffic(uploads=[(torch.int64, 2 * edges.COUNT)]), "beyond its own edges"
    elif op.reads_values:
        assert (sent, fetched, seen.waits) == ({torch.int32}, {torch.bool}, [])
    elif op.builds_pattern or re.match("index_put|index element|index dense dims", op.name):
        assert sent <= {torch.int32}
        assert not seen.downloads + seen.waits
    elif re.fullmatch("solve (cg|bicgstab|minres|with an approximate inverse)", op.name):
        assert largest(seen.uploads) <= 6
        assert not seen.downloads
    elif op in linalg.OPS:
        assert torch.int32 not in sent
        assert re.search("solve|factorize|sample|expm|eig|svd|lstsq", op.name) or not fetched
    else:
        assert seen == Traffic()
    assert re.search("topk|argm", op.name) or not seen.sorts


@pytest.mark.parametrize("op", TABLE, ids=lambda op: op.name)
def test_the_table(op):
    turn = TABLE.index(op)
    for layout in op.layouts if EXHAUSTIVE else [(op.layouts[1:3] or op.layouts)[-(turn % 2)]]:
        _, ours, oracle, values = prepared(op, layout)

        def moved(*values, ours=ours):
            result = ours(*[value.to(DEVICE) for value in values])
            assert result.device == DEVICE
            return result.cpu()

        batched = {} if op.reads_values else {"vmap of grad": BATCHED_MODES["vmap of grad"]}
        compare(FIRST_ORDER | batched, moved, oracle, values)
        inputs = [value.to(DEVICE).requires_grad_() for value in values]

        def step(ours=ours, inputs=inputs):
            result = ours(*inputs)
            torch.autograd.grad(result, inputs, torch.ones_like(result), allow_unused=True)

        check_traffic(op, repeated(step))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GINEConv"])
def test_an_accelerated_model_on_new_edges_stays_on_the_device(name):
    import torch_geometric.nn

    inner, kind = torch.nn.Linear(4, 4), getattr(torch_geometric.nn, name)
    # PyG's own code waits for the device when it adds loops.
    options = {"add_self_loops": False} if name in ("GCNConv", "GATConv") else {}
    plain = (kind(inner) if name == "GINEConv" else kind(4, 4, **options)).double()
    ours = sparsa.pyg.accelerate(copy.deepcopy(plain)).to(DEVICE)
    for _ in range(2):
        given = [torch.rand(3000, 4).double(), torch.randint(3000, (2, 40_000))]
        given += [torch.rand(40_000, 4).double()] if name == "GINEConv" else []
        inputs = [x.to(DEVICE) for x in given]
        with traffic() as seen:
            found = ours(*inputs)
            found.sum().backward()
        assert_close(found.cpu(), plain(*given))
    assert seen == Traffic()


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_product_sends_each_index_array_once_in_32_bits(layout):
    a, x = matrix(30, 20, layout=layout), dense(20, 3)
    with traffic() as seen:
        for _ in range(2):
            (a @ x).sum().backward()
            ((a @ x[:, 0]) @ a).sum().backward()
    assert seen == Traffic(uploads=[(torch.int32, a.nnz)] * 2)
    assert not seen.sorts


def test_the_devices_have_a_budget_of_their_own():
    gc.collect()
    sparsa.clear_caches()
    first, second, x = matrix(30, 20), matrix(30, 20, 1), dense(20, 3)
    expected, budgets = (first @ x).cpu(), (sparsa.cache_info(), sparsa.cache_info(on_devices=True))
    assert budgets[1].size == 8 * first.nnz
    try:
        sparsa.set_cache_budget(8 * max(first.nnz, second.nnz), on_devices=True)
        assert sparsa.cache_info().budget == budgets[0].budget
        second @ x
        assert sparsa.cache_info(on_devices=True).size == 8 * second.nnz
        with traffic() as seen:
            found = first @ x
    finally:
        sparsa.set_cache_budget(budgets[1].budget, on_devices=True)
    assert len(seen.uploads) == 2
    assert_close(found.cpu(), expected)
    del first, second, found, expected
    gc.collect()
    assert sparsa.cache_info(on_devices=True).size == 0


class Streams:
    """Gives the device streams and the capture of graphs."""

    def __init__(self, monkeypatch):
        self.current, self.captures, self.recorded = self, False, []
        functions = {
            "current_stream": lambda device: self.current,
            "is_current_stream_capturing": lambda: self.captures,
        }
        for name, function in functions.items():
            monkeypatch.setattr(torch.simulated, name, function, raising=False)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, on: self.recorded.append(on))
        monkeypatch.setattr(streams, "_CAPTURED", {})

    def synchronize(self):
        pass


def test_indices_stay_alive_for_other_streams_and_captured_graphs(monkeypatch):
    device, a, x = Streams(monkeypatch), matrix(30, 20), dense(20, 3)
    a @ x
    assert not device.recorded
    device.current = "second"
    a @ x, a @ x
    assert device.recorded == ["second"] * 2
    device.captures = True
    a @ x
    transfers.BUDGET.shrink_to(0)
    assert [len(kept) for (kept,) in streams._CAPTURED.values()] == [a.nnz] * 2
    with pytest.raises(RuntimeError, match="once before capturing"):
        matrix(4, 20, 5) @ x


def test_dropout_in_attention_is_that_of_the_cpu():
    qkv, mask = torch.rand(3, 2, 9, 4, dtype=torch.float64), sparsa.window_mask(9, 9, 4)

    def step(qkv, **options):
        result = sparsa.attention(*qkv.requires_grad_(), mask, dropout_p=0.4, **options)
        return result, *torch.autograd.grad(result.square().sum(), qkv)

    moved = qkv.to(DEVICE)
    assert_close([x.cpu() for x in step(moved, seed=7)], step(qkv, seed=7))
    assert repeated(lambda: step(moved)) == Traffic()


@pytest.mark.parametrize("sampled", [False, True])
def test_sparse_gradients_and_their_optimiser_stay_on_the_device(sampled):
    start, tables, seen = torch.rand(200, 4, dtype=torch.float64), [], None
    for device in "cpu", DEVICE:
        batches = [
            sparsa.random((5, 200), 0.05, seed=k).to_backend("torch").to(device) for k in (0, 1)
        ]
        table = start.to(device, copy=True).requires_grad_()
        optimizer = sparsa.torch.LazyAdamW([table], lr=0.1)

        def step(batches=batches, table=table, optimizer=optimizer):
            optimizer.zero_grad()
            for a in batches:
                found = sparsa.matmul(a, table, sparse_grad=True)
                if sampled:
                    found = sparsa.sampled_matmul(found, table.T, a, sparse_grad=True).values()
                found.square().sum().backward()
            optimizer.step()

        seen = repeated(step)
        tables.append(table.detach().cpu())
    assert_close(*tables)
    assert seen == Traffic()


def test_a_jacobian_on_a_known_pattern_sends_only_the_verdict_of_its_check():
    def f(x):
        return x[1:] * x[:-1].sin()

    point = torch.rand(500, dtype=torch.float64)
    expected, x = sparsa.jacobian(f)(point), point.to(DEVICE)
    jacobian = sparsa.jacobian(f, pattern=expected.pattern)
    assert_close(jacobian(x).to("cpu"), expected)
    seen = repeated(lambda: jacobian(x))
    assert largest(seen.uploads + seen.downloads) < 50
    with pytest.raises(ValueError, match="pattern"):
        sparsa.jacobian(lambda x: f(x) + x[0], pattern=expected.pattern)(x)


@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab", "gmres"])
@pytest.mark.parametrize("has_inverse", [False, True])
def test_krylov_iterations_stay_on_the_device(method, has_inverse):
    on_host = poisson(12)
    a, b = on_host.to(DEVICE).requires_grad_(), dense(144, 2)
    inverse = ((8.4 * sparsa.eye(144) - on_host) / 4.2**2).to(DEVICE) if has_inverse else None

    def step():
        x = sparsa.linalg.solve(a, b, method, preconditioner=inverse)
        return x, *torch.autograd.grad(x.sum(), b)

    given = b.detach().cpu(), torch.ones(144, 2, dtype=torch.float64)
    expected = [torch.linalg.solve(on_host.to_dense(), each) for each in given]
    assert_close([x.cpu() for x in step()], expected, 1e-8)
    seen = repeated(step)
    assert not seen.uploads + seen.downloads
    assert len(seen.waits) < 50


@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_what_an_iteration_on_the_device_cannot_vouch_for_is_left_to_the_host(method):
    a, b = poisson(5), torch.rand(25, dtype=torch.float64)
    neumann = a - sparsa.diags([a.sum(1)], [0], a.shape)
    for matrix, given, options in (neumann, b - b.mean(), {}), (a, b, {"maxiter": 40}):
        found = sparsa.linalg.solve(matrix.to(DEVICE), given.to(DEVICE), method, **options)
        assert_close(found.cpu(), sparsa.linalg.solve(matrix, given, method, **options), 1e-8)
    for matrix, options in (neumann, {}), (a, {"maxiter": 2}), (a * np.nan, {}):
        with pytest.raises(np.linalg.LinAlgError):
            sparsa.linalg.solve(matrix.to(DEVICE), b.to(DEVICE), method, **options)


def test_only_the_factorisation_goes_to_the_host_and_its_matrix_goes_once():
    a, b = poisson(12).to(DEVICE).requires_grad_(), dense(144)
    with traffic() as seen:
        for _ in range(2):
            sparsa.linalg.solve(a, b).sum().backward()
    assert sorted(size for _, size in seen.downloads) == [144] * 4 + [a.nnz]
    with torch.no_grad():
        before = sparsa.linalg.solve(a, b)
        a.values().data.mul_(2)
        assert_close(2 * sparsa.linalg.solve(a, b).cpu(), before.cpu())
