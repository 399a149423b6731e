"""Operands and steps that the contenders on PyTorch share."""

from collections.abc import Callable, Sequence

import torch
from timing import Run

from . import HEADS, dense, pruned_weight

LENGTH, CACHE, RECENT, SINKS = 4096, 32_768, 256, 4


def tensors(*shapes: Sequence[int]) -> list[torch.Tensor]:
    return [torch.from_numpy(dense(*shape, seed=seed)) for seed, shape in enumerate(shapes)]


def stepping(
    function: Callable[..., torch.Tensor], *operands: torch.Tensor, train: bool = True
) -> Run:
    """Calls `function` on all operands but the last, which is the gradient of its result."""
    *leaves, grad = operands
    if not train:
        return lambda: [function(*leaves)]
    leaves = [leaf.requires_grad_() for leaf in leaves]
    return lambda: [y := function(*leaves), *torch.autograd.grad(y, leaves, grad)]


def gat_operands(nodes: int, width: int) -> list[torch.Tensor]:
    """Features, the weight, the attention vectors of sources and of targets, and a gradient."""
    heads = HEADS, width // HEADS
    x, weight, *rest = tensors(
        (nodes, width), (width, width), (1, *heads), (1, *heads), (nodes, *heads)
    )
    return [x, weight / width**0.5, *rest]


def graph_operands(rows: int, cols: int, width: int) -> list[torch.Tensor]:
    """Queries, keys, values and a gradient in `(n, heads, d)`, as a linear layer gives them."""
    return tensors(*[(n, HEADS, width // HEADS) for n in (rows, cols, cols, rows)])


def sequence_operands() -> list[torch.Tensor]:
    return tensors(*4 * [(1, HEADS, LENGTH, 64)])


def cache_operands(heads: int, shared: int, width: int) -> list[torch.Tensor]:
    """One query, and a cache of keys and values with `shared` heads."""
    return tensors((1, heads, 1, width), *2 * [(1, shared, CACHE, width)])


def layer_step(
    convert: Callable[[torch.nn.Linear], torch.nn.Module],
    dtype: torch.dtype,
    outputs: int,
    inputs: int,
    sparsity: float,
    batch: int,
    train: bool,
) -> Run:
    linear = torch.nn.Linear(inputs, outputs)
    linear.weight.data = torch.from_numpy(pruned_weight(outputs, inputs, sparsity))
    _, linear.bias.data, x, grad = tensors((1,), (outputs,), (batch, inputs), (batch, outputs))
    layer = convert(linear.to(dtype)).requires_grad_(train)
    x, grad = x.to(dtype).requires_grad_(train), grad.to(dtype)
    if not train:
        return lambda: [layer(x)]
    # The weight's gradient is computed but not compared, since a dense one has more entries.
    leaves = [x, layer.bias, *(p for p in layer.parameters() if p is not layer.bias)]
    return lambda: [y := layer(x), *torch.autograd.grad(y, leaves, grad)[:2]]


def model_step(
    convert: Callable[[torch.nn.Module], torch.nn.Module],
    dtype: torch.dtype,
    sparsity: float,
    tokens: int,
) -> Run:
    """The forward pass of four Llama blocks, all of whose linear layers are pruned."""
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
    model = LlamaModel(LlamaConfig(vocab_size=8, num_hidden_layers=4, use_cache=False, **sizes))
    for seed, layer in enumerate(model.modules()):
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data = torch.from_numpy(pruned_weight(*layer.weight.shape, sparsity, seed))
    model = convert(model.to(dtype)).eval().requires_grad_(False)
    x = tensors((1, tokens, 1024))[0].to(dtype)
    return lambda: [model(inputs_embeds=x).last_hidden_state]
