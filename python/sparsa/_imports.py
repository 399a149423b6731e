"""The names that we export, and the releases of the frameworks that we can work with."""

from __future__ import annotations

import pkgutil
import re
import sys
from typing import Any

OLDEST = {"torch": (2, 9), "jax": (0, 10)}
"""The oldest release of each framework that has been tested.

PyTorch 2.6 drops a reference in each call of `private.frame_hook`, which ends in a crash.
"""


def publish(module: str) -> None:
    """Makes `module` the home of what it exports, so that no pickle names a private module."""
    names = vars(sys.modules[module])
    for name in names["__all__"]:
        if callable(names[name]):
            names[name].__module__ = module


def require_supported(framework: str) -> None:
    """Running a call rests on private interfaces, so on an older release it could be wrong."""
    version = getattr(sys.modules[framework], "__version__", "")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST[framework]:
        oldest = ".".join(map(str, OLDEST[framework]))
        raise ImportError(f"Sparsa needs {framework} {oldest} or later, but {version} is installed")


def private_name(path: str, having: str = "") -> Any:
    """What a framework keeps at a private `path`, with the attributes that `having` lists."""
    framework, found = path.partition(".")[0], []
    for wanted in [path, *[f"{path}.{name}" for name in having.split()]]:
        try:
            found.append(pkgutil.resolve_name(wanted))
        except (ImportError, AttributeError) as error:
            raise ImportError(
                f"Sparsa needs `{wanted}`, which {framework} {sys.modules[framework].__version__} "
                f"lacks; upgrade Sparsa, or install an older {framework}"
            ) from error
    return found[0]
