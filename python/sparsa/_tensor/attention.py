"""Attention over the stored positions of a mask."""

from __future__ import annotations

from typing import Any

from .._arguments.checks import real_number
from .._backends.base import FLOAT, HALF, Array, is_compiling
from .._backends.select import BY_TYPE, backend_of
from .._engine.pattern import Pattern, Structure
from .base import array_of
from .masks import colocate, is_boolean, without_repeats
from .tensor import SparseTensor


def _after_checking_blocks(name: str, queries: Any, mask: SparseTensor) -> Any:
    """Returns the queries. Raises if a block mask stores a zero, which could be padding."""
    queries = SparseTensor._operand(name, "an operand", queries)
    if isinstance(queries, SparseTensor):
        return queries
    xp, queries, flags = colocate(name, queries, mask._checked(name) != 0)
    # Multiplying by the check's result, 1, keeps a compiler from dropping the check.
    return queries * xp.cast(mask._like(flags)._apply_unary("whole_blocks"), xp.dtype(queries))


def _as_term(name: str, mask: SparseTensor, queries: Any) -> SparseTensor:
    """A boolean mask, where possible in the dtype of the queries, as the fast path needs."""
    if is_compiling() or type(queries) not in BY_TYPE:
        return mask
    xp, own = mask._backend, backend_of(queries)
    dtype = own.dtype(queries)
    is_castable = dtype in FLOAT and (xp is own or (xp.name == "numpy" and dtype not in HALF))
    return mask._like(xp.cast(mask._checked(name), dtype)) if is_castable else mask


def _hides_nothing(name: str, mask: Any, queries: Any) -> bool:
    """Whether `mask` is a boolean tensor that clearly stores no `False`, as a window mask."""
    if is_compiling() or not isinstance(mask, SparseTensor):
        return False
    xp = BY_TYPE.get(type(queries)) or backend_of(queries)
    return xp.dispatcher.is_all_true(mask._read(name)) and mask._values_fit()


def _attend(
    name: str,
    dense: list[Any],
    mask: Any,
    bias: Any,
    dropout_p: float,
    seed: Any,
    **scoring: Any,
) -> Array:
    terms, booleans = [], []
    structure: Structure
    if _hides_nothing(name, mask, dense[0]):
        structure = mask._pattern, mask._batch, mask._dense
    else:
        mask = mask if isinstance(mask, Pattern) else SparseTensor._coerce(mask)
        structure = SparseTensor._mask_structure(name, mask)
        if isinstance(mask, SparseTensor) and is_boolean(mask):
            terms, booleans = [_as_term(name, mask, dense[0])], [True]
        elif isinstance(mask, SparseTensor) and mask._pattern.blocksize != (1, 1):
            dense[0] = _after_checking_blocks(name, dense[0], mask)
    if bias is not None:
        terms.append(without_repeats(SparseTensor._operand(name, "bias", bias), mask))
        booleans.append(is_boolean(terms[-1]))
    operands = [*dense, *terms]
    if type(dropout_p) is not float:
        dropout_p = real_number(name, "dropout_p", dropout_p)
    if dropout_p > 0:
        arrays = [array_of(operand) for operand in operands]
        like = next((x for x in arrays if backend_of(x).name != "numpy"), arrays[0])
        operands.append(backend_of(like).random_bytes(name, seed, like))
    return SparseTensor._apply(
        name, operands, mask=structure, dropout_p=dropout_p, booleans=tuple(booleans), **scoring
    )


def attention(
    Q: Array,
    K: Array,
    V: Array,
    mask: SparseTensor | Pattern,
    *,
    scale: float | None = None,
    bias: Any = None,
    dropout_p: float = 0.0,
    seed: Any = None,
    enable_gqa: bool = False,
) -> Array:
    """`softmax(scale * Q @ K.mT + bias) @ V`, over the positions that `mask` stores.

    The shapes are `(..., n, d)`, `(..., m, d)`, `(..., m, e)` and `(..., n, m)`, and leading
    dimensions broadcast. `scale` is `1 / sqrt(d)` by default. A boolean mask masks out where it
    stores `False`. Another mask may hold any values, except that a zero in a block is an error,
    since it cannot be told from padding. A row with nothing to attend to gives zeros.

    `bias` is sparse or dense, and broadcasts to `(..., n, m)`. A boolean bias masks out where it is
    not true. Dropout draws from the framework's generator, or from `seed`: an integer or a JAX key.
    With JAX, `seed` is required.

    With `enable_gqa`, as in PyTorch, `K` and `V` may have fewer heads than `Q` in dimension −3.
    Consecutive heads of `Q` then share one.
    """
    scale = None if scale is None else real_number("attention", "scale", scale)
    scoring = {"scale": scale, "enable_gqa": enable_gqa}
    return _attend("attention", [Q, K, V], mask, bias, dropout_p, seed, **scoring)


def additive_attention(
    own: Array,
    other: Array,
    V: Array,
    mask: SparseTensor | Pattern,
    *,
    negative_slope: float = 0.2,
    weight: Array = None,
    bias: Any = None,
    dropout_p: float = 0.0,
    seed: Any = None,
) -> Array:
    """`attention` with the scores of graph attention networks, `leaky_relu(own[i] + other[j])`.

    `own` has shape `(..., n)` and `other` `(..., m)`. The bias is added after the `leaky_relu`.

    With a `weight` of shape `(..., d)` the scores are GATv2's, `leaky_relu(own[i] + other[j]) @
    weight`, for `own` of shape `(..., n, d)` and `other` of shape `(..., m, d)`.
    """
    slope = real_number("additive_attention", "negative_slope", negative_slope)
    dense = [own, other, V] if weight is None else [own, other, V, weight]
    scoring = {"negative_slope": slope, "weighted": weight is not None}
    return _attend("additive_attention", dense, mask, bias, dropout_p, seed, **scoring)
