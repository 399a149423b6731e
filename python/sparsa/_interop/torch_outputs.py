"""Showing FSDP2 and DDP the values of a sparse tensor that a module returns.

They search a module's outputs for plain tensors, and FSDP2 reduces no gradient if it finds none.
Their search opens dataclasses, but not pytrees. Other code would rebuild a dataclass or turn it
into a dictionary, so our types look like dataclasses only to those two searches.
"""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from .._backends.torch import private

_ON_THE_WAY = ("dataclasses", "torch.distributed.fsdp", "torch.nn.parallel")


class _FieldsForSearches:
    """The descriptor of `__dataclass_fields__`, which exists only during such a search."""

    def __init__(self, attribute: str) -> None:
        model = dataclasses.make_dataclass("Output", [attribute])
        self._fields = {field.name: field for field in dataclasses.fields(model)}

    def __get__(self, instance: object, owner: type | None = None) -> dict[str, Any]:
        frame = inspect.currentframe()
        while frame is not None and (frame := frame.f_back) is not None:
            if private.is_output_search(frame):
                return self._fields
            if not frame.f_globals.get("__name__", "").startswith(_ON_THE_WAY):
                break
        raise AttributeError("__dataclass_fields__")


def show_to_searches(kind: Any, attribute: str) -> None:
    """Lets the searches look at this attribute of the instances of `kind`."""
    kind.__dataclass_fields__ = _FieldsForSearches(attribute)
