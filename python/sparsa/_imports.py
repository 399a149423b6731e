"""Publishing the public names, and checking the release of a framework."""

from __future__ import annotations

import re
import sys
from types import ModuleType

OLDEST = {"torch": (2, 9), "jax": (0, 10)}
"""The oldest release of each framework that has been tested.

PyTorch 2.6 drops a reference in each call of `private.frame_hook`, which ends in a crash.
"""


def publish(module: str) -> None:
    """Sets `__module__` of everything in `__all__`, so that no pickle names a private module."""
    names = vars(sys.modules[module])
    for name in names["__all__"]:
        if callable(names[name]):
            names[name].__module__ = module


def require_supported(module: ModuleType) -> None:
    """Raises if a framework is too old. Its private interfaces might behave differently."""
    framework, version = module.__name__, getattr(module, "__version__", "")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST[framework]:
        oldest = ".".join(map(str, OLDEST[framework]))
        raise ImportError(f"Sparsa needs {framework} {oldest} or later, but {version} is installed")
