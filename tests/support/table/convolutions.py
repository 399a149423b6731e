"""Convolutions and pooling, against PyTorch's dense ones."""

import torch
from torch.nn import functional

import sparsa
from support.operands import Dense, M, N, Sparse

from .common import Entries

OPS = Entries()
op = OPS.add

LINE, PLANE, SPACE = (Sparse(shape, dense=(2,)) for shape in [(N, M), (2, N, M), (1, 3, N, 4)])


def dense(name, x, *others, **settings):
    """PyTorch's function on channels that come last."""
    return getattr(functional, f"{name}{x.ndim - 2}d")(
        x.movedim(-1, 1), *others, **settings
    ).movedim(1, -1)


def stored(x):
    return x.stored.any(-1, keepdim=True).double()


def biased(name, x, weight, bias, kept=None, **settings):
    reached = dense(name, stored(x), torch.ones(1, 1, *weight.shape[2:]).double(), **settings)
    return (dense(name, x, weight, **settings) + bias) * ((reached if kept is None else kept) > 0)


def convolution(name, x, kernel, **settings):
    channels = (3, 2) if name == "conv" else (2, 3)
    op(
        f"{name} {len(kernel)}-D",
        (x, Dense((*channels, *kernel)), Dense((3,))),
        lambda *operands: getattr(sparsa, name)(*operands, **settings),
        lambda *operands: biased(name, *operands, **settings),
    )


convolution("conv", LINE, (3,), stride=2, padding=1, dilation=2)
convolution("conv", SPACE, (2, 3, 2), stride=(1, 2, 2), padding=(0, 1, 1))
convolution("conv_transpose", PLANE, (2, 3), stride=2, padding=(0, 1), output_padding=1)
op(
    "conv submanifold",
    (LINE, Dense((3, 2, 3)), Dense((3,))),
    lambda *operands: sparsa.conv(*operands, dilation=2, submanifold=True),
    lambda x, *others: biased("conv", x, *others, stored(x), dilation=2, padding=2),
)
op(
    "conv down and up",
    (PLANE, Dense((2, 2, 2, 2)), Dense((2,))),
    lambda x, w, b: sparsa.conv_transpose(sparsa.conv(x, w, stride=2), w, b, 2, mask=x),
    lambda x, w, b: (
        (dense("conv_transpose", dense("conv", x, w, stride=2), w, stride=2) + b) * stored(x)
    ),
)


def pooled(x):
    """Unlike PyTorch's pooling, `amax` shares the gradient among ties."""

    def windows(x):
        return functional.pad(x, (0, 0, 1, 1, 1, 1), value=-9).unfold(1, 3, 2).unfold(2, 3, 2)

    return windows(torch.where(x.stored, x, -9.0)).amax((-2, -1)) * (
        windows(stored(x)).amax((-2, -1)) > 0
    )


op("max_pool", PLANE, lambda x: sparsa.max_pool(x, 3, 2, 1), pooled, real_only=True)
