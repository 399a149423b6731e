"""Every use of PyTorch's private interfaces, in one module for each subject.

Plain eager use needs none of them: it has the public replacements of `fallbacks.py`. Any other
feature raises `MissingInterfaceError` when it is used on a release that lacks one of its names.
"""

# ruff: noqa: E402, F403
import torch

from ...._imports import require_supported

require_supported(torch)

from .autograd import *
from .compiler import *
from .functorch import *
from .memory import *
from .modes import *
from .operators import *
from .training import *
