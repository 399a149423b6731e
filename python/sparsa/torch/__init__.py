"""Sparse tensors in a PyTorch training job: modules, an optimiser, and many machines."""

from .. import _imports
from ._encoder import _padded_as_dense as _padded_as_dense
from ._linear import SparseLinear
from ._models import densify, sparsify
from ._optimizer import LazyAdamW
from ._parameter import SparseParameter
from ._partition import PartitionedMatrix

__all__ = [
    "LazyAdamW",
    "PartitionedMatrix",
    "SparseLinear",
    "SparseParameter",
    "densify",
    "sparsify",
]

_imports.publish(__name__)
