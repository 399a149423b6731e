"""Sparse tensors in PyTorch's autograd graph."""

import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sparsa
from support.operands import assert_close
from support.torch_samples import DENSE, X, matrix


def test_values_changed_in_place_raise():
    a = matrix()
    total = (a @ X.clone().requires_grad_()).sum()
    with torch.no_grad():
        a.values().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_results_may_be_changed_in_place():
    a = matrix()
    for result in (a @ X, X @ a, a.to_dense(), a.sum(0)):
        result.relu_().sum().backward()
    dense = DENSE.clone().requires_grad_()
    sum(y.relu().sum() for y in (dense @ X, X @ dense, dense, dense.sum(0))).backward()
    assert_close(a.grad, dense.grad * (DENSE != 0))


def test_gradients_and_operands_with_any_strides():
    values = (DENSE + 1j * DENSE.square()).requires_grad_()
    a, x = sparsa.to_sparse(values), X.to(torch.complex128)
    wide = torch.arange(36.0).reshape(6, 6).to(torch.complex128)
    for operand in (x.T, x.conj(), wide[::2, 1::2], x[:1].expand(3, 3), x[:, :0]):
        for grad in (x[0, 0].expand(operand.shape), (operand * 1j).conj(), operand._neg_view()):
            found, expected = (
                torch.autograd.grad(m @ operand, values, grad, retain_graph=True)[0]
                for m in (a, values)
            )
            assert_close(found, expected * (DENSE != 0))
    backwards = X.numpy()[::-1, ::-1]
    assert_close(matrix() @ backwards, DENSE.numpy() @ backwards)


def test_zero_tensors_without_storage_are_read_as_zeros():
    a, x = matrix(), X.clone().requires_grad_()
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    for product in (lambda: a @ x, lambda: x @ a, lambda: a.sum(0), lambda: a @ zeros):
        y = product()
        # NumPy would hand out this block again.
        np.full(y.shape, 7.0)
        # The second gradient is a view that starts inside the memory which is not there.
        for whole in (y, torch.cat([torch.ones_like(y), y])):
            (grad,) = torch.autograd.grad(whole.sgn().sum(), a.values(), retain_graph=True)
            assert not grad.any()
    np.full(zeros.shape, 7.0)
    assert not (a @ zeros).any() and not (a @ zeros[1]).any()


def test_a_sparse_gradient_from_torch_is_accepted():
    a = matrix()
    F.embedding(torch.tensor([1]), a @ X, sparse=True).sum().backward()
    assert_close(a.grad[1], X.sum(1) * (DENSE[1] != 0))


def test_changing_a_numpy_constant_does_not_change_the_gradient():
    a, buffer = matrix(), np.ones(3)
    y = a @ buffer
    buffer[:] = 5
    y.sum().backward()
    assert a.grad.values().tolist() == [1] * a.nnz

    constant, x = sparsa.to_sparse(DENSE.numpy()), X[0].clone().requires_grad_()
    y = constant @ x
    constant.values()[:] = 0
    y.sum().backward()
    assert_close(x.grad, DENSE.sum(0))


def test_a_constructor_that_requires_grad_keeps_the_tangent():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(X[0], X[1])
        a = sparsa.coo_tensor([[0, 1, 2]], dual, requires_grad=True)
        assert a.requires_grad
        assert_close(torch.autograd.forward_ad.unpack_dual(a.values()).tangent, X[1])


def test_settings_that_have_no_derivative_refuse_tensors():
    one = torch.ones((), requires_grad=True)
    for call in (lambda a: a.add(a, alpha=one), lambda a: a.sub(a, alpha=one)):
        with pytest.raises(TypeError, match="alpha is a Tensor"):
            call(matrix())
    with pytest.raises(TypeError, match="p is a Tensor"):
        matrix().norm(2 * one)


def step(a, x):
    y = a.softmax(1) @ x
    return [array.numpy(force=True) for array in (y, *torch.autograd.grad(y, (a.values(), x), y))]


@pytest.mark.parametrize("step", [operator.iadd, operator.isub, operator.imul, operator.itruediv])
def test_an_augmented_assignment_never_pretends_to_update_a_leaf(step):
    a = matrix()
    with torch.no_grad(), pytest.raises(TypeError, match=r"values\(\)"):
        step(a, X)
    assert_close(step(a, X), step(DENSE.clone(), X))
    assert_close(step(a.detach(), X), step(DENSE.clone(), X))
    assert_close(a, DENSE)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="an older PyTorch does not pass it on to us")
def test_backward_takes_sparse_outputs_and_inputs():
    a, x = matrix(), X.clone().requires_grad_()
    with pytest.raises(TypeError, match="leaves in a list"):
        (a @ x).sum().backward(inputs=a)
    (a @ x).sum().backward(inputs=[a])
    assert x.grad is None
    assert_close(a.grad, X.sum(1) * (DENSE != 0))
    a.grad = None
    torch.autograd.backward(a * a, X)
    assert_close(a.grad, 2 * DENSE * X)


def test_grad_takes_sparse_inputs_and_cotangents():
    a, x = matrix(), X.clone().requires_grad_()
    assert_close(torch.autograd.grad(a @ x, [a, x], a.detach())[1], DENSE.T @ DENSE)
