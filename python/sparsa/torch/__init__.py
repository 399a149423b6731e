"""Sparse tensors in a PyTorch training job: modules, an optimiser, and many machines."""

from .. import _imports
from ._conv import (
    SparseConv2d,
    SparseConv3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SubMConv2d,
    SubMConv3d,
)
from ._encoder import _padded_as_dense as _padded_as_dense
from ._linear import SparseLinear
from ._models import densify, sparsify
from ._optimizer import LazyAdamW
from ._parameter import SparseParameter
from ._partition import PartitionedMatrix

__all__ = [
    "LazyAdamW",
    "PartitionedMatrix",
    "SparseConv2d",
    "SparseConv3d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseLinear",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseParameter",
    "SubMConv2d",
    "SubMConv3d",
    "densify",
    "sparsify",
]

_imports.publish(__name__)
