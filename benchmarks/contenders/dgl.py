"""The Deep Graph Library. It runs in an environment of its own, with an older PyTorch."""

import os

import torch
from timing import Run

from . import HEADS, Matrix
from .autograd import gat_operands, graph_operands, stepping

os.environ["DGLBACKEND"] = "pytorch"
import dgl


def _graph(a: Matrix) -> dgl.DGLGraph:
    """An edge from column to row for each entry, in all of DGL's formats."""
    coo = a.tocoo()
    edges = {("column", "entry", "row"): (torch.from_numpy(coo.col), torch.from_numpy(coo.row))}
    graph = dgl.heterograph(edges, {"row": a.shape[0], "column": a.shape[1]})
    graph.create_formats_()
    return graph


def gat(a: Matrix, width: int) -> Run:
    graph, (x, *parameters, grad) = _graph(a), gat_operands(a.shape[0], width)
    layer = dgl.nn.GATConv(width, width // HEADS, HEADS, allow_zero_in_degree=True, bias=False)
    layer.fc.weight, layer.attn_l, layer.attn_r = parameters = [
        *map(torch.nn.Parameter, parameters)
    ]
    return stepping(lambda x, *_: layer(graph, x), x, *parameters, grad)


def attention(a: Matrix, width: int) -> Run:
    graph = _graph(a)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        scores = dgl.ops.u_dot_v(graph, k, q) / q.shape[-1] ** 0.5
        return dgl.ops.u_mul_e_sum(graph, v, dgl.ops.edge_softmax(graph, scores))

    return stepping(attend, *graph_operands(*a.shape, width))
