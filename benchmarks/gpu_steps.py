"""The steps that `gpu.py` times. Each part gives, for each title, ours and its peers."""

import copy
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import gpu_peers as peers
import numpy as np
import torch
from timing import OURS, Unavailable
from torch import Tensor

import sparsa
from sparsa.torch import SparseLinear

Step = Callable[[], Sequence[Any]]
"""Gives a result and the gradients of the operands."""
Contenders = dict[str, Callable[[], Step]]
"""For each contender, what prepares its step. `OURS` runs by both of our paths."""
Cases = Iterator[tuple[str, Contenders]]
Forward = Callable[..., Tensor]

HEADS, DEPTH, WIDTH, DEGREE = 8, 16, 64, 16


def graph(nodes: int) -> sparsa.SparseTensor:
    ends = (nodes * np.random.default_rng(0).random((2, DEGREE * nodes)) ** 3).astype(np.int64)
    return sparsa.coo_tensor(ends, shape=(nodes, nodes)).to_sparse(layout="csr")


def _new_edges(nodes: int, device: str) -> Callable[[], Tensor]:
    """Draws other edges on the device in each call, with the degrees of `graph`."""
    options = {"generator": torch.Generator(device).manual_seed(0), "device": device}
    return lambda: (nodes * torch.rand(2, DEGREE * nodes, **options) ** 3).long() % nodes


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Unavailable(f"{package} is not installed")


def differentiated(f: Forward, operands: Sequence[Tensor], weights: Sequence[Tensor] = ()) -> Step:
    """The step of `f`. It also computes the gradients of `weights`, which are not compared."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in operands]
    wanted, cotangents = [x for x in leaves if x.requires_grad], []

    def step() -> list[Tensor]:
        result = f(*leaves)
        if not cotangents:
            numbers = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
            cotangents.append(numbers.to(result))
        gradients = torch.autograd.grad(result, [*wanted, *weights], cotangents)
        return [result.detach(), *gradients[: len(wanted)]]

    return step


def _prepared(
    prepare: Callable[..., Step], operands: Sequence[Tensor], forwards: dict[str, Forward]
) -> Contenders:
    return {by: partial(prepare, f, operands) for by, f in forwards.items()}


def _edge_product(index: Tensor, values: Tensor, x: Tensor) -> Tensor:
    return sparsa.propagate(index, x, values)


def _edge_attention(index: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = sparsa.edge_dot(index, k, q) / DEPTH**0.5
    return sparsa.propagate(index, v, sparsa.scatter_softmax(scores, index[1], dim_size=len(v)))


def _forwards(nodes: int, device: str) -> dict[str, tuple[list[Tensor], dict[str, Forward]]]:
    """The operands of each operation on one graph, and the contenders' functions."""
    a = graph(nodes)
    rows, columns = torch.from_numpy(a.indices()).to(device)
    index, library = torch.stack([columns, rows]), peers.CsrProduct(rows, columns, a.shape)
    values, x = torch.rand(a.nnz, device=device), torch.randn(nodes, WIDTH, device=device)
    heads = [torch.randn(nodes, HEADS, DEPTH, device=device) for _ in range(3)]

    def product(reduce: str) -> dict[str, Forward]:
        return {
            OURS: lambda values, x: a.with_values(values).matmul(x, reduce),
            **({"`torch.sparse`": library} if reduce == "sum" else {}),
            "gathers": partial(peers.product, rows, columns, reduce=reduce),
        }

    def attend(*heads: Tensor) -> Tensor:
        return sparsa.attention(*[own.transpose(0, 1) for own in heads], a.pattern).transpose(0, 1)

    halves = [values.bfloat16(), x.bfloat16()]
    return {
        "Product": ([values, x], product("sum")),
        **{
            f"Product of width {own}": ([values, x.new_empty(nodes, own).normal_()], product("sum"))
            for own in (1, 100)
        },
        # Gathers would also sum in bfloat16.
        "Product in bfloat16": (halves, {OURS: product("sum")[OURS], "`torch.sparse`": library}),
        **{f"Product with `{own}`": ([values, x], product(own)) for own in ("amax", "mean")},
        "Attention": (heads, {OURS: attend, "gathers": partial(peers.attention, rows, columns)}),
        "Product on an edge list": (
            [index, values, x],
            {
                OURS: _edge_product,
                "gathers": lambda ends, *rest: peers.product(ends[1], ends[0], *rest, "sum"),
            },
        ),
        "Attention on an edge list": (
            [index, *heads],
            {
                OURS: _edge_attention,
                "gathers": lambda ends, *rest: peers.attention(ends[1], ends[0], *rest),
            },
        ),
    }


def operations(nodes: int, device: str) -> Cases:
    for title, (operands, forwards) in _forwards(nodes, device).items():
        yield title, _prepared(differentiated, operands, forwards)


def _of_module(module: torch.nn.Module, operands: Sequence[Tensor]) -> Step:
    return differentiated(module, operands, list(module.parameters()))


def modules(nodes: int, device: str) -> Cases:
    size = 64 * min(-(-nodes // 3000), 64)
    kinds = ("", 1, torch.float32), (" in blocks of bfloat16", 32, torch.bfloat16)
    for title, block, dtype in kinds:
        dense, count = torch.nn.Linear(size, size), size // block
        kept = (torch.rand(count, count) < 0.1) | torch.eye(count, dtype=torch.bool)
        dense.weight.data *= kept.repeat_interleave(block, 0).repeat_interleave(block, 1)
        layout = {"layout": "bsr", "blocksize": (block, block)} if block > 1 else {}
        layers = {OURS: SparseLinear.from_linear(dense, **layout), "dense": dense}
        moved = {by: layer.to(device, dtype) for by, layer in layers.items()}
        x = torch.randn(size // 4, size, device=device, dtype=dtype)
        yield f"`SparseLinear`{title}, {size} wide", _prepared(_of_module, [x], moved)
    mask = sparsa.window_mask(size, size, max(size // 16, 32))
    allowed = torch.as_tensor(mask.to_dense()).to(device)
    qkv = torch.randn(3, 1, HEADS, size, 64, device=device, dtype=torch.bfloat16).unbind()
    forwards = {
        OURS: lambda *qkv: sparsa.attention(*qkv, mask),
        "dense": lambda *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv, allowed),
    }
    yield f"Window attention, {size} tokens, bfloat16", _prepared(differentiated, qkv, forwards)


def pyg(nodes: int, device: str) -> Cases:
    _require("torch_geometric")
    # PyG 2.8 calls this as it is imported, and PyTorch 2.16 has removed it.
    vars(torch.jit).setdefault("script", lambda function: function)
    from torch_geometric import nn

    def prepare(model: Any, accelerates: bool, changes: bool) -> Step:
        if accelerates:
            model = sparsa.pyg.accelerate(copy.deepcopy(model))
        draw = _new_edges(nodes, device)
        index, weights = draw(), list(model.parameters())
        return differentiated(lambda x: model(x, draw() if changes else index), [x], weights)

    x = torch.randn(nodes, WIDTH, device=device)
    for kind, options in ((nn.GCN, {}), (nn.GraphSAGE, {}), (nn.GAT, {"heads": HEADS})):
        model = kind(WIDTH, WIDTH, num_layers=2, **options).to(device)
        for edges, changes in (("", False), (", new edges", True)):
            sides = {by: partial(prepare, model, by == OURS, changes) for by in (OURS, "PyG")}
            yield kind.__name__ + edges, sides


def new_edges(nodes: int, device: str) -> Cases:
    def prepare(f: Forward, operands: Sequence[Tensor]) -> Step:
        draw = _new_edges(nodes, device)
        return differentiated(lambda *rest: f(draw(), *rest), operands)

    def by_pattern(index: Tensor, values: Tensor, x: Tensor) -> Tensor:
        return sparsa.coo_tensor(index.flip(0), values, (nodes, nodes)) @ x

    found = _forwards(nodes, device)
    (_, _, x), products = found["Product on an edge list"]
    (_, *heads), attentions = found["Attention on an edge list"]
    operands = torch.rand(DEGREE * nodes, device=device), x
    yield "Product on new edges", _prepared(prepare, operands, products)
    yield "Attention on new edges", _prepared(prepare, heads, attentions)
    yield "Product on a new pattern", _prepared(prepare, operands, {**products, OURS: by_pattern})


def _main_steps(prepare: Callable[..., Step], how: str, nodes: int, device: str) -> Cases:
    found = _forwards(nodes, device)
    for title in ("Product", "Attention", "Product on an edge list"):
        operands, forwards = found[title]
        sides = {by: forwards[by] for by in (OURS, "gathers")}
        yield f"{title}, {how}", _prepared(prepare, operands, sides)


def compiled(nodes: int, device: str) -> Cases:
    def prepare(f: Forward, operands: Sequence[Tensor]) -> Step:
        torch.compiler.reset()
        # A dry run traces the same graphs, and needs no C++ compiler.
        backend = "aot_eager" if device == "cpu" else "inductor"
        return differentiated(torch.compile(f, fullgraph=True, backend=backend), operands)

    return _main_steps(prepare, "compiled", nodes, device)


def _captured(step: Step) -> Step:
    stream, recording = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(recording):
        outputs = step()

    # The default argument keeps alive the tensors whose addresses the graph holds.
    def replay(_: Step = step) -> Sequence[Tensor]:
        recording.replay()
        return outputs

    return replay


def cuda_graphs(nodes: int, device: str) -> Cases:
    def prepare(f: Forward, operands: Sequence[Tensor]) -> Step:
        """Captures on other numbers and edges, so a graph that keeps them disagrees."""
        buffers = [x.flip(0) for x in operands]
        step = differentiated(f, buffers)
        step = step if device == "cpu" else _captured(step)
        for buffer, x in zip(buffers, operands, strict=True):
            buffer.copy_(x)
        return step

    for title, sides in _main_steps(prepare, "in a CUDA graph", nodes, device):
        eager = partial(differentiated, *sides["gathers"].args)
        yield title, {**sides, "gathers, not captured": eager}


def jax_steps(nodes: int, device: str) -> Cases:
    _require("jax")
    import jax
    from jax.experimental.sparse import BCOO

    from sparsa._backends.jax import execution

    if device != "cpu" and jax.default_backend() == "cpu":
        raise Unavailable("JAX sees no device")
    execution.PORTABLE_ON_CPU, a, random = True, graph(nodes), np.random.default_rng(0)
    shapes = (a.nnz,), (nodes, WIDTH), (nodes, WIDTH)
    given = [jax.numpy.asarray(random.standard_normal(own, np.float32)) for own in shapes]
    index = jax.numpy.asarray(a.indices()[::-1].astype(np.int32))

    def prepare(f: Callable[..., Any]) -> Step:
        @jax.jit
        def step(index: Any, values: Any, x: Any, cotangent: Any) -> list[Any]:
            result, pull = jax.vjp(partial(f, index), values, x)
            return [result, *pull(cotangent)]

        return lambda: jax.block_until_ready(step(index, *given))

    def gathers(index: Any, values: Any, x: Any) -> Any:
        return jax.ops.segment_sum(values[:, None] * x[index[0]], index[1], nodes)

    forwards = {
        "Sparsa on a pattern": lambda _, values, x: a.with_values(values) @ x,
        "Sparsa on an edge list": _edge_product,
        "`BCOO`": lambda index, values, x: BCOO((values, index[::-1].T), shape=a.shape) @ x,
        "gathers": gathers,
    }
    yield "Product under `jax.jit`", {by: partial(prepare, f) for by, f in forwards.items()}


PARTS: dict[str, Callable[[int, str], Cases]] = {
    "operations": operations,
    "modules": modules,
    "new-edges": new_edges,
    "pyg": pyg,
    "compile": compiled,
    "cuda-graphs": cuda_graphs,
    "jax": jax_steps,
}
