"""Keeps the cached arrays of a plan alive for the streams and the captured graphs that use them."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ..base import Leaves
from ..portable import transfers

_CAPTURED: dict[int, Leaves] = {}
"""Tensors whose addresses a graph holds. Nothing tells when a graph dies, so they stay for good."""


def _guard(arrays: Leaves) -> Callable[[], None] | None:
    tensors = [x for x in arrays if isinstance(x, torch.Tensor) and not x.is_cpu]
    if not tensors:
        return None
    device = tensors[0].device
    module = torch.get_device_module(device)
    if not hasattr(module, "is_current_stream_capturing"):
        return None
    if module.is_current_stream_capturing():
        raise RuntimeError("a pattern is new to the device; run the step once before capturing it")
    # Once the tensors are complete, no other stream has to wait for this one.
    streams = [module.current_stream(device)]
    streams[0].synchronize()

    def on_use() -> None:
        stream = module.current_stream(device)
        if stream not in streams:
            streams.append(stream)
            for tensor in tensors:
                tensor.record_stream(stream)
        if module.is_current_stream_capturing():
            _CAPTURED[id(tensors)] = tensors

    return on_use


transfers.GUARDS.append(_guard)
