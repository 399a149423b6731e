"""What the benchmark times: the contenders and the cases of each work."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from contenders import HEADS, Matrix
from timing import OURS

ON_NUMPY = "Sparsa on NumPy"
OUR_PRODUCT = "our product"
OUR_FLOAT32 = "our float32"
FLEX = "flex_attention"
BFLOAT16 = "dense bfloat16"
# Above this many multiplications, the result of a sparse product is too large to time often.
MOST_TERMS = 1e8
ROUNDED = 3e-2
"""The tolerance for results in bfloat16, which has 8 significant bits."""


@dataclass(frozen=True)
class Work:
    contenders: dict[str, str]
    """For each name, a function of `contenders` as `module.function`. Ours is the first."""
    cases: Callable[[Any, int], Iterator[tuple[Any, ...]]]
    """From an input and a width, the arguments of those functions, unless the case is left out."""
    widths: Sequence[int] = (0,)
    """The columns of the dense operand, or the size of the batch. 0 stands for none."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """By default, the matrices."""
    tolerance: float = 1e-3


def _each(function: str, *peers: str) -> dict[str, str]:
    modules = {OURS: "sparsa", ON_NUMPY: "sparsa_numpy", "PyTorch": "torch"}
    return {name: f"{modules.get(name, name.lower())}.{function}" for name in (OURS, *peers)}


def _with_width(a: Matrix, width: int) -> Iterator[tuple[Any, ...]]:
    yield a, width


def _as_graph(a: Matrix, width: int) -> Iterator[tuple[Any, ...]]:
    if a.shape[0] == a.shape[1] and width % HEADS == 0:
        yield a, width


def _alone(a: Matrix, _: int) -> Iterator[tuple[Any, ...]]:
    yield (a,)


def _with_shifted_rows(a: Matrix, _: int) -> Iterator[tuple[Any, ...]]:
    yield a, a[np.roll(np.arange(a.shape[0], dtype=np.int32), 1)]


def _with_transpose(a: Matrix, _: int) -> Iterator[tuple[Any, ...]]:
    if (np.bincount(a.indices).astype(float) ** 2).sum() <= MOST_TERMS:
        yield a, a.T.tocsr()


def _as_file(a: Matrix, _: int) -> Iterator[tuple[Any, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        scipy.io.mmwrite(path := Path(folder, "matrix.mtx"), a, symmetry="general")
        yield (path,)


def _listed(*last: Any) -> Callable[[Any, int], Iterator[tuple[Any, ...]]]:
    """The cases of an input that is a tuple of arguments: it, the width if any, and `last`."""
    return lambda first, width: iter([(*first, *[width] * bool(width), *last)])


_LIBRARIES = "MKL", "AOCL", "GraphBLAS", "SciPy"
_WIDTHS = 1, 4, 16, 64, 256
_WINDOWS = {"both-64": (64, 64), "both-256": (256, 256), "causal-256": (256, 0)}
_FLEX = {f"{FLEX}, blocks of {size}": f"flex.window_{size}" for size in (64, 32)}
_CACHES = {
    "heads-8x64": (8, 8, 64),
    "heads-16x128": (16, 16, 128),
    "grouped-8:2x64": (8, 2, 64),
    "grouped-32:8x128": (32, 8, 128),
}
_LAYERS = {f"{m}x{n}": (m, n, 0.9) for m, n in [(3072, 768), (768, 3072), (4096, 4096)]}
_DENSE = {"dense float32": "torch.layer_float32", "OpenBLAS float32": "scipy.layer"}
_LAYER = {OURS: "sparsa.layer_bfloat16", **_DENSE, BFLOAT16: "torch.layer_bfloat16"}
_LAYER32 = {OURS: "sparsa.layer_float32", **_DENSE}
_MODEL = {
    OURS: "sparsa.model_bfloat16",
    "dense float32": "torch.model_float32",
    BFLOAT16: "torch.model_bfloat16",
}

WORKS = {
    "product": Work(_each("product", *_LIBRARIES, "PyTorch", ON_NUMPY), _with_width, _WIDTHS),
    # At width 4, PyTorch's kernels are several times slower than at 16, which would flatter us.
    "step": Work({OURS: "sparsa.step", "tuned MKL": "torch.step"}, _with_width, [1, 16, 64, 256]),
    "step-bfloat16": Work(
        {OURS: "sparsa.step_bfloat16", OUR_FLOAT32: "sparsa.step"}, _with_width, [64], {}, ROUNDED
    ),
    "transpose": Work(_each("transpose", *_LIBRARIES), _alone),
    "add": Work(_each("add", *_LIBRARIES), _with_shifted_rows),
    "spgemm": Work(_each("spgemm", *_LIBRARIES), _with_transpose),
    "build": Work(_each("build", "GraphBLAS", "SciPy"), _alone),
    "read": Work(_each("read", "SciPy"), _as_file),
    "gat": Work(_each("gat", "DGL"), _as_graph, [64, 128]),
    "attention": Work(_each("attention", "DGL") | {OUR_PRODUCT: "sparsa.step"}, _as_graph, [128]),
    "window": Work(_each("window", "PyTorch") | _FLEX, _listed(False), inputs=_WINDOWS),
    "window-step": Work(_each("window", "PyTorch"), _listed(True), inputs=_WINDOWS),
    "blocks": Work(_each("blocks", "PyTorch"), _listed(), inputs={"64": (64,), "256": (256,)}),
    "decode": Work(_each("decode", "PyTorch"), _listed(False), inputs=_CACHES),
    "decode-new": Work(_each("decode", "PyTorch"), _listed(True), inputs=_CACHES),
    "layer": Work(_LAYER, _listed(False), [1, 256], _LAYERS, ROUNDED),
    "layer-step": Work(_LAYER, _listed(True), [256], dict([*_LAYERS.items()][:2]), ROUNDED),
    "layer-step-float32": Work(_LAYER32, _listed(True), [256], _LAYERS),
    "model": Work(_MODEL, _listed(), [1, 128], {"50%": (0.5,), "70%": (0.7,)}, ROUNDED),
}
