"""`torch.compile`."""

import gc
import operator

import pytest
import torch

import sparsa
from support import table
from support.exhaustive import EXHAUSTIVE, sampled
from support.fresh import run_fresh
from support.operands import LAYOUTS, assert_close, densified
from support.table import TABLE


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def matrix(seed, layout="csr", count=None):
    generator = torch.Generator().manual_seed(seed)
    places = torch.randperm(16, generator=generator)[: count or 6]
    values = torch.rand(len(places), generator=generator, dtype=torch.float64)
    tensor = sparsa.coo_tensor([places // 4, places % 4], values, (4, 4))
    return tensor.to_sparse(layout=layout).requires_grad_()


X = torch.arange(16.0, dtype=torch.float64).reshape(4, 4).cos()


def counter():
    """A list, and a backend that adds to it each graph that it compiles."""
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return graphs, counting


def check_table(ops, layout, **options):
    cases = []
    for op in ops:
        operands = op.operands(layout)
        values = [torch.tensor(operand.values, requires_grad=True) for operand in operands]
        inputs = [operand.ours(v) for operand, v in zip(operands, values, strict=True)]
        cases.append((op, inputs, values, op.functions(operands)[1]))
    functions = [op.ours for op in ops]

    @torch.compile(**options)
    def everything(inputs):
        return [f(*inputs[k]) for k, f in enumerate(functions)]

    results = [densified(result) for result in everything([case[1] for case in cases])]
    sum(result.sin().sum() for result in results).backward()
    for (op, _, values, oracle), result in zip(cases, results, strict=True):
        expected = oracle(*values)
        grads = torch.autograd.grad(expected.sin().sum(), values, materialize_grads=True)
        found = [torch.zeros_like(v) if v.grad is None else v.grad for v in values]
        assert_close([result, found], [expected, grads], note=op.name)


TRACEABLE = [op for op in TABLE if not op.builds_pattern]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_table_in_one_full_graph(layout):
    """A graph sees only operators and shapes, so each operation is compiled in one layout, and a
    fifth of them by Inductor. With `SPARSA_EXHAUSTIVE=1` all go through Inductor, and through
    AOTAutograd in every layout."""
    generated = TRACEABLE[LAYOUTS.index(layout) :: len(LAYOUTS)]
    # An older Dynamo breaks the graph at `@` between two sparse tensors.
    whole = torch.__version__ >= "2.16"
    backend = "inductor" if EXHAUSTIVE or layout == "csr" else "aot_eager"
    check_table(generated, layout, fullgraph=whole, backend=backend)
    if EXHAUSTIVE:
        torch.compiler.reset()
        others = [op for op in TRACEABLE if op not in generated]
        check_table(others, layout, fullgraph=whole, backend="aot_eager")


@pytest.mark.parametrize(("backend", "first"), [("eager", 0), ("aot_eager", 12)])
def test_the_table_in_forward_mode_within_a_graph(backend, first, monkeypatch):
    """A graph enters forward mode without telling Python. Every twelfth operation is sampled."""
    # Under a transform, Dynamo fails its own guard on a NumPy array that is captured.
    table.linalg.use_torch_constants(monkeypatch)
    for k, op in enumerate(TRACEABLE if EXHAUSTIVE else TRACEABLE[first::24]):
        operands = op.operands(LAYOUTS[k % len(LAYOUTS)])
        values = tuple(torch.tensor(operand.values) for operand in operands)
        ours, tangents = op.functions(operands)[0], tuple(v.cos() for v in values)
        inputs = [operand.ours(v) for operand, v in zip(operands, values, strict=True)]

        def f(*values, inputs=inputs, function=op.ours):
            pairs = zip(inputs, values, strict=True)
            own = [a.with_values(v) if isinstance(a, sparsa.SparseTensor) else v for a, v in pairs]
            return densified(function(*own)) * 1.0

        torch.compiler.reset()
        found = torch.compile(lambda *both, f=f: torch.func.jvp(f, *both), backend=backend)
        expected = torch.func.jvp(lambda *v, f=ours: densified(f(*v)) * 1.0, values, tangents)
        assert_close(found(values, tangents), expected, note=op.name)


@sampled("backend", ["eager", "aot_eager"], default=["aot_eager"])
def test_nested_and_plain_forward_mode_within_a_graph(backend):
    a, x, dual = matrix(0, count=12).detach(), X[0].clone(), torch.autograd.forward_ad

    # An older Dynamo breaks the graph at `@` inside a Jacobian.
    times = operator.matmul if torch.__version__ >= "2.16" else sparsa.matmul

    def energy(x):
        return times((a * x).softmax(1), x).sin().sum()

    def plain(x):
        with dual.dual_level():
            return dual.unpack_dual(energy(dual.make_dual(x, X[1]))).tangent

    J = sparsa.jacobian(lambda x: times(a, x) + x**3, mode="forward")
    H = sparsa.hessian(energy)
    for f in (plain, torch.func.hessian(energy), J, H):
        expected = f(x)
        compiled = torch.compile(lambda x, f=f: densified(f(x)), backend=backend, fullgraph=True)
        assert_close(compiled(x), expected)


@pytest.mark.filterwarnings("error:Dynamo does not know")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_operations_that_build_a_pattern_break_the_graph_and_are_right(layout):
    ops = [op for op in TABLE if op.builds_pattern]
    for op in ops if EXHAUSTIVE else ops[LAYOUTS.index(layout) :: len(LAYOUTS)]:
        torch.compiler.reset()
        check_table([op], layout, backend="aot_eager")


def test_the_operands_of_matmul_are_not_swapped():
    a = matrix(0)
    found = torch.compile(lambda a, x: (a @ x, x @ a), fullgraph=True, backend="aot_eager")(a, X)
    assert_close(found, (a.to_dense() @ X, X @ a.to_dense()))


def test_an_assembly_may_be_the_first_thing_that_is_compiled():
    script = """
    assembly = sparsa.Assembly([[0, 0], [1, 1]])
    f = torch.compile(lambda x: assembly(x).values(), fullgraph=True, backend="eager")
    assert f(torch.ones(2)) == 2
    """
    run_fresh(script, imports="sparsa, torch")


def test_matmul_is_patched_even_if_the_compiler_loads_after_us():
    script = """
    a, x = sparsa.to_sparse(torch.tensor([[0.0, 1], [0, 0]])), torch.tensor([[1.0, 2], [3, 4]])
    (a.requires_grad_() @ x).sum().backward()
    assert "torch._dynamo" not in sys.modules
    found = torch.compile(lambda a, x: a @ x, fullgraph=True, backend="eager")(a, x)
    assert found.tolist() == [[3, 4], [0, 0]]
    """
    run_fresh(script, imports="torch, sparsa")


def test_a_compiler_that_cannot_be_patched_raises(monkeypatch):
    monkeypatch.delitem(torch._dynamo.variables.builtin.BUILTIN_TO_TENSOR_RFN_MAP, operator.matmul)
    with pytest.raises(Exception, match="may swap the operands"):
        torch.compile(lambda a, x: a @ x, backend="eager", fullgraph=True)(matrix(0), X)


def test_products_need_no_new_graph_for_a_new_pattern():
    graphs, counting = counter()

    def f(a, x):
        return x @ sparsa.sampled_matmul(a.tanh() @ x, x, a)

    compiled = torch.compile(f, fullgraph=True, backend=counting)
    for seed in range(12):
        a = matrix(seed, count=3 + seed)
        found, expected = compiled(a, X), f(a, X)
        assert_close(found, expected)
        assert_close(*[torch.autograd.grad(y.sum(), a.values()) for y in (found, expected)])
    assert len(graphs) <= 2


def test_a_graph_never_serves_another_pattern_of_the_same_size():
    def f(a):
        return (a.T + a).softmax(1)[1:].sum(0), a.indices()

    compiled = torch.compile(f, fullgraph=True, backend="aot_eager")
    for seed in range(4):
        assert_close(compiled(matrix(seed)), f(matrix(seed)))


def test_dense_operands_may_change_shape():
    a = matrix(0)
    compiled = torch.compile(lambda x, k: (a @ x, a[k]), fullgraph=True, backend="aot_eager")
    for size in (1, 2, 3):
        x = X.expand(size, 4, 4)
        assert_close(compiled(x, size), (a.to_dense() @ x, a.to_dense()[size]))


def test_backward_works_after_the_pattern_is_gone():
    a = matrix(0)
    values, expected = a.values(), torch.func.grad(lambda a: (a @ X).sum())(a).values()
    y = torch.compile(lambda a: (a @ X).sum(), fullgraph=True, backend="aot_eager")(a)
    del a
    gc.collect()
    y.backward()
    assert_close(values.grad, expected)


def test_building_a_pattern_inside_gives_the_right_answer():
    @torch.compile(backend="aot_eager")
    def f(indices, values):
        a = sparsa.coo_tensor(indices, values * 2, (4, 4))
        return (a[indices[0]] @ X).sum() + sparsa.to_sparse(values).sum()

    for indices in torch.tensor([[[0, 1], [2, 3]], [[3, 3], [0, 1]]]):
        values = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
        dense = torch.zeros(4, 4, dtype=torch.float64).index_put(tuple(indices), values * 2)
        outputs = f(indices, values), (dense[indices[0]] @ X).sum() + values.sum()
        assert_close(*[(y, torch.autograd.grad(y, values)) for y in outputs])


def test_transforms_and_torch_functions_inside_a_graph():
    def f(a, x):
        gradient = torch.func.grad(lambda a: torch.sparse.sum(torch.sin(a)) + torch.mm(a, x).sum())
        return gradient(a).values(), torch.func.vmap(lambda x: torch.sparse.mm(a, x))(x[..., None])

    a = matrix(0).detach()
    assert_close(torch.compile(f, fullgraph=True, backend="aot_eager")(a, X), f(a, X))


def test_a_pattern_planned_inside_can_be_inspected():
    def f(a):
        b = a + a.T
        return b.sum() / (b.nnz + b.shape[0] + b.pattern.blocksize[0] + len(b.layout))

    assert_close(torch.compile(f, fullgraph=True, backend="aot_eager")(matrix(0)), f(matrix(0)))


def test_inference_mode():
    with torch.inference_mode():
        a = matrix(0).detach()
        assert_close(
            torch.compile(lambda a, x: a @ x, fullgraph=True, backend="aot_eager")(a, X), a @ X
        )


def test_a_tensor_with_numpy_values_is_a_constant():
    a = matrix(0).detach().to_backend("numpy")
    found = torch.compile(lambda x: a @ x + a.T @ x, fullgraph=True, backend="aot_eager")(X)
    assert_close(found, a @ X + a.T @ X)


def test_bad_input_keeps_its_error():
    with pytest.raises(ValueError, match="matmul: shapes"):
        torch.compile(lambda a, x: a @ x, backend="eager")(matrix(0), X[:3])


def test_vjp_runs_outside_the_graph():
    def f(a):
        return sparsa.vjp(lambda a: a @ X, a)[1](X)[0] * 2

    assert_close(torch.compile(f, backend="aot_eager")(matrix(0)), f(matrix(0)))


def test_augmented_assignments_compile():
    def f(a):
        a += a
        a *= X
        a /= 2
        a -= X
        return a

    assert_close(torch.compile(f, backend="aot_eager", fullgraph=True)(matrix(0)), f(matrix(0)))


def test_numpy_operands_stay_in_the_graph():
    constant = X.numpy()

    def f(a):
        return (a * constant) @ constant

    assert_close(torch.compile(f, backend="aot_eager", fullgraph=True)(matrix(0)), f(matrix(0)))


def square(seed, order, layout):
    """A matrix with a strong diagonal, whose pattern and count depend on the seed."""
    generator = torch.Generator().manual_seed(seed)
    dense = torch.rand(order, order, generator=generator, dtype=torch.float64)
    dense = dense * (dense > 0.7) + order * torch.eye(order)
    return sparsa.to_sparse(dense, layout=layout).requires_grad_()


def keeping_the_pattern(a, x):
    v, scores = x[:, 0], sparsa.sampled_matmul(x, x.T, a)
    return [
        *[a @ x, x.T @ a, a.T @ x, a @ v, a.matmul(x, "amax"), a.matmul(x, "mean"), a.to_dense()],
        *[a.sum(), a.mean(), a.amax(), a.norm(), a.trace(), a + x @ x.T, a * v, a * v[:, None]],
        *[a * a, a + a, a.softmax(1), a.log_softmax(0), scores.softmax(1) @ x, a.tanh() / 2],
        *[sparsa.sparse_mask(x @ x.T, a), sparsa.sampled_matmul(a, a, a), a.T.T],
        *[sparsa.linalg.solve(a, x), sparsa.linalg.logdet(a), sparsa.linalg.factorize(a).solve(v)],
    ]


@sampled(
    ("layout", "dynamic"),
    [(layout, True) for layout in LAYOUTS] + [("csr", None)],
    default=[("coo", True), ("bsc", True), ("csr", None)],
)
def test_results_that_are_dense_or_keep_a_pattern_need_no_new_graph(layout, dynamic):
    graphs, counting = counter()
    compiled = torch.compile(keeping_the_pattern, fullgraph=True, backend=counting, dynamic=dynamic)
    for seed in range(5):
        a = square(seed, 7 + seed * bool(dynamic), layout)
        x = torch.rand(len(a), 3 + seed * bool(dynamic), dtype=torch.float64)
        ends = [[densified(y) for y in f(a, x)] for f in (compiled, keeping_the_pattern)]
        grads = [torch.autograd.grad(sum(y.sin().sum() for y in ys), a.values()) for ys in ends]
        assert_close([ends[0], grads[0]], [ends[1], grads[1]])
    # Without `dynamic`, PyTorch waits for the count to change once.
    assert len(graphs) == (1 if dynamic else 2)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_the_transposes_of_several_matrices_need_no_new_graph(layout):
    graphs, counting = counter()
    compiled = torch.compile(lambda ms: [a.T @ X for a in ms], fullgraph=True, backend=counting)
    for seed in range(0, 24, 6):
        matrices = [matrix(seed + k, layout) for k in range(6)]
        assert_close(compiled(matrices), [a.to_dense().T @ X for a in matrices])
    assert len(graphs) == 1


def test_backward_outlives_a_derived_pattern_that_is_made_again():
    a, x = matrix(0), X.clone().requires_grad_()
    y = torch.compile(lambda a, x: a @ x, fullgraph=True, backend="aot_eager")(a.T, x)
    for _ in range(2):
        gc.collect()
        sparsa.clear_caches()
        assert a.T.shape == (4, 4)
    y.sum().backward()
    assert_close(x.grad, a.to_dense() @ torch.ones_like(X))
