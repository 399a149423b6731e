"""Checks that the values of a `SparseParameter` still belong to its pattern.

DDP, FSDP, ensembles, model averaging and exported copies match values by their index in the array.
Two different patterns with the same `nnz` would silently give wrong results. So the module's buffer
`pattern` holds a stamp: the bits of the pattern's hash. Those tools copy, stack or average it along
with the values, and every call of the module checks that the stamp is still its own.

If a distributed wrapper does not synchronise buffers, the ranks compare their hashes directly.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from .._backends.base import is_compiling
from .._backends.torch import private, running_functions
from .._engine.pattern import Pattern
from . import _replace
from ._collective import first_mismatch, gather_integers, is_distributed

_MISMATCH = (
    "SparseParameter: the values are those of a module with another pattern. Copies, averages and "
    "members of an ensemble need equal patterns; after rewiring make them again, or give them the "
    "model's state with `load_state_dict`"
)
_ADVICE = (
    "so their gradients cannot be averaged; build the model from one seed, or load one checkpoint, "
    "on every rank, and rewire on all of them"
)

# Each DDP that has run a sparse parameter, and whether its ranks are known to agree.
_WRAPPERS: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def _bits(pattern: Pattern) -> list[int]:
    """The hash's bits and their complements. Averaging with another stamp makes a zero non-zero."""
    bits = [hash(pattern) >> place & 1 for place in range(64)]
    return bits + [1 - bit for bit in bits]


def is_sharded(values: torch.Tensor) -> bool:
    return hasattr(values, "device_mesh")


class Replicated(torch.nn.Module):
    """A module whose values must belong to its pattern."""

    _pattern: Pattern
    _bits: list[int]
    _own_stamp: torch.Tensor
    # The buffer and its version, in a list so that PyTorch leaves it alone when it swaps buffers.
    _stamped: list[Any]
    _shards_agree = False

    def _stamp(self, device: torch.device) -> None:
        self._bits, stamp = _bits(self._pattern), self._buffers.get("pattern")
        with torch.inference_mode(False):
            self._own_stamp = torch.tensor(self._bits, dtype=torch.float32, device=device)
            is_own = stamp is not None and stamp is self._stamped[0]
            if stamp is not None and is_own and stamp.device == device:
                # DDP holds on to the tensor that it first saw.
                stamp.data.copy_(self._own_stamp)
            else:
                stamp = self._buffers["pattern"] = self._own_stamp.clone()
        self._stamped = [stamp, private.version(stamp)]

    def _ranks_may_differ(self, is_changed: bool) -> None:
        """Notes that this rank has loaded a checkpoint, which the others may not have."""
        self._shards_agree = False
        for wrapper in _wrappers_of(self, list(_WRAPPERS)):
            _WRAPPERS[wrapper] &= not is_changed and private.ddp_syncs_buffers(wrapper)

    def _wrapper(self) -> Any:
        """The `DistributedDataParallel` around this module, if there is one."""
        values: Any = self._parameters["values"]
        found = _wrappers_of(self, list(_WRAPPERS))
        if not found and is_distributed() and private.is_held_by_native_code(values):
            found = _wrappers_of(
                self, _replace.live_instances(torch.nn.parallel.DistributedDataParallel)
            )
        return found[0] if found else None

    def _tied(self, values: torch.Tensor) -> torch.Tensor:
        """Returns `values`. Raises if the stamp shows that they belong to another pattern."""
        stamp: Any = self._buffers["pattern"]
        if private.is_exporting():
            private.assert_in_graph(_agrees(stamp, stamp.new_tensor(self._bits)), _MISMATCH)
        elif stamp is not self._stamped[0]:
            one: torch.Tensor = torch.ops.sparsa.check_members(stamp, self._bits)
            # Inductor in older releases drops an operator whose result nothing reads.
            return values * one if is_compiling() else values
        elif not is_compiling():
            self._check_stamp(stamp)
        elif is_distributed():
            torch.ops.sparsa.check_ranks(stamp, self._own_stamp, torch.is_grad_enabled())
        else:
            private.assert_in_graph(_agrees(stamp, self._own_stamp), _MISMATCH)
        return values

    def _check_stamp(self, stamp: torch.Tensor) -> None:
        if stamp.is_meta or type(stamp) is not torch.Tensor:
            return
        if private.in_transform() or private.is_intercepted():
            with private.unobserved():
                self._require_own(stamp)
        elif is_distributed() and private.running_ddp() is not None:
            _check_ranks(stamp, self._own_stamp, torch.is_grad_enabled())
        else:
            self._require_own(stamp)

    def _require_own(self, stamp: torch.Tensor) -> None:
        if self._is_mismatched(stamp):
            raise ValueError(_MISMATCH)

    def _is_mismatched(self, stamp: torch.Tensor) -> bool:
        """Whether `stamp` is of another pattern.

        On an accelerator the comparison synchronises, so it is made only after a write to `stamp`.
        """
        if stamp.is_cpu and self._own_stamp.is_cpu:
            return not (torch.equal(stamp, self._own_stamp) or _agrees(stamp, self._own_stamp))
        if stamp.is_meta or private.version(stamp) == self._stamped[1]:
            return False
        if not _agrees(stamp, stamp.new_tensor(self._bits)):
            return True
        self._stamped[1] = private.version(stamp)
        return False

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        # `to_empty` would wipe the stamp, and a cast to 8 bits could round a mixture away.
        stamp: Any = self._buffers.pop("pattern")
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._buffers["pattern"] = stamp
        self._follow_device()
        return self

    def _follow_device(self) -> None:
        """Moves the stamp to the device of the values. A mismatching stamp stays mismatching."""
        stamp: Any = self._buffers["pattern"]
        values: Any = self._parameters["values"]
        if stamp is not self._stamped[0]:
            self._buffers["pattern"] = stamp.to(values.device)
        elif self._own_stamp.device != values.device:
            is_mismatched = self._is_mismatched(stamp)
            self._stamp(values.device)
            if is_mismatched:
                self._stamped[0].fill_(1)

    def __setattr__(self, name: str, value: Any) -> None:
        # FSDP sets the unsharded values on all ranks at once, so a collective is safe here.
        if name == "values" and not self._shards_agree and not is_sharded(value):
            shard: Any = self._parameters.get("values")
            if is_sharded(shard) and not shard.is_meta:
                for group in shard.device_mesh.get_all_groups():
                    _compare({"values": self}, group, value.device)
                self._shards_agree = True
        super().__setattr__(name, value)


def _agrees(stamp: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    return ((stamp != 0) == (own != 0)).all()


def _wrappers_of(module: torch.nn.Module, wrappers: Iterable[Any]) -> list[Any]:
    return [each for each in wrappers if any(part is module for part in each.modules())]


def _check_ranks(stamp: torch.Tensor, own: torch.Tensor, is_grad_enabled: bool) -> None:
    wrapper = private.running_ddp()
    is_training = is_grad_enabled or any(call.is_recorded for call in running_functions.running())
    if wrapper is not None and is_training:
        _compare_if_due(wrapper, own)
    if _differs(stamp, own):
        other = f"SparseParameter: the pattern is not that of rank 0, {_ADVICE}"
        raise ValueError(_MISMATCH if wrapper is None else other)


def _compare_if_due(wrapper: Any, own: torch.Tensor) -> None:
    """Compares the ranks' patterns, but only when all ranks are certain to make this call."""
    is_first, agree = wrapper not in _WRAPPERS, _WRAPPERS.setdefault(wrapper, False)
    has_stamps = private.ddp_has_synced_buffers(wrapper)
    if not private.ddp_ranks_may_diverge(wrapper):
        is_averaged_unchecked = private.ddp_will_average(wrapper) and not has_stamps
        is_due = is_first or (is_averaged_unchecked and _is_leader(wrapper, own))
    elif agree or has_stamps:
        is_due = False
    elif is_first or not private.ddp_syncs_buffers(wrapper):
        is_due = not private.ddp_syncs_buffers(wrapper)
    else:
        raise ValueError(
            "SparseParameter: the pattern has changed since DistributedDataParallel last synced "
            "its buffers, so the gradients cannot be averaged safely; wrap the model again after "
            "loading"
        )
    if is_due:
        _compare(_replicated(wrapper), wrapper.process_group, own.device)
    _WRAPPERS[wrapper] = True


def _replicated(wrapper: Any) -> dict[str, Replicated]:
    return {name: m for name, m in wrapper.module.named_modules() if isinstance(m, Replicated)}


def _is_leader(wrapper: Any, own: torch.Tensor) -> bool:
    """Whether `own` is the stamp of the first trained module, which compares for all."""
    modules: Any = (m for m in wrapper.module.modules() if isinstance(m, Replicated))
    leader = next((m for m in modules if m.values.requires_grad), None)
    return leader is not None and leader._own_stamp.data_ptr() == own.data_ptr()


def _differs(stamp: torch.Tensor, own: torch.Tensor) -> bool:
    """Whether two stamps differ.

    On an accelerator only the first call with `own` synchronises. Later calls return the result of
    an earlier comparison, once that is ready.
    """
    event = _event(stamp.device)
    if event is None:
        return not _agrees(stamp, own)
    pending = vars(own).get("_pending")
    if pending is not None and not pending[0].query():
        return False
    differs = ~_agrees(stamp, own.to(stamp.device))
    answer = differs.to("cpu", non_blocking=pending is not None)
    event.record()
    vars(own)["_pending"] = event, answer
    return bool(answer if pending is None else pending[1])


def _event(device: torch.device) -> Any:
    return None if device.type == "cpu" else torch.Event(device)


def _compare(modules: dict[str, Replicated], group: Any, device: torch.device) -> None:
    hashes = [hash(module._pattern) for module in modules.values()]
    table = gather_integers("SparseParameter", hashes, group, device)
    for column, name in enumerate(modules):
        rank = first_mismatch(table, column)
        if rank is not None:
            raise ValueError(
                f"SparseParameter: ranks 0 and {rank} have different patterns in {name!r}, "
                + _ADVICE
            )


def _check_members(stamps: torch.Tensor, bits: list[int]) -> torch.Tensor:
    if not _agrees(stamps.cpu(), torch.tensor(bits, device="cpu")):
        raise ValueError(_MISMATCH)
    return _one()


def _one(*args: Any) -> torch.Tensor:
    return torch.ones((), dtype=torch.bool, device="cpu")


def _check_batch(
    info: Any, dims: Any, stamps: torch.Tensor, bits: list[int]
) -> tuple[torch.Tensor, None]:
    return torch.ops.sparsa.check_members(stamps.movedim(dims[0], 0), bits), None


# In a compiled graph each check is an operator. It reads on the host, so it is not safe in
# a CUDA graph.
_LIBRARY = torch.library.Library("sparsa", "FRAGMENT")  # type: ignore[no-untyped-call]
for _name, _schema, _function, _fake in (
    # Declaring a write to the stamp keeps the compiler from dropping this operator.
    (
        "check_ranks",
        "(Tensor(a!) stamp, Tensor own, bool is_grad_enabled) -> ()",
        _check_ranks,
        lambda *args: None,
    ),
    ("check_members", "(Tensor stamps, int[] bits) -> Tensor", _check_members, _one),
):
    torch.library.define(f"sparsa::{_name}", _schema, lib=_LIBRARY, tags=torch.Tag.cudagraph_unsafe)
    torch.library.impl(f"sparsa::{_name}", "CompositeExplicitAutograd", _function, lib=_LIBRARY)
    torch.library.register_fake(f"sparsa::{_name}", _fake, lib=_LIBRARY)
torch.library.register_vmap("sparsa::check_members", _check_batch, lib=_LIBRARY)
