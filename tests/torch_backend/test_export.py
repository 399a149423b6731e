"""Graphs that stand alone: `torch.export`, saved and loaded elsewhere."""

import gc
import io

import numpy as np
import pytest
import torch

import sparsa
from sparsa.torch import SparseLinear, SparseParameter
from support import STORED, table
from support.exhaustive import EXHAUSTIVE, sampled
from support.fresh import run_fresh
from support.operands import LAYOUTS, assert_close, densified
from support.table import share_of_the_table

D = [[2.0, 0, -1], [0, 0, 0], [4, 3, 0]]

MODULE = """
    class Product(torch.nn.Module):
        def __init__(self, rows, softmax=False):
            super().__init__()
            self.softmax = softmax
            self.weight = sparsa.torch.SparseParameter(sparsa.to_sparse(torch.tensor(rows)))

        def forward(self, x):
            a = self.weight()
            return (a * a.softmax(1) if self.softmax else a) @ x

    x = torch.tensor([1.0, 10])
"""

SAVE = """
    # The first compilation of the process meets NumPy's values.
    d = sparsa.to_sparse([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])
    found = torch.compile(lambda x: d @ x, backend="aot_eager")(torch.ones(3, 3).double())
    assert found[:, 0].tolist() == [1, 0, 7]

    for k in range(4):
        program = torch.export.export(Product([[2.0, 0], [0, 3]], k > 1), (x,), strict=k % 2 == 1)
        gc.collect()
        assert program.module()(x).tolist() == [2, 30]
        torch.export.save(program, f"{sys.argv[1]}/{k}.pt2")
"""

LOAD = """
    def check():
        for k in range(4):
            module = torch.export.load(f"{sys.argv[1]}/{k}.pt2").module()
            y = module(torch.tensor([1.0, 10]))
            assert y.tolist() == [2, 30]
            y.sum().backward()
            assert [p.grad.tolist() for p in module.parameters()] == [[1, 10]]

    check()
    import sparsa.torch
"""


@sampled("imports", ["sparsa, torch", "torch, sparsa"], default=["sparsa, torch"])
def test_a_saved_graph_keeps_its_own_pattern_in_another_process(imports, tmp_path):
    run_fresh(MODULE + SAVE, tmp_path, imports=f"{imports}, sparsa.torch, gc")
    other = """
    other = torch.export.export(Product([[0.0, 5], [7, 0]]), (x,))
    check()
    assert other.module()(x).tolist() == [50, 7]
    """
    run_fresh(LOAD + MODULE + other, tmp_path, imports=imports)


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    del program
    gc.collect()
    sparsa.clear_caches()
    file.seek(0)
    return torch.export.load(file).module()


class Function(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, *inputs):
        return self.f(*inputs)


# A strict export is slow, since it runs Dynamo. `test_compile` puts the whole table through that.
STRICT = ("coo", "csc", "bsc") if EXHAUSTIVE else ("csc",)


@pytest.mark.parametrize(("layout", "strict"), [(layout, layout in STRICT) for layout in LAYOUTS])
def test_the_table_is_exported_with_its_gradients(layout, strict, monkeypatch):
    # An older Dynamo breaks the graph at `@` between two sparse tensors.
    strict = strict and torch.__version__ >= "2.16"
    if strict:
        table.linalg.use_torch_constants(monkeypatch)
    cases = share_of_the_table(layout)
    values = [[torch.tensor(x.values, requires_grad=True) for x in xs] for _, xs in cases]
    inputs = [
        [x.ours(v) for x, v in zip(xs, vs, strict=True)]
        for (_, xs), vs in zip(cases, values, strict=True)
    ]
    functions = [op.ours for op, _ in cases]
    model = Function(lambda inputs: [f(*inputs[k]) for k, f in enumerate(functions)])
    program = torch.export.export(model, (inputs,), strict=strict)
    results = [densified(result) for result in reloaded(program)(inputs)]
    for (op, operands), leaves, result in zip(cases, values, results, strict=True):
        ends = [result, op.functions(operands)[1](*leaves)]
        grads = [torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True) for y in ends]
        assert_close([ends[0], grads[0]], [ends[1], grads[1]], note=op.name)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_takes_any_batch_and_trains(strict):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        SparseLinear(6, 5, density=0.5), torch.nn.Tanh(), SparseLinear(5, 2, density=0.7)
    )
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model, (torch.rand(4, 6),), dynamic_shapes=batch, strict=strict)
    loaded, x = reloaded(program), torch.rand(9, 6)
    grads = [torch.autograd.grad(m(x).sin().sum(), [*m.parameters()]) for m in (loaded, model)]
    named = [
        {name: grad for (name, _), grad in zip(m.named_parameters(), each, strict=True)}
        for m, each in zip((loaded, model), grads, strict=True)
    ]
    torch.testing.assert_close(*named)
    torch.testing.assert_close(reloaded(program.run_decompositions())(x), model(x))
    single = reloaded(torch.export.export(model, (x[0],), strict=strict))
    torch.testing.assert_close(torch.vmap(single)(x), model(x))


@pytest.mark.parametrize("strict", [False, True])
def test_an_assembly_and_a_solve_are_exported(strict):
    assembly = sparsa.Assembly([[0, 1, 0, 1, 0], [0, 1, 0, 0, 1]], (2, 2), layout="csr")
    model = Function(lambda v, b: sparsa.linalg.solve(assembly(v), b))
    v, b = torch.tensor([1.0, 3, 1, 1, 1], requires_grad=True), torch.rand(2, 3)
    shapes = torch.export.ShapesCollection()
    shapes[b] = {1: torch.export.Dim("columns")}
    program = torch.export.export(model, (v, b), dynamic_shapes=shapes, strict=strict)
    b = torch.rand(2, 5)
    ends = [reloaded(program)(v, b), torch.linalg.solve(assembly(v).to_dense(), b)]
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), v)) for y in ends])


def test_numpy_values_are_exported_unless_that_is_strict():
    a, x = sparsa.to_sparse(D), torch.ones(3)
    model = Function(lambda x: a @ x)
    assert reloaded(torch.export.export(model, (x,)))(x).tolist() == [1, 0, 7]
    with pytest.raises(Exception, match="would save zeros for NumPy's values"):
        torch.export.export(model, (x,), strict=True)


def test_an_exported_graph_refuses_an_input_with_another_pattern():
    a, x = sparsa.to_sparse(torch.tensor(D)), torch.ones(3)
    module = reloaded(torch.export.export(Function(lambda a, x: a @ x), (a, x)))
    assert module(a * 2, x).tolist() == [2, 0, 14]
    with pytest.raises(ValueError, match="Pattern"):
        module(a.T, x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no `jit.trace`")
def test_jit_trace_is_refused_by_name():
    weight = SparseParameter(sparsa.to_sparse(torch.tensor(D)), requires_grad=False)
    for model in (Function(lambda x: weight() @ x), SparseLinear(3, 3, density=0.5)):
        with pytest.raises(RuntimeError, match=r"torch\.jit\.trace cannot.*torch\.export"):
            torch.jit.trace(model, torch.ones(3, 3))


def test_a_damaged_or_later_description_is_refused():
    a = sparsa.to_sparse(torch.tensor(D))
    program = torch.export.export(Function(lambda x: a @ x), (torch.ones(3),))
    (node,) = [n for n in program.graph.nodes if n.target is torch.ops.sparsa.call.default]
    text, sizes, shapes = node.args[:3]
    (pattern,) = [x for x in program.constants.values() if x.dtype == torch.int64]

    def run(text=text, sizes=sizes, pattern=pattern):
        inputs = [a.values(), torch.ones(3)]
        return torch.ops.sparsa.call(text, sizes, shapes, [pattern], inputs, None, False)[0]

    assert run().tolist() == [1, 0, 7]
    with pytest.raises(ValueError, match="version"):
        run(text.replace('"version":1', '"version":2'))
    damaged = [{"text": text[:end]} for end in range(len(text))]
    damaged += [{"sizes": sizes[:-1]}, {"sizes": np.add(sizes, 1).tolist()}]
    damaged += [{"pattern": pattern[:end].clone()} for end in range(len(pattern))]
    for arguments in damaged:
        with pytest.raises((ValueError, IndexError)):
            run(**arguments)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="PyTorch reads no later archive")
def test_a_graph_of_the_first_format_opens():
    module = torch.export.load(STORED / "graph-1.pt2").module()
    w = torch.tensor([[2.0, 0, -1], [0, 5, 0], [4, 3, 6]], requires_grad=True)
    x, shares = (
        torch.tensor([[1.0, 2], [3, 1], [2, 5]]),
        w.masked_fill(w == 0, -torch.inf).softmax(1),
    )
    found = [densified(y) for y in module(sparsa.to_sparse(w.detach().tril()), x)]
    expected = [
        w @ x,
        w.inverse() @ x,
        (shares[..., None] * x).amax(1),
        (w.detach().tril() @ w)[1:, ::2],
    ]
    torch.testing.assert_close(found, expected)
    sum(y.sum() for y in found + expected).backward()
    torch.testing.assert_close(next(module.parameters()).grad, w.grad[w != 0])


U = torch.linspace(-1, 2, 12, dtype=torch.float64)


class Derivative(torch.nn.Module):
    """Of a function that captures a parameter and a sparse matrix, and detaches one factor."""

    def __init__(self, mode):
        super().__init__()
        self.weight = torch.nn.Parameter(U.cos())
        matrix = sparsa.random((len(U), len(U)), 0.2, seed=0).to_backend("torch").double()

        def f(u):
            return (u * self.weight).tanh() * u.roll(1).detach() + (matrix @ u) ** 2 + u.mean()

        def energy(u):
            return f(u).square().sum()

        self.of = sparsa.jacobian(f, mode=mode) if mode else sparsa.hessian(energy)

    def forward(self, u):
        return self.of(u) @ u


@pytest.mark.parametrize("mode", ["forward", "reverse", None])
def test_an_exported_jacobian_or_hessian_trains(mode):
    model, file = Derivative(mode), io.BytesIO()
    model(U)
    torch.export.save(torch.export.export(model, (U,)), file)
    file.seek(0)
    u, results = U.sin().requires_grad_(), []
    for module in (torch.export.load(file).module(), model):
        y = module(u)
        grads = torch.autograd.grad(y.square().sum(), [u, module.weight])
        results.append(torch.cat([y.detach(), *grads]))
    assert_close(*results)


def test_what_an_export_would_lose_is_refused():
    class Calling(torch.nn.Module):
        def forward(self, u):
            return f(u)

    J, H = sparsa.jacobian(torch.tanh, mode="reverse"), sparsa.hessian(lambda u: u.tanh().sum())
    # Its derivative has no batched form.
    eye = torch.eye(len(U), dtype=U.dtype).to_sparse()
    plain = sparsa.jacobian(lambda u: torch.sparse.mm(eye, u[:, None])[:, 0], mode="reverse")
    for f, strict, message in [
        (lambda u: plain(u) @ u, False, "derivatives `torch.func` takes"),
        (lambda u: J(u) @ u, True, "jacobian: a strict export"),
        (lambda u: H(u) @ u, True, "hessian: a strict export"),
        (lambda u: sparsa.vjp(torch.tanh, u)[1](u), False, "vjp: torch.export"),
        (lambda u: sparsa.linalg.root(lambda x: x**3 + x - u, u), False, "root: torch.export"),
    ]:
        f(U)
        with pytest.raises(Exception, match=message):
            torch.export.export(Calling(), (U,), strict=strict)


def test_the_first_call_of_a_loaded_program_may_be_under_a_transform():
    layer, x, file = SparseLinear(4, 3, density=0.5), torch.rand(2, 4), io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,)), file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    assert_close(torch.func.jacrev(loaded)(x), torch.func.jacrev(layer)(x))
