"""One compiled or exported graph serves all edge lists."""

import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import sparsa
from support.operands import assert_close


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3, 4, 4, dtype=torch.float64))

    def forward(self, x, edges, kinds):
        x = sparsa.gather_mm(x, self.weight, kinds)
        scores = sparsa.scatter_softmax(sparsa.edge_dot(edges, x, x), edges[1], 0, x.shape[0])
        return sparsa.scatter(sparsa.propagate(edges, x, scores), kinds, 0, 3, "max")


def batch(nodes, count):
    x = torch.randn(nodes, 4, dtype=torch.float64, generator=torch.manual_seed(count))
    return x, torch.randint(nodes, (2, count)), torch.randint(3, (nodes,))


def step(f, layer, inputs):
    result = f(*inputs)
    return result, torch.autograd.grad(result.sin().sum(), list(layer.parameters()))


def test_one_compiled_graph_serves_all_sizes():
    torch.compiler.reset()
    layer, counter = Layer(), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=counter)
    for inputs in (batch(7, 20), batch(9, 31), batch(12, 5)):
        assert_close(step(compiled, layer, inputs), step(layer, layer, inputs))
    assert counter.frame_count == 1
    with pytest.raises(IndexError, match="edge_dot: index 12 is out of range"):
        compiled(inputs[0], torch.full((2, 5), 12), inputs[2])


# An older Dynamo must be told to capture a size that depends on data.
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_the_number_of_edges_may_depend_on_data():
    torch.compiler.reset()
    layer = Layer()

    def without_loops(x, edges, kinds):
        return layer(x, edges[:, edges[0] != edges[1]], kinds)

    compiled = torch.compile(without_loops, fullgraph=True, backend="aot_eager")
    x, edges, kinds = batch(7, 6)
    for kept in (6, 1, 0):
        edges[1] = (edges[0] + (torch.arange(6) < kept)) % 7
        inputs = x, edges, kinds
        assert_close(step(compiled, layer, inputs), step(without_loops, layer, inputs))


@pytest.mark.parametrize("strict", [False, True])
def test_one_exported_graph_serves_all_sizes(strict):
    layer, file = Layer(), io.BytesIO()
    nodes, count = torch.export.Dim("nodes"), torch.export.Dim("count")
    shapes = ({0: nodes}, {1: count}, {0: nodes})
    program = torch.export.export(layer, batch(7, 20), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    loaded, inputs = torch.export.load(file).module(), batch(11, 40)
    assert_close(step(loaded, loaded, inputs), step(layer, layer, inputs))


def test_positions_are_looked_up_in_a_graph_and_under_vmap():
    torch.compiler.reset()
    dense = torch.tensor([[1.0, 0, 2], [0, 3, 0]])
    a, i, j = sparsa.to_sparse(dense), torch.tensor([0, -1, 1]), torch.tensor([2, 1, 0])
    compiled = torch.compile(lambda a, i, j: a[i, j], fullgraph=True, backend="aot_eager")
    assert_close([compiled(a, i, j), torch.vmap(lambda i, j: a[i, j])(i, j)], [dense[i, j]] * 2)
