"""PyTorch Geometric's layers and loaders on Sparsa's kernels."""

from .. import _imports
from ._layers import _unpickled as _unpickled
from ._loaders import LinkNeighborLoader, NeighborLoader
from ._model import accelerate, report

__all__ = ["LinkNeighborLoader", "NeighborLoader", "accelerate", "report"]

_imports.publish(__name__)
