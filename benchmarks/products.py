"""The product of a sparse and a dense matrix, in Sparsa and in each peer."""

import functools
import math
from collections.abc import Callable
from typing import Any

import mkl
import numpy as np
import torch
from inputs import Matrix
from timing import OURS, Run, Unavailable

import sparsa

TUNED = "tuned MKL"
BCOO = "JAX BCOO"
OURS_IN_JAX = "Sparsa in JAX"
# A peer that needs an intermediate larger than this is not run: it would be the slowest by far.
LARGEST_INTERMEDIATE = 2 << 30


def needs(size: float) -> None:
    if size > LARGEST_INTERMEDIATE:
        raise Unavailable("needs over 2 GiB")


def torch_csr(
    offsets: torch.Tensor, indices: torch.Tensor, values: torch.Tensor, shape: Any
) -> torch.Tensor:
    return torch.sparse_csr_tensor(offsets, indices, values, shape, check_invariants=False)


def times(a: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.mv(a, x[:, 0])[:, None] if x.shape[1] == 1 else a @ x


class Tuned(torch.autograd.Function):
    """What an expert would write over PyTorch's MKL kernels."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, x: torch.Tensor, structure: Any) -> torch.Tensor:
        ctx.a, ctx.structure = torch_csr(*structure[0], values, structure[3]), structure
        ctx.save_for_backward(values, x)
        return times(ctx.a, x)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        (values, x), (_, transposed, order, shape) = ctx.saved_tensors, ctx.structure
        flipped = torch_csr(*transposed, values.index_select(0, order), shape[::-1])
        return (
            torch.sparse.sampled_addmm(ctx.a, grad, x.T, beta=0).values(),
            times(flipped, grad),
            None,
        )


class Case:
    """One matrix and one width. Each method sets up a contender and returns its step."""

    def __init__(self, a: Matrix, width: int, dtype: torch.dtype = torch.float32) -> None:
        self.a, self.width = a, width
        self.arrays = torch.from_numpy(a.indptr), torch.from_numpy(a.indices)
        self.values = torch.from_numpy(a.data).to(dtype).requires_grad_()
        self.x = torch.rand(a.shape[1], width, dtype=dtype).sub_(0.5).requires_grad_()
        self.grad = torch.rand(a.shape[0], width, dtype=dtype)

    def step(
        self, product: Callable[[], torch.Tensor], leaf: torch.Tensor, relu: bool = False
    ) -> Run:
        def run() -> list[torch.Tensor]:
            y = product().relu() if relu else product()
            da, dx = torch.autograd.grad(y, (leaf, self.x), self.grad)
            # Rounding decides the slope of relu near 0, so only its value is compared.
            return [y] if relu else [y, da.values() if da.layout != torch.strided else da, dx]

        return run

    def tensor(self) -> sparsa.SparseTensor:
        return sparsa.csr_tensor(
            *self.arrays, self.values.detach(), self.a.shape, requires_grad=True
        )

    def ours(self, relu: bool = False) -> Run:
        a = self.tensor()
        return self.step(lambda: a @ self.x, a.values(), relu)

    def tuned(self, relu: bool = False) -> Run:
        order = np.arange(self.a.nnz, dtype=np.int32)
        flipped = Matrix((order, self.a.indices, self.a.indptr), shape=self.a.shape).tocsc()
        arrays = [
            torch.from_numpy(array) for array in (flipped.indptr, flipped.indices, flipped.data)
        ]
        structure = (self.arrays, arrays[:2], arrays[2], self.a.shape)
        return self.step(lambda: Tuned.apply(self.values, self.x, structure), self.values, relu)

    def torch_leaf(self, wide: bool = False) -> torch.Tensor:
        arrays = self.wide_arrays if wide else self.arrays
        return torch_csr(*arrays, self.values.detach(), self.a.shape).requires_grad_()

    @functools.cached_property
    def wide_arrays(self) -> list[torch.Tensor]:
        return [array.long() for array in self.arrays]

    def sparse_mm(self, *reduce: str) -> Run:
        # With `reduce`, the gradient of `x` is wrong once a position overflows the index type.
        a = self.torch_leaf(wide=bool(reduce) and math.prod(self.a.shape) >= 2**31)
        return self.step(lambda: torch.sparse.mm(a, self.x, *reduce), a)

    def gradutils(self) -> Run:
        from torchsparsegradutils import sparse_mm

        needs(12.0 * self.a.nnz * self.width)
        a = self.torch_leaf()
        return self.step(lambda: sparse_mm(a, self.x), a)

    def gather(self) -> Run:
        needs(12.0 * self.a.nnz * self.width)
        rows, cols = (torch.from_numpy(index).long() for index in self.a.tocoo().coords)

        def product() -> torch.Tensor:
            terms = self.values[:, None] * self.x.index_select(0, cols)
            return torch.zeros_like(self.grad).index_add_(0, rows, terms)

        return self.step(product, self.values)

    def jax(self, ours: bool) -> Run:
        import jax
        from jax.experimental.sparse import BCOO as Bcoo

        needs(0 if ours else 12.0 * self.a.nnz * self.width)
        values, x, grad = (
            jax.numpy.asarray(t.detach().numpy()) for t in (self.values, self.x, self.grad)
        )
        pattern = self.tensor().pattern
        indices = None if ours else jax.numpy.asarray(np.stack(self.a.tocoo().coords, 1))

        @jax.jit
        def step(values: Any, indices: Any, x: Any, grad: Any) -> Any:
            def product(values: Any, x: Any) -> Any:
                if ours:
                    return sparsa.SparseTensor(pattern, values) @ x
                flags = {"indices_sorted": True, "unique_indices": True}
                return Bcoo((values, indices), shape=self.a.shape, **flags) @ x

            y, pullback = jax.vjp(product, values, x)
            return y, *pullback(grad)

        return lambda: jax.block_until_ready(step(values, indices, x, grad))

    def training(self) -> dict[str, Callable[[], Run]]:
        return {
            OURS: self.ours,
            TUNED: self.tuned,
            "torch.sparse.mm": self.sparse_mm,
            'torch.sparse.mm "sum"': lambda: self.sparse_mm("sum"),
            "torchsparsegradutils": self.gradutils,
            "gather and index_add": self.gather,
            BCOO: lambda: self.jax(False),
            OURS_IN_JAX: lambda: self.jax(True),
        }

    def against_tuned(self, relu: bool = False) -> dict[str, Callable[[], Run]]:
        return {OURS: lambda: self.ours(relu), TUNED: lambda: self.tuned(relu)}

    def reduced(self, reduce: str) -> dict[str, Callable[[], Run]]:
        def ours() -> Run:
            a = self.tensor()
            return self.step(lambda: sparsa.matmul(a, self.x, reduce), a.values())

        return {OURS: ours, "torch.sparse.mm": lambda: self.sparse_mm(reduce)}

    def fresh(self) -> dict[str, Callable[[], Run]]:
        """Setting up is part of every step."""
        return {
            OURS: lambda: lambda: self.ours()(),
            "torch.sparse.mm": lambda: lambda: self.sparse_mm()(),
            'torch.sparse.mm "sum"': lambda: lambda: self.sparse_mm("sum")(),
        }

    def forward(self) -> dict[str, Callable[[], Run]]:
        x, ours, theirs = self.x.detach(), self.tensor().detach(), self.torch_leaf().detach()
        host = x.numpy()[:, 0] if self.width == 1 else x.numpy()
        return {
            OURS: lambda: lambda: [ours @ x],
            "PyTorch CSR": lambda: lambda: [times(theirs, x)],
            "SciPy": lambda: lambda: [self.a @ host],
            "optimised MKL": lambda: mkl.optimised_product(self.a, x),
        }
