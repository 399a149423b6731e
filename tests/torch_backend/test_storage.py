"""Operands whose storage is freed or expanded, and results whose storage will be resized."""

import numpy as np
import pytest
import torch

import sparsa
from sparsa._backends.torch import expanded, kernel, storage

A = sparsa.diags([torch.arange(1.0, 9), torch.ones(7)], [0, 1], layout="csr")


@pytest.fixture(params=["native", "through NumPy", "portable"])
def route(request, monkeypatch):
    if request.param == "through NumPy":
        monkeypatch.setattr(kernel, "NATIVE", None)
    monkeypatch.setattr(kernel, "PORTABLE_ON_CPU", request.param == "portable")


def shrunk(tensor, offset, lost, arrange=torch.detach):
    """A copy at an `offset` in a storage that has `lost` so many elements, or else all."""
    whole = torch.cat([tensor.new_zeros(offset), tensor.flatten()])
    view = arrange(whole[offset:].view(tensor.shape))
    whole.untyped_storage().resize_((whole.numel() - lost) * whole.itemsize if lost else 0)
    return view


@pytest.mark.parametrize(("offset", "lost"), [(0, 0), (1000, 0), (0, 1), (5, 1)])
def test_an_operand_beyond_its_storage_is_refused(offset, lost, route, tmp_path):
    x, B = shrunk(torch.ones(8, 8), offset, lost), A.with_values(shrunk(A.values(), offset, lost))
    by_columns = shrunk(torch.ones(8, 8), offset, lost, torch.t)
    index = shrunk(torch.tensor([[0, 1], [1, 0]]), offset, lost)
    for call in [
        lambda: A @ x,
        lambda: A @ by_columns,
        lambda: A.double() @ x,
        lambda: A * x,
        lambda: x < A,
        lambda: A.logical_and(x),
        lambda: A.add(x, alpha=2),
        lambda: A.index_put((slice(None),), x),
        lambda: torch.vmap(lambda v: A @ v)(x),
        lambda: torch.func.grad(lambda v: (A @ v).sum())(x),
        lambda: sparsa.to_sparse(x),
        lambda: sparsa.coo_tensor(index, torch.ones(2)),
        lambda: sparsa.coo_tensor([[0] * 8], x, dtype=torch.float64),
        lambda: A[index],
        lambda: A.masked_fill(shrunk(torch.eye(8) > 0, offset, lost), 1.0),
        lambda: sparsa.sparse_mask(A, A.with_values(shrunk(A.values() > 2, offset, lost))),
        lambda: B @ torch.ones(8),
        lambda: B + B,
        lambda: B * 2,
        lambda: sparsa.linalg.solve(B, torch.ones(8)),
        lambda: sparsa.save(tmp_path / "a.npz", B),
        *[B.to_dense, B.sum, B.abs, B.norm, B.clone, B.double, B.prune, B.any, B.to_scipy],
        B.to_torch_sparse,
    ]:
        with pytest.raises(RuntimeError, match=r"freed or shrunk|out of bounds for storage"):
            call()
    assert B.shape == (8, 8)


def test_a_saved_operand_must_be_back_for_the_backward_pass(route):
    B, x = A.clone().requires_grad_(), torch.ones(20)[12:]
    loss = (B @ x).sum()
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="freed or shrunk"):
        loss.backward(retain_graph=True)
    x.untyped_storage().resize_(80)
    x.data.fill_(3)
    loss.backward()
    assert B.grad.values().tolist() == [3] * B.nnz


@pytest.mark.parametrize("width", [2, 2**14])
def test_the_storages_of_results_and_gradients_can_be_resized(width, route):
    for _ in range(2):
        B, x = A.clone().requires_grad_(), torch.ones(8, width, requires_grad=True)
        y = B @ x
        y.sum().backward()
        heads = x.view(8, 2, -1).transpose(0, 1)
        sparse = [B + B.T, B.grad, sparsa.random(9, 0.5, device="cpu"), sparsa.to_sparse(x)]
        sparse += [sparsa.eye(3).to_backend("torch"), sparsa.coo_tensor([[0]], [1.0], device="cpu")]
        dense = [y, x.grad, x.T @ B, sparsa.attention(heads, heads, heads, A), A.indices()]
        for result in [*dense, A.argmax(1), *[each.values() for each in sparse]]:
            memory, before = result.untyped_storage(), result.detach().clone()
            assert memory.nbytes() == result.nbytes
            assert memory.resize_(0).nbytes() == 0
            memory.resize_(result.nbytes)
            assert torch.equal(result.data.copy_(before), before)


@pytest.mark.skipif(storage.recycle is None, reason="this PyTorch cannot move memory")
def test_only_memory_that_nothing_holds_is_reused():
    sparsa.clear_caches()
    x = torch.ones(8, 2**14)
    expected = A.to_dense() @ x
    address = (A @ x).data_ptr()
    assert sparsa.cache_info()[0] >= x.nbytes and (A @ x).data_ptr() == address
    held = [(A @ x)[1:], (A @ x).untyped_storage(), (A @ x).numpy(), np.from_dlpack(A @ x)]
    assert all(torch.equal(A @ -x, -expected) for _ in range(6))
    held[1] = torch.empty(0).set_(held[1]).view(8, -1)
    assert all(np.array_equal(each[-1], expected[-1]) for each in held)
    del held
    assert (A @ x).untyped_storage().resizable()
    sparsa.clear_caches()
    assert sparsa.cache_info()[0] == 0


READERS = {
    "mul": lambda x: A * x,
    "div": lambda x: A / x,
    "sparse_mask": lambda x: sparsa.sparse_mask(x, A > 2),
    "sampled_add": lambda x: sparsa.sampled_add(x, x, A.pattern),
    "where": lambda x: sparsa.where(A > 2, x, 0),
    "bias": lambda x: sparsa.attention(*[A.to_dense() / 8] * 3, A, bias=x),
    "also dense": lambda x: (A * x).to_dense() + x + (x * A.T).to_dense(),
    "twice expanded": lambda x: A * x.expand(3, *x.shape),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("shapes", [[(8,), (8, 8)], [(8, 1), (8, 8)], [(), (2, 8, 8)]])
def test_an_expanded_operand_has_the_derivatives_of_its_copy(name, shapes, monkeypatch):
    monkeypatch.setattr(expanded, "_LARGE", 0)
    base = torch.rand(shapes[0], dtype=torch.float64).add(1).requires_grad_()

    def derivatives(x):
        loss = READERS[name](x).square().sum()
        (first,) = torch.autograd.grad(loss, base, create_graph=True)
        return loss, first, *torch.autograd.grad(first.sin().sum(), base)

    x = base.expand(shapes[1])
    torch.testing.assert_close(derivatives(x), derivatives(x.clone()))


def test_the_full_gradient_of_a_large_expanded_operand_must_be_asked_for(monkeypatch):
    monkeypatch.setattr(expanded, "_LARGE", 0)
    x = torch.ones(8, requires_grad=True).expand(8, 8)
    with pytest.raises(TypeError, match="retain_grad"):
        torch.autograd.grad((A * x).sum(), x)[0].norm()
    x.retain_grad()
    assert torch.equal(torch.autograd.grad((A * x).sum(), x)[0], A.to_dense())


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_few_elements_are_read_at_any_strides(backend):
    rng = np.random.default_rng(0)
    mask = sparsa.random((30, 40), 0.01, seed=0).to_backend(backend)
    base = rng.integers(1, 99, (3, 60, 60, 2)).astype("float64")
    base = torch.from_numpy(base) if backend == "torch" else base
    stored, xp = np.asarray(mask.to_dense() != 0), torch if backend == "torch" else np
    for x, twin in [
        (base[:, ::2, 5:45, 1], stored),
        (base[0, :40, :30, 0].T, stored),
        (base[1, :30, :40], stored[..., None]),
        (xp.broadcast_to(base[:, :1, :40, 0], (2, 3, 30, 40)), stored),
    ]:
        assert np.array_equal(sparsa.sparse_mask(x, mask).to_dense(), np.asarray(x) * twin)


D = torch.tensor([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])


def test_the_storage_of_an_operand_stays_resizable():
    x, index, a = torch.rand(3, 3), torch.tensor([2, 0]), sparsa.to_sparse(D).clone()
    results = [x @ a, a.double() @ x, a[index], sparsa.to_sparse(x), a.prune(1), repr(a)]
    results += [a.to_scipy(), a.to_backend("numpy"), sparsa.coo_tensor(index, x[0, :2])]
    assert all(tensor.untyped_storage().resizable() for tensor in (x, index, a.values()))
