"""PyTorch Geometric's layers on Sparsa's kernels."""

from .. import _imports
from ._layers import _unpickled as _unpickled
from ._model import accelerate, report

__all__ = ["accelerate", "report"]

_imports.publish(__name__)
