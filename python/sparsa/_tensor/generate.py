"""Constructors that need no indices: diagonal, empty and random tensors, and window masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arguments.arrays import as_values
from .._arguments.checks import is_scalar
from .._arguments.indices import index_array, layout_name
from .._backends.base import INEXACT, uncompiled
from .._backends.select import backend_of
from .._engine.pattern import wrapped
from .._errors import reported_as
from .assemble import with_requires_grad
from .tensor import SparseTensor


@uncompiled
def diags(
    diagonals: Any,
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
    *,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> SparseTensor:
    """A matrix from one diagonal and its offset, or from sequences of both, as in SciPy.

    Given a `shape`, a diagonal may be one number. Without one the matrix is square.
    """
    places = index_array("diags", "offsets", offsets)
    if places.ndim == 0:
        nested = isinstance(diagonals, (list, tuple)) and len(diagonals) == 1
        diagonals = diagonals if nested and not is_scalar(diagonals[0]) else [diagonals]
    try:
        count = len(diagonals)
    except TypeError:
        raise TypeError(f"diags: diagonals is {diagonals!r}, but a sequence is needed") from None
    # The core checks this too, but only after a long sequence would have been converted.
    if count != places.size:
        raise ValueError(f"diags: there are {count} diagonals for {places.size} offsets")
    arrays = [as_values("diags", each, dtype, device, requires_grad) for each in diagonals]
    tensor: SparseTensor = SparseTensor._apply(
        "diags",
        arrays,
        offsets=places.ravel().tolist(),
        shape=shape,
        layout=layout_name(layout) or "coo",
        blocksize=blocksize,
    )
    return with_requires_grad(tensor, requires_grad)


@reported_as("eye")
def eye(
    n: int,
    m: int | None = None,
    *,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> SparseTensor:
    """The `n` × `m` matrix, square by default, with ones on its diagonal."""
    return diags(
        1.0,
        0,
        (n, n if m is None else m),
        layout=layout,
        blocksize=blocksize,
        dtype=dtype,
        device=device,
        requires_grad=requires_grad,
    )


@reported_as("zeros")
def zeros(
    shape: int | Sequence[int],
    *,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> SparseTensor:
    """A tensor that stores nothing."""
    options = {"dtype": dtype, "device": device, "requires_grad": requires_grad}
    return random(shape, 0.0, seed=0, layout=layout, blocksize=blocksize, **options)


@uncompiled
@reported_as("random")
def random(
    shape: int | Sequence[int],
    density: float,
    *,
    seed: Any = None,
    layout: Any = None,
    blocksize: Sequence[int] | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> SparseTensor:
    """A tensor that stores the fraction `density` of its positions, chosen uniformly.

    The values are uniform between 0 and 1, or 1 for integers and booleans. `seed` is an integer or
    a NumPy `Generator`; without it, the seed comes from the framework's global generator. Time and
    memory grow with `nnz`, not with the shape.
    """
    like = as_values("random", [], dtype, device, requires_grad)
    xp = backend_of(like)
    if not isinstance(seed, np.random.Generator):
        seed = xp.to_numpy(xp.random_bytes("random", seed, xp.to(like, device="cpu")), "random")
    rng = np.random.default_rng(seed)
    sizes = (shape,) if is_scalar(shape) else shape
    pattern = wrapped(_core.Pattern.random(sizes, density, int(rng.integers(2**63)), xp.threads()))
    is_inexact = xp.dtype(like) in INEXACT
    numbers = 1 - rng.random(pattern.nnz) if is_inexact else np.ones(pattern.nnz)
    values = xp.to(xp.copied_from_numpy(numbers), like.dtype, xp.device(like))
    tensor = SparseTensor._make(pattern, (), (), values)
    return with_requires_grad(tensor.to_sparse(layout=layout, blocksize=blocksize), requires_grad)


@uncompiled
@reported_as("window_mask")
def window_mask(
    n: int, m: int, left: int, right: int = 0, *, global_tokens: int = 0, device: Any = None
) -> SparseTensor:
    """The boolean `(n, m)` mask of sliding-window attention, in CSR.

    The queries are the last `n` of the `m` positions, and each sees its own position, `left`
    before it and `right` after it. Every query also sees the first `global_tokens` positions, whose
    own queries see every key. With `right=0` the mask is causal, for those too.
    """
    # A loop of decoding makes a mask in each step, so the default skips the checks of a device.
    like = np.empty(0, bool)
    if device is not None:
        like = as_values("window_mask", like, "bool", device, False)
    xp = backend_of(like)
    pattern = wrapped(_core.Pattern.window((n, m, left, right, global_tokens), xp.threads()))
    return SparseTensor._make(pattern, (), (), xp.full((pattern.nnz,), True, like))
