"""Row-sparse gradients, and the optimiser that takes them."""

import copy

import numpy as np
import pytest
import torch

import sparsa
from sparsa.torch import LazyAdamW
from support.operands import LAYOUTS, Dense, M, N, Operand, Sparse, assert_close, densified

A, CUBE, HEADS = Sparse((N, M)), Sparse((2, N, M)), Sparse((N, M), batch=(2,))


def transposing(u, v, mask, **options):
    return sparsa.sampled_matmul(u, v.T, mask, **options)


PRODUCTS = {
    "table": (sparsa.matmul, A, Dense((M, 3))),
    "vector": (sparsa.matmul, CUBE, Dense((M,))),
    "tables": (sparsa.matmul, HEADS, Dense((2, M, 3))),
    "dense dimension": (sparsa.matmul, Sparse((N,), dense=(4,)), Dense((4, 3))),
    "from the left": (sparsa.matmul, Dense((3, N)), A),
    "transposed": (lambda x, a, **k: sparsa.matmul(x.t(), a, **k), Dense((N, 3)), A),
    "mean": (lambda a, x, **k: a.matmul(x, "mean", **k), A, Dense((M, 3))),
    "amax": (lambda a, x, **k: a.matmul(x, "amax", **k), A, Dense((M, 3))),
    "sampled": (transposing, Dense((N, 3)), Dense((M, 3)), A),
    "sampled heads": (sparsa.sampled_matmul, Dense((2, N, 3)), Dense((3, M)), A),
    "sampled members": (transposing, Dense((N, 3)), Dense((M, 3)), CUBE),
    "sampled sparse": (transposing, Sparse((N, 3)), Dense((M, 3)), A),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_leaves_get_the_ordinary_gradient_as_a_sparse_tensor(name, layout):
    (product, *specs), rng, found = PRODUCTS[name], np.random.default_rng(0), []
    operands = [Operand(spec, layout, rng) for spec in specs]
    for flag in (True, False):
        leaves = [torch.tensor(operand.values, requires_grad=True) for operand in operands]
        given = [operand.ours(leaf) for operand, leaf in zip(operands, leaves, strict=True)]
        result = densified(product(*given, sparse_grad=flag))
        result.sin().sum().backward()
        grads = [leaf.grad for leaf in leaves if leaf.grad is not None]
        assert sum(grad.is_sparse for grad in grads) == flag * sum(type(s) is Dense for s in specs)
        found.append([result, *[grad.to_dense() for grad in grads]])
    assert_close(*found)


def tables():
    return [torch.nn.Parameter(torch.randn(rows, 4, dtype=torch.float64)) for rows in (5, 7)]


PAIRS = sparsa.coo_tensor([[1, 1, 3], [6, 0, 6]], torch.tensor([0.0, 2, 3]).double(), (5, 7))


def loss(u, v, flag=True):
    return transposing(u, v, PAIRS, sparse_grad=flag).values().sin().sum()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.SparseAdam, torch.optim.SGD, torch.optim.Adagrad])
def test_only_touched_rows_are_held_and_pytorchs_optimisers_move_them(kind, compiled):
    u, v = tables()
    before = v.detach().clone()
    (torch.compile(loss, backend="aot_eager") if compiled else loss)(u, v).backward()
    assert [x.grad.coalesce().indices().tolist() for x in (u, v)] == [[[1, 3]], [[0, 6]]]
    with torch.sparse.check_sparse_tensor_invariants():
        kind([u, v]).step()
    assert (v != before).any(1).nonzero()[:, 0].tolist() == [0, 6]


def test_nothing_costs_the_size_of_a_table():
    huge = 2**40
    u, v = (torch.ones(1, 4).expand(huge, 4).requires_grad_() for _ in range(2))
    pairs = sparsa.coo_tensor([[3, huge - 1], [huge - 2, 5]], torch.ones(2), (huge, huge))
    total = transposing(u, v, pairs, sparse_grad=True).values().sum()
    (total + pairs[3:4].matmul(v, sparse_grad=True).sum()).backward()
    assert v.grad.coalesce().values().tolist() == [[1] * 4, [2] * 4]


def test_every_other_derivative_is_the_ordinary_one():
    u, v = tables()

    def derivatives(flag):
        (first,) = torch.autograd.grad(loss(u, v, flag), u, create_graph=True)
        (second,) = torch.autograd.grad(first.to_dense().square().sum(), v)
        hessian = torch.func.hessian(loss)(u, v, flag)
        (scaled,) = torch.autograd.grad(loss(2 * u, v, flag), u)
        (tied,) = torch.autograd.grad(loss(v[:5], v, flag), v)
        return second.to_dense(), hessian, scaled, tied

    assert_close(derivatives(True), derivatives(False))


def test_a_view_with_a_rule_or_a_hook_of_its_own_is_not_skipped():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.T)
        backward = staticmethod(lambda ctx, grad: -grad.T)

    u, v = tables()
    hooked = v.T
    hooked.register_hook(lambda grad: -grad)
    for view in (Reversed.apply(v), hooked):
        found = sparsa.sampled_matmul(u, view, PAIRS, sparse_grad=True).values().sin().sum()
        assert_close(
            torch.autograd.grad(found, v)[0], -torch.autograd.grad(loss(u, v, False), v)[0]
        )


def test_errors_name_the_shapes_given():
    u, v = tables()
    with pytest.raises(ValueError, match=r"matmul: .*\[5, 7\].*\[5, 4\]"):
        PAIRS.matmul(u, sparse_grad=True)
    with pytest.raises(ValueError, match=r"sampled_matmul: .*\[5, 4\].*\[3, 7\]"):
        transposing(u, v[:, :3], PAIRS, sparse_grad=True)


def test_numpy_passes_over_the_flag_and_jax_refuses_it():
    import jax.numpy as jnp

    plain = sparsa.eye(2)
    assert plain.matmul(np.ones(2), sparse_grad=True).tolist() == [1, 1]
    with pytest.raises(TypeError, match="matmul: sparse_grad is for PyTorch"):
        plain.matmul(jnp.ones(2), sparse_grad=True)


def test_an_exported_model_takes_the_ordinary_product():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.matrix = sparsa.torch.SparseParameter(PAIRS)

        def forward(self, x):
            return self.matrix().matmul(x, sparse_grad=True)

    x = tables()[1].detach()
    for strict in (False, True):
        assert_close(torch.export.export(Model(), (x,), strict=strict).module()(x), PAIRS @ x)


FORMS = {
    "rows": lambda x: x,
    "float32": lambda x: x.float(),
    "complex": lambda x: x * (1 + 2j),
    "by columns": lambda x: x.T.contiguous().T,
    "vector": lambda x: x[:, 0].clone(),
}


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("sparse_dim", [1, 2])
@pytest.mark.parametrize("form", FORMS)
def test_touched_rows_take_adamws_step_and_no_others_move(form, sparse_dim, maximize):
    torch.manual_seed(0)
    start, settings = FORMS[form](torch.randn(3000, 40).double()), {"maximize": maximize}
    touched = torch.randperm(3000)[:2000].sort()[0]
    table, part, dense, twin = (
        torch.nn.Parameter(x.clone()) for x in [start, *[start[touched]] * 3]
    )
    settings |= {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.5}
    ours, theirs = (
        LazyAdamW([table, dense], **settings),
        torch.optim.AdamW([part, twin], **settings),
    )
    for step in range(3):
        part.grad = dense.grad = twin.grad = grad = torch.randn_like(part)
        whole = torch.zeros_like(start).index_copy(0, touched, grad)
        table.grad = whole.to_sparse(min(sparse_dim, start.ndim))
        if step == 1:
            halves = table.grad.indices().repeat(1, 2), torch.cat([table.grad.values() / 2] * 2)
            table.grad = torch.sparse_coo_tensor(*halves, start.shape, check_invariants=True)
        ours.step()
        theirs.step()
    tolerance = 1e-5 if form == "float32" else 1e-12
    assert_close([table, dense], [start.index_copy(0, touched, part), twin], tolerance)


def test_an_idle_row_keeps_its_averages_and_autograd_sees_the_change():
    u, v = tables()
    optimiser = LazyAdamW([u, v])
    loss(u, v).backward()
    stale = u.square().sum()
    optimiser.step()
    with pytest.raises(RuntimeError, match="inplace"):
        stale.backward()
    before = copy.deepcopy([v, optimiser.state[v]["exp_avg"]])
    optimiser.zero_grad()
    sparsa.zeros((2, 7)).matmul(v, sparse_grad=True).sum().backward()
    optimiser.step()
    assert_close([v, optimiser.state[v]["exp_avg"]], before, 0)


@pytest.mark.parametrize("kind", [LazyAdamW, torch.optim.SparseAdam, torch.optim.AdamW])
def test_training_resumes_from_a_checkpoint(kind, tmp_path):
    u, v = tables()
    first, second = kind([u, v], lr=0.1), LazyAdamW([u, v])
    loss(u, v, kind is not torch.optim.AdamW).backward()
    first.step()
    torch.save(first.state_dict(), tmp_path / "state.pt")
    second.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert_close(second.state[v]["exp_avg"], 0.1 * v.grad.to_dense())
    second.step()
    assert second.state[v]["step"] == 2 and second.param_groups[0]["lr"] == 0.1
    assert copy.deepcopy(second).state_dict()["param_groups"][0]["sparsa_version"] == 1


def test_bad_settings_states_and_gradients_are_refused_and_change_nothing():
    u, v = tables()
    for settings in ({"lr": -1}, {"betas": (0.9, 1)}, {"eps": np.nan}, {"weight_decay": "0"}):
        with pytest.raises((ValueError, TypeError), match="LazyAdamW: "):
            LazyAdamW([u], **settings)
    matrix = torch.nn.Parameter(torch.eye(2).to_sparse_csr())
    optimiser, before = LazyAdamW([u, matrix]), u.detach().clone()
    state = optimiser.state_dict()
    state["param_groups"][0] |= {"sparsa_version": 2, "lr": 5}
    with pytest.raises(ValueError, match="format version is 2"):
        optimiser.load_state_dict(state)
    loss(u, v).backward()
    matrix.grad = matrix.detach()
    with pytest.raises(TypeError, match="LazyAdamW: a parameter must be dense"):
        optimiser.step()
    assert torch.equal(u, before) and optimiser.param_groups[0]["lr"] == 1e-3
