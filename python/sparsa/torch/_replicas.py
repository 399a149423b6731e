"""Making sure that the copies of a module hold one pattern: DDP's ranks, or an ensemble's members.

Both match values by their slots, so different patterns with equal counts would be silently wrong.
A buffer holds each pattern's hash. When `functional_call` brings another module's, or DDP writes
rank 0's over it, the difference shows without a message. And the ranks compare hashes directly in
the first training step, so that all of them raise; where DDP leaves buffers alone they do so again
after every change.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch

from .._backends.base import is_compiling
from .._backends.torch import private
from .._engine.pattern import Pattern
from ._collective import dissenter, from_all, is_distributed

_ADVICE = (
    "so their gradients cannot be averaged; build the model from one seed, or load one checkpoint, "
    "on every rank, and rewire on all of them"
)

# Each live wrapper, and whether its ranks have compared patterns.
_WRAPPERS: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def _note_wrapper(parent: torch.nn.Module, name: str, child: object) -> None:
    if isinstance(parent, torch.nn.parallel.DistributedDataParallel):
        _WRAPPERS.setdefault(parent, False)


torch.nn.modules.module.register_module_module_registration_hook(_note_wrapper)


class Replicated(torch.nn.Module):
    """A module whose pattern must be the same on every rank."""

    _pattern: Pattern
    _hash: torch.Tensor
    _own_hash: torch.Tensor
    _digits: list[int]
    # The buffer, in a list so that PyTorch leaves it alone when it swaps the buffers.
    _stamped: list[torch.Tensor]

    def _stamp(self, device: torch.device) -> None:
        # Bytes are exact in every floating type, so they survive casts and running averages.
        digits = self._digits = list(hash(self._pattern).to_bytes(8, "little", signed=True))
        with torch.inference_mode(False):
            self._own_hash = torch.tensor(digits, dtype=torch.float32, device=device)
            if "_hash" in self._buffers and self._hash.device == device:
                # DDP holds on to the tensor that it first saw.
                self._hash.data.copy_(self._own_hash)
            else:
                self.register_buffer("_hash", self._own_hash.clone(), persistent=False)
        self._stamped = [self._hash]

    def _pattern_was_set(self, device: torch.device) -> None:
        self._stamp(device)
        wrapper = self._wrapper()
        if wrapper is not None and not private.ddp_syncs_buffers(wrapper):
            _WRAPPERS[wrapper] = False

    def _wrapper(self) -> Any:
        """The `DistributedDataParallel` around this module, if there is one."""
        wrappers = list(_WRAPPERS) if is_distributed() else []
        return next((each for each in wrappers if any(m is self for m in each.modules())), None)

    def _of_a_member(self, values: torch.Tensor) -> torch.Tensor:
        """`values`, unless the buffers, and so they too, are of a module with another pattern."""
        if self._hash is self._stamped[0] or private.is_exporting():
            return values
        one: torch.Tensor = torch.ops.sparsa.check_members(self._hash, self._digits)
        # An older Inductor drops an operator whose result nothing reads.
        return values * one if is_compiling() else values

    def _check_ranks(self) -> None:
        if not is_distributed():
            return
        if is_compiling():
            torch.ops.sparsa.check_ranks(self._hash, self._own_hash, torch.is_grad_enabled())
        elif not (private.in_transform() or self._hash.is_meta):
            _check(self._hash, self._own_hash, torch.is_grad_enabled())


def _check(buffer: torch.Tensor, own: torch.Tensor, training: bool) -> None:
    wrapper = private.running_ddp()
    if wrapper is not None and not _WRAPPERS.setdefault(wrapper, False) and training:
        # Where a rank may skip the module, a message could go unanswered, and buffers suffice.
        if not (private.ddp_syncs_buffers(wrapper) and private.ddp_ranks_may_diverge(wrapper)):
            _compare(wrapper, buffer.device)
        _WRAPPERS[wrapper] = True
    if _differs(buffer, own):
        raise ValueError(f"SparseParameter: the pattern is not that of rank 0, {_ADVICE}")


def _differs(buffer: torch.Tensor, own: torch.Tensor) -> bool:
    """On an accelerator only the first call with `own` waits. Later ones answer for an earlier."""
    event = _event(buffer.device)
    if event is None:
        return not torch.equal(buffer.float().round(), own)
    pending = vars(own).get("_pending")
    if pending is not None and not pending[0].query():
        return False
    answer = (buffer.float().round() != own).any().to("cpu", non_blocking=pending is not None)
    event.record()
    vars(own)["_pending"] = event, answer
    return bool(answer if pending is None else pending[1])


def _event(device: torch.device) -> Any:
    return None if device.type == "cpu" else torch.Event(device)


def _compare(wrapper: Any, device: torch.device) -> None:
    modules = {
        name: module
        for name, module in wrapper.module.named_modules()
        if isinstance(module, Replicated)
    }
    hashes = [hash(module._pattern) for module in modules.values()]
    table = from_all("SparseParameter", hashes, wrapper.process_group, device)
    for column, name in enumerate(modules):
        rank = dissenter(table, column)
        if rank is not None:
            raise ValueError(
                f"SparseParameter: ranks 0 and {rank} have different patterns in {name!r}, "
                + _ADVICE
            )


def _check_hashes(hashes: torch.Tensor, digits: list[int]) -> torch.Tensor:
    if not (hashes.float().round().cpu() == torch.tensor(digits)).all():
        raise ValueError(
            "SparseParameter: the state is that of a module with another pattern; the members of "
            "an ensemble must have equal patterns, or be called one by one"
        )
    return _one()


def _one(*args: Any) -> torch.Tensor:
    return torch.ones((), dtype=torch.bool, device="cpu")


def _check_batch(
    info: Any, dims: Any, hashes: torch.Tensor, digits: list[int]
) -> tuple[torch.Tensor, None]:
    return torch.ops.sparsa.check_members(hashes.movedim(dims[0], 0), digits), None


# In a compiled graph each check is an operator. It reads on the host, which no CUDA graph can.
_LIBRARY = torch.library.Library("sparsa", "FRAGMENT")  # type: ignore[no-untyped-call]
for _name, _schema, _function, _fake in (
    # Claiming to write to the buffer keeps it in the graph.
    (
        "check_ranks",
        "(Tensor(a!) buffer, Tensor own, bool training) -> ()",
        _check,
        lambda *args: None,
    ),
    ("check_members", "(Tensor hashes, int[] digits) -> Tensor", _check_hashes, _one),
):
    torch.library.define(f"sparsa::{_name}", _schema, lib=_LIBRARY, tags=torch.Tag.cudagraph_unsafe)
    torch.library.impl(f"sparsa::{_name}", "CompositeExplicitAutograd", _function, lib=_LIBRARY)
    torch.library.register_fake(f"sparsa::{_name}", _fake, lib=_LIBRARY)
torch.library.register_vmap("sparsa::check_members", _check_batch, lib=_LIBRARY)
