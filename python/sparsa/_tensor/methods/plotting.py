"""Plotting the pattern or the values of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..base import TensorBase

_PIXELS = 512


def spy(self: TensorBase, *, values: bool = False, ax: Any = None) -> Any:
    """Draws the last two sparse dimensions with Matplotlib, and returns the axes.

    With `values`, colour shows the value of greatest magnitude in each pixel, so
    `A.grad.spy(values=True)` shows a gradient. Memory grows with `nnz`, not with the shape.
    """
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("spy needs matplotlib: pip install 'sparsa[plot]'") from error

    shape = (1, 1, *self.pattern.shape)[-2:]
    bins = [max(1, min(size, _PIXELS)) for size in shape]
    coordinates = np.concatenate([np.zeros((2, self.nnz)), self.pattern._native.indices()])
    pixels = [
        np.minimum((along + 0.5) * (count / max(size, 1)), count - 1).astype(np.int64)
        for along, count, size in zip(coordinates[-2:], bins, shape, strict=True)
    ]
    numbers = _largest_values(self) if values else np.ones(self.nnz)
    # Where entries share a pixel the largest shows, since the last assignment wins.
    order = np.argsort(np.abs(numbers), kind="stable")
    image = np.full(bins, np.nan)
    image[pixels[0][order], pixels[1][order]] = numbers[order]

    ax = pyplot.subplots()[1] if ax is None else ax
    limit = np.abs(numbers[np.isfinite(numbers)]).max(initial=0.0) or 1.0
    drawn = ax.imshow(
        image,
        cmap="coolwarm" if values else "binary",
        vmin=-limit if values else 0,
        vmax=limit,
        extent=(-0.5, max(shape[1], 1) - 0.5, max(shape[0], 1) - 0.5, -0.5),
        aspect="equal" if max(shape) <= 8 * min(shape) else "auto",
        interpolation="nearest",
    )
    if values:
        ax.figure.colorbar(drawn, ax=ax)
    ax.set_title(f"{' × '.join(map(str, self.shape))}, {self.nnz:,} stored")
    return ax


def _largest_values(tensor: TensorBase) -> Any:
    """For each stored position the value of greatest magnitude, or that magnitude if complex."""
    host = tensor._backend.to_numpy(tensor._read("spy"), "spy")
    host = np.abs(host) if host.dtype.kind == "c" else host.astype(np.float64)
    if not host.size:
        return np.zeros(tensor.nnz)
    flat = host.reshape(*tensor._batch, tensor.nnz, -1)
    each = np.moveaxis(flat, len(tensor._batch), 0).reshape(tensor.nnz, -1)
    return each[np.arange(tensor.nnz), np.abs(each).argmax(1)]
