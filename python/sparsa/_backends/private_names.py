"""Looking up a framework's private names, any of which a new release may have removed.

A name is either `optional`, with a fallback on public interfaces, or needed by a `Feature`, which
alone stops working without it. Write each path as one string literal: the tests find the names by
that, and hide each in turn.
"""

from __future__ import annotations

import pkgutil
import sys
from typing import Any, NoReturn

from .._errors import MissingInterfaceError

_ABSENT = object()


def optional(path: str, fallback: Any = None) -> Any:
    """The object at the dotted `path`, or `fallback` if this release lacks it."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return fallback


def exists(path: str) -> bool:
    return optional(path, _ABSENT) is not _ABSENT


class Feature:
    """Something that Sparsa can do only with certain private names. `name` appears in the error."""

    def __init__(self, name: str) -> None:
        self._name, self._problem = name, ""

    def needs(self, path: str) -> Any:
        """The object at `path`. If this release lacks it, a function that raises when called."""
        found = optional(path, _ABSENT)
        if found is not _ABSENT:
            return found
        framework = path.partition(".")[0]
        self._problem = problem = (
            f"Sparsa's support for {self._name} needs `{path}`, which {framework} "
            f"{sys.modules[framework].__version__} lacks; upgrade Sparsa, or install an older "
            f"{framework}"
        )

        def missing(*args: object, **kwargs: object) -> NoReturn:
            raise MissingInterfaceError(problem)

        return missing

    @property
    def is_available(self) -> bool:
        return not self._problem

    def check(self) -> None:
        """Raises if a needed name is missing. Call it before using a name that is not a function,
        and before a sequence of calls that must not stop halfway.
        """
        if self._problem:
            raise MissingInterfaceError(self._problem)
