"""The classes of accelerated layers. Each runs PyG's own `forward`, on a stand-in for itself."""

from __future__ import annotations

import functools
import inspect
import logging
from typing import Any, ClassVar

from torch_geometric import nn

from .._backends.base import is_compiling
from .._pickling import pickled, unpickled
from ._features import prepared
from ._limits import against_call
from ._stand_in import StandIn

_LOG = logging.getLogger("sparsa")
_COVERED = """
    APPNP ChebConv GATConv GATv2Conv GCNConv GINConv GraphConv LGConv SAGEConv SGConv
    TransformerConv
"""


class Accelerated:
    """The first base of such a class. The second is PyG's."""

    _theirs: ClassVar[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._as_theirs("__init__", *args, **kwargs)

    def __repr__(self) -> str:
        return "accelerated " + super().__repr__()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = self._theirs.__getstate__(self)
        # PyG may have bound its `propagate` to the layer, which a pickle would do by name.
        state.pop("propagate", None)
        return _unpickled, (self._theirs,), pickled(module=state)

    def __setstate__(self, state: object) -> None:
        (module,) = unpickled(self._theirs.__name__, state, module=dict)
        self._as_theirs("__setstate__", module)

    def _as_theirs(self, method: str, *args: Any, **kwargs: Any) -> None:
        """PyG generates code for the class of a new layer, and that must be its own class."""
        ours, self.__class__ = type(self), self._theirs
        getattr(self, method)(*args, **kwargs)
        self.__class__ = ours


def _accelerated(theirs: Any) -> Any:
    names = tuple(inspect.signature(theirs.forward).parameters)[3:]

    @functools.wraps(theirs.forward)
    def forward(self: Any, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        others = {**dict(zip(names[: len(args)], args[: len(names)], strict=True)), **kwargs}
        reason = against_call(self, x, edge_index, others)
        if reason is None:
            x = prepared(self, x)
            stand_in = StandIn(self, x, edge_index)
            return theirs.forward(stand_in, x, stand_in.edges, *args, **kwargs)
        if not is_compiling():
            _LOG.debug("a call of %s is left to PyG: %s", theirs.__name__, reason)
        return theirs.forward(self, x, edge_index, *args, **kwargs)

    members = {"forward": forward, "_theirs": theirs, "__doc__": theirs.__doc__}
    return type(theirs.__name__, (Accelerated, theirs), members)


ACCELERATED = {getattr(nn, name): _accelerated(getattr(nn, name)) for name in _COVERED.split()}
"""Our class for each of PyG's."""


def _unpickled(theirs: Any) -> Any:
    """A layer without its state. Pickles hold this function's name, so that never changes."""
    return object.__new__(ACCELERATED[theirs])


_unpickled.__module__ = "sparsa.pyg"
