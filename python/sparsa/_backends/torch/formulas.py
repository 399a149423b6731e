"""Formulas for the functions of PyTorch whose own derivative rules are wrong in some mode or order.

A formula receives `own`, the function's result on detached arguments, and then the arguments. So
PyTorch still validates them, and updates running statistics. Each docstring says what is wrong with
PyTorch's rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _normalised(x: Tensor, dims: list[int], eps: float, weight: Any, bias: Any) -> Tensor:
    """At higher orders, the rules of the fused normalisations treat the statistics as constants."""
    centred = _wide(x) - _wide(x).mean(dims, keepdim=True)
    y = centred * (centred.square().mean(dims, keepdim=True) + eps).rsqrt()
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _layer_norm(
    own: Any,
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    count = 1 if isinstance(normalized_shape, int) else len(normalized_shape)
    return _normalised(input, list(range(-count, 0)), eps, weight, bias)


def _by_channel(x: Tensor, first: list[int], eps: float, weight: Any, bias: Any) -> Tensor:
    shape = [-1] + [1] * (x.ndim - 2)
    weight, bias = [None if each is None else each.reshape(shape) for each in (weight, bias)]
    return _normalised(x, [*first, *range(2, x.ndim)], eps, weight, bias)


def _batch_norm(
    own: Any,
    input: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> Tensor | None:
    return _by_channel(input, [0], eps, weight, bias) if training else None


def _batch_norm_operator(
    own: Any, input: Tensor, weight: Any, bias: Any, *rest: Any
) -> Tensor | None:
    """For the batch norm operators, whose arguments end in `[training,] momentum, eps`."""
    return None if rest[-3] is False else _by_channel(input, [0], rest[-1], weight, bias)


def _instance_norm(
    own: Any,
    input: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> Tensor | None:
    return _by_channel(input, [], eps, weight, bias) if use_input_stats else None


def _functional(formula: Callable[..., Tensor | None]) -> Callable[..., Tensor | None]:
    """Adapts a formula to `torch.nn.functional`: the statistics first, and then keywords."""

    def reordered(own: Any, input: Tensor, *statistics: Any, **named: Any) -> Tensor | None:
        return formula(
            own,
            input,
            **dict(zip(("running_mean", "running_var"), statistics, strict=False)),
            **named,
        )

    return reordered


def _weight_norm(own: Any, v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """The fused rule treats the norms as constants."""
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _shifted(x: Tensor, dim: int, by: int, fill: float) -> Tensor:
    padding = torch.full_like(x.narrow(dim, 0, by), fill)
    return torch.cat([padding, x.narrow(dim, 0, x.shape[dim] - by)], dim)


def _doublings(x: Tensor, dim: int) -> list[int]:
    """The shifts of a parallel scan."""
    return [2**k for k in range(int(x.shape[dim] - 1).bit_length())] if x.ndim else []


def _logcumsumexp(own: Tensor, input: Tensor, dim: int) -> Tensor:
    """The rule takes the logarithm of the gradient, and so loses its derivative where that is 0."""
    peak = _wide(own).clamp(min=torch.finfo(own.dtype).min)
    sums = (input - peak).exp()
    for by in _doublings(input, dim):
        sums = sums + _shifted(sums, dim, by, 0) * (_shifted(peak, dim, by, -math.inf) - peak).exp()
    is_finite = own.isfinite()
    return torch.where(is_finite, peak + torch.where(is_finite, sums, 1).log(), own)


def _cumprod(own: Tensor, input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The forward rule has wrong derivatives at zeros."""
    products = _wide(input.to(own.dtype))
    for by in _doublings(input, dim):
        products = products * _shifted(products, dim, by, 1)
    return products


def _scattered_product(ones: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A scatter by product. PyTorch's forward rule is wrong, and at zeros so are higher orders.

    Factors that are zero are multiplied by Newton's identities, from the sums of their powers. With
    more than four zeros, all derivatives below the fifth vanish.
    """

    def summed(terms: Tensor) -> Tensor:
        return torch.zeros_like(ones).scatter_add(dim, index, terms)

    is_zero = src == 0
    count, zeros = summed(is_zero.to(src.dtype)), torch.where(is_zero, src, 0)
    powers, symmetric = [summed(zeros**k) for k in range(1, 5)], [ones]
    for k in range(1, 5):
        terms = [(-1) ** i * symmetric[k - 1 - i] * powers[i] for i in range(k)]
        symmetric.append(torch.stack(terms).mean(0))
    of_zeros = sum(torch.where(count == k, product, 0) for k, product in enumerate(symmetric))
    others = torch.where(is_zero, 1, src)
    ratios = torch.where(others.isfinite(), others / others.detach(), 1)
    value = ones.scatter_reduce(dim, index, others.detach(), "prod")
    return value * summed(ratios.log()).exp() * of_zeros


def _scatter_reduce(
    own: Any,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor | None:
    if reduce == "prod":
        src = src[tuple(slice(size) for size in index.shape)] if src.ndim else src
        kept = input if include_self else input.scatter(dim, index, 1)
        return kept * _scattered_product(torch.ones_like(input), dim, index, src)
    if include_self or reduce not in ("amax", "amin"):
        return None
    # The reverse rule shares the gradient with a value of `input` that is left out, if they tie.
    kept = input.scatter(dim, index, -math.inf if reduce == "amax" else math.inf)
    return kept.scatter_reduce(dim, index, src, reduce)


def _index_reduce(
    own: Any,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor | None:
    shape = [-1 if axis == dim % source.ndim else 1 for axis in range(source.ndim)]
    spread = index.long().reshape(shape).expand(source.shape)
    return _scatter_reduce(own, input, dim, spread, source, reduce, include_self=include_self)


def _cholesky_inverse(own: Tensor, input: Tensor, upper: bool = False) -> Tensor:
    identity = torch.eye(input.shape[-1], dtype=input.dtype, device=input.device)
    inverse = torch.linalg.solve_triangular(input.mT if upper else input, identity, upper=False)
    return inverse.mT @ inverse  # type: ignore[no-any-return]


def _by_cofactors(A: Tensor) -> Tensor:
    if A.shape[-1] == 3:
        return (A[..., 0, :] * torch.cross(A[..., 1, :], A[..., 2, :], -1)).sum(-1)
    if A.shape[-1] == 2:
        return A[..., 0, 0] * A[..., 1, 1] - A[..., 0, 1] * A[..., 1, 0]
    return A[..., 0, 0]


def _det(own: Tensor, A: Tensor) -> Tensor:
    """For a singular matrix, the rules of `det` give zeros or fail.

    A large matrix is rotated so that its three smallest singular values come last, and the others
    are eliminated. If more than three are zero, all derivatives below the fourth vanish.
    """
    if A.shape[-1] <= 3:
        return _by_cofactors(A)
    is_singular, identity = own == 0, torch.eye(A.shape[-1], dtype=A.dtype, device=A.device)
    singular = torch.where(is_singular[..., None, None], A, identity)
    U, sizes, Vh = torch.linalg.svd(singular.detach())
    has_rank = sizes[..., -4] > 0
    sizes = torch.where(has_rank[..., None], sizes, 1)
    B = U.mT @ (singular - singular.detach()) @ Vh.mT + sizes.diag_embed()
    rest = B[..., -3:, -3:] - B[..., -3:, :-3] @ B[..., :-3, :-3].inverse() @ B[..., :-3, -3:]
    rotated = (U @ Vh).det() * has_rank * B[..., :-3, :-3].det() * _by_cofactors(rest)
    regular = torch.where(is_singular[..., None, None], identity, A).det()
    return torch.where(is_singular, rotated - rotated.detach(), regular)


def _cdist(own: Any, x1: Tensor, x2: Tensor, p: float = 2, compute_mode: Any = None) -> Tensor:
    """The reverse rule of `cdist` is wrong under `vmap`."""
    return torch.linalg.vector_norm(x1[..., None, :] - x2[..., None, :, :], p, -1)  # type: ignore[no-any-return]


def _pdist(own: Any, input: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(input), len(input), 1, device=input.device)
    return torch.linalg.vector_norm(input[first] - input[second], p, -1)  # type: ignore[no-any-return]


def _lp_pool(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """In a window of zeros the forward rule gives NaN, where the reverse rule gives zero."""
    return lambda own, *args, **kwargs: torch.where(own == 0, 0, function(*args, **kwargs))


def _max_unpool(count: int) -> Callable[..., Tensor]:
    """Where windows overlap, the rule counts an element once for each that has chosen it."""

    def formula(own: Tensor, input: Tensor, indices: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        zeros, index = torch.zeros_like(own).flatten(-count), indices.flatten(-count)
        means = zeros.scatter_reduce(-1, index, input.flatten(-count), "mean", include_self=False)
        return own + (means - means.detach()).reshape(own.shape)

    return formula


def _near_zero(function: Callable[[Tensor], Tensor], series: Callable[[Tensor], Tensor]) -> Any:
    """A Taylor series near zero, for a rule that divides by its argument and special-cases 0."""

    def formula(own: Any, input: Tensor) -> Tensor:
        is_near = input.abs() < 0.125
        near, far = torch.where(is_near, input, 0), torch.where(is_near, 1, input)
        return torch.where(is_near, series(near), function(far))

    return formula


def _sinc_series(x: Tensor) -> Any:
    return sum((-((math.pi * x) ** 2)) ** k / math.factorial(2 * k + 1) for k in range(9))


def _bessel_series(sign: int) -> Callable[[Tensor], Any]:
    factors = [sign**k / (math.factorial(k) * math.factorial(k + 1)) for k in range(7)]
    return lambda x: sum(factor * (x / 2) ** (2 * k + 1) for k, factor in enumerate(factors))


def _vander(own: Tensor, x: Tensor, *, N: Any = None) -> Tensor:
    """`vander` is built on `cumprod`, and has its fault."""
    return _cumprod(own, _shifted(x[..., None].expand(own.shape), -1, 1, 1), -1)


def _prelu(own: Any, input: Tensor, weight: Tensor) -> Tensor:
    """At zero, forward and reverse mode use different slopes."""
    slopes = weight.reshape([-1] + [1] * (input.ndim - 2) if input.ndim > 1 else [])
    return torch.where(input > 0, input, slopes * input)


def _as_strided_scatter(own: Any, input: Tensor, src: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The reverse rule for `input` keeps the part that is overwritten, and drops the rest."""
    places = torch.arange(src.numel(), device=src.device).reshape(src.shape)
    taken = torch.full_like(input, -1, dtype=torch.int64).as_strided_scatter(
        places, *args, **kwargs
    )
    return torch.where(taken < 0, input, src.reshape(-1)[taken])


def _unchunked(own: Any, *args: Any, options: Any = None, **kwargs: Any) -> Any:
    """The chunked form of `linear_cross_entropy` has a first derivative in reverse mode alone."""
    return None if options is None else vars(functional)["linear_cross_entropy"](*args, **kwargs)


def _callables_named(name: str) -> list[Any]:
    """Every function, method and operator of this name that a function mode may receive."""
    spaces = [torch, torch.Tensor, functional, torch.ops.aten]
    found = [getattr(space, name) for space in spaces if hasattr(space, name)]
    space, _, short = name.partition("_")
    if space in ("linalg", "special"):
        found.append(getattr(getattr(torch, space), short))
    packet = getattr(torch.ops.aten, name, None)
    overloads = [] if packet is None else [getattr(packet, each) for each in packet.overloads()]
    return found + overloads


_BY_NAME: dict[str, Callable[..., Tensor | None]] = {
    "layer_norm native_layer_norm": _layer_norm,
    "batch_norm native_batch_norm": _batch_norm,
    "_native_batch_norm_legit _native_batch_norm_legit_functional": _batch_norm_operator,
    "_batch_norm_with_update _batch_norm_with_update_functional": _batch_norm_operator,
    "instance_norm": _instance_norm,
    "_weight_norm _weight_norm_interface": _weight_norm,
    "logcumsumexp": _logcumsumexp,
    "cumprod cumprod_": _cumprod,
    "scatter_reduce scatter_reduce_": _scatter_reduce,
    "index_reduce index_reduce_": _index_reduce,
    "cholesky_inverse": _cholesky_inverse,
    "det linalg_det": lambda own, *args, **named: _det(own, *args, *named.values()),
    "cdist": _cdist,
    "pdist": _pdist,
    "sinc sinc_ special_sinc": _near_zero(torch.sinc, _sinc_series),
    "special_i1 special_modified_bessel_i1": _near_zero(torch.special.i1, _bessel_series(1)),
    "special_bessel_j1": _near_zero(torch.special.bessel_j1, _bessel_series(-1)),
    "linalg_vander": _vander,
    "prelu": _prelu,
    "as_strided_scatter": _as_strided_scatter,
    "linear_cross_entropy": _unchunked,
    **{f"lp_pool{k}d": _lp_pool(getattr(functional, f"lp_pool{k}d")) for k in (1, 2, 3)},
    **{f"max_unpool{k}d": _max_unpool(k) for k in (1, 2, 3)},
}

FORMULAS: dict[Any, tuple[Callable[..., Tensor | None], bool]] = {
    function: (formula, name.endswith("_"))
    for names, formula in _BY_NAME.items()
    for name in names.split()
    for function in _callables_named(name)
}
"""For each function, its formula and whether it works in place. A formula returns None where
PyTorch's rules are right. If the function has several results, it returns the first.
"""
FORMULAS[functional.batch_norm] = _functional(_batch_norm), False
FORMULAS[functional.instance_norm] = _functional(_instance_norm), False
