"""Sparse tensors in a PyTorch training job: modules, and many machines."""

from .. import _imports
from ._linear import SparseLinear
from ._parameter import SparseParameter
from ._partition import PartitionedMatrix

__all__ = ["PartitionedMatrix", "SparseLinear", "SparseParameter"]

_imports.publish(__name__)
