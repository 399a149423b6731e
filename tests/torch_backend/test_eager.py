"""The fast path for plain tensors, and the tensors that it must leave to the general route."""

import pytest
import torch

import sparsa
from sparsa._backends.torch import autograd, kernel

DENSE = torch.tensor([[0.0, 2.0, 0.0], [-3.0, 0.0, 5.0], [0.0, 0.0, 0.0], [1.0, 4.0, 0.0]])


def escaped(x):
    """`x` in the wrapper of a transform that has ended."""
    kept = []
    torch.func.grad(lambda y: (kept.append(y), y.sum())[1])(x)
    return kept[0].detach()


def misaligned(x):
    memory = bytearray(1) + x.numpy().tobytes()
    return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape)


DISGUISES = {
    "plain": lambda x: x,
    "offset": lambda x: torch.cat([x, x])[len(x) :],
    "strided": lambda x: torch.stack([x, -x], -1)[..., 0],
    "negated": lambda x: torch._neg_view(-x),
    "misaligned": misaligned,
    "escaped": escaped,
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("columns", [(), (1,), (5,), (0,)])
def test_any_memory_gives_the_dense_answer(disguise, columns):
    torch.manual_seed(0)
    a = sparsa.to_sparse(DENSE, layout="csr")
    plain = a.values(), torch.randn(3, *columns), torch.randn(4, *columns)
    dense, x = DENSE.clone().requires_grad_(), plain[1].clone().requires_grad_()
    da, dx = torch.autograd.grad(dense @ x, (dense, x), plain[2])
    expected = DENSE @ plain[1], da[DENSE != 0], dx
    for which in range(3):
        for wanted in ([0], [1], [0, 1]):
            arrays = [
                DISGUISES[disguise](t.clone()) if k == which and t.numel() else t.clone()
                for k, t in enumerate(plain)
            ]
            leaves = [arrays[k].requires_grad_() for k in wanted]
            y = a.with_values(arrays[0]) @ arrays[1]
            found = y, *torch.autograd.grad(y, leaves, arrays[2])
            torch.testing.assert_close(found, (expected[0], *[expected[k + 1] for k in wanted]))


def test_gradients_of_any_kind():
    a, x = sparsa.to_sparse(DENSE), torch.ones(3, 2, requires_grad=True)
    grads = torch.arange(24.0).view(3, 4, 2)

    def pull(grad, **options):
        return torch.autograd.grad(a @ x, x, grad, **options)[0]

    torch.testing.assert_close(pull(grads, is_grads_batched=True), DENSE.T @ grads)
    torch.testing.assert_close(pull(grads[0].to_sparse()), DENSE.T @ grads[0])
    assert not pull(torch._efficientzerotensor((4, 2))).any()
    torch.testing.assert_close((a @ x.detach().to_sparse()).to_dense(), DENSE @ x)


@pytest.mark.skipif(kernel.NATIVE is None, reason="this PyTorch has no table of DLPack functions")
def test_the_fast_path_is_taken_and_its_result_is_an_ordinary_tensor(monkeypatch):
    a = sparsa.to_sparse(DENSE).requires_grad_()
    with monkeypatch.context() as patch:
        patch.delattr(autograd, "run")
        y = a @ torch.ones(3)
    assert "Record" in y.grad_fn.name() and y.is_contiguous()
    y.mul_(2).sum().backward()
    assert a.grad.values().tolist() == [2.0] * a.nnz
