"""Trainable values on a pattern."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from .._backends.base import uncompiled
from .._backends.torch import private
from .._engine.pattern import Pattern
from .._pickling import pickled, unpickled
from .._tensor.tensor import SparseTensor
from . import _checkpoint, _holders, _rewire
from ._checks import natural, sparse
from ._collective import communicating, dissenter, from_all
from ._replicas import is_sharded
from ._tensor_like import TensorLike

if TYPE_CHECKING:
    from typing_extensions import Self

# What a pickle holds in another form, or not at all.
_DERIVED = ("_pattern", "_batch", "_dense", "_proposal", "_states")
_OF_THE_STAMP = ("_bits", "_own_stamp", "_stamped", "_shards_agree")


class SparseParameter(TensorLike):
    """A module that holds a copy of a sparse tensor's values, and returns the tensor when called.

    Its one parameter is `values`, an ordinary dense one, which any optimiser trains. Its
    `state_dict` also holds the pattern, and loading one replaces the pattern. Call the module anew
    for each step: a tensor that it returned raises once the pattern has changed.
    """

    def __init__(self, tensor: SparseTensor, requires_grad: bool = True) -> None:
        super().__init__()
        own = sparse("SparseParameter", "tensor", tensor).detach().clone()
        self.values = torch.nn.Parameter(own.requires_grad_(requires_grad).values(), requires_grad)
        self._start(own)

    @classmethod
    def _holding(cls, parameter: Any, tensor: SparseTensor) -> Self:
        """The module around a parameter that exists, and has the values of `tensor`."""
        made = cls.__new__(cls)
        torch.nn.Module.__init__(made)
        made.values = parameter
        made._start(tensor)
        return made

    def _start(self, tensor: SparseTensor) -> None:
        """Takes the structure of `tensor`, which `values` fit."""
        self._batch, self._dense = tensor._batch, tensor._dense
        self._proposal: _rewire.Proposal | None = None
        # Optimisers with their state of `values`, as it was when it last followed the pattern.
        self._states: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
        self._set_pattern(tensor.pattern)

    def _set_pattern(self, pattern: Pattern) -> None:
        self._pattern, self._proposal = pattern, None
        self._stamp(self.values.device)

    def _note_states(self, trainers: list[tuple[Any, Any]]) -> None:
        self._states.update({each: _holders.state_of(each, self.values) for each, _ in trainers})

    def forward(self) -> SparseTensor:
        """The tensor. Between `propose` and `rewire` it also stores zeros at the candidates."""
        if self._has_given_pattern():
            return self._given_tensor()
        values = self._tied(self.values)
        if self._proposal is None:
            return self._alias(values)
        values = self._proposal.values(values, len(self._batch))
        return SparseTensor._make(self._proposal.pattern, self._batch, self._dense, values)

    def _has_given_pattern(self) -> bool:
        """Whether the buffer holds the pattern of a `state_dict`, and not a stamp."""
        stamp: Any = self._buffers["pattern"]
        return not stamp.dtype.is_floating_point

    @uncompiled
    def _given_tensor(self) -> SparseTensor:
        """The tensor in a `state_dict`, while `functional_call` has put that in our place."""
        stored, own = _checkpoint.shared(self._buffers["pattern"]), self._around(self.values)
        if _checkpoint.holds(stored, self._pattern, len(self._batch)):
            return own
        return self._stored_tensor(stored, self.values)

    def extra_repr(self) -> str:
        return (
            f"shape={tuple(self.shape)}, nnz={self._pattern.nnz}, layout={self._pattern.layout!r}"
        )

    # Rewiring

    def propose(
        self, candidates: SparseTensor | Pattern | int, *, generator: torch.Generator | None = None
    ) -> None:
        """Names the positions at which `rewire` may grow. Backward passes sum their gradient.

        A number draws that many at random: with `generator`, or else from a seed that the pattern
        gives, so that ranks agree. Stored positions and repeats are left out, and earlier
        candidates are forgotten. In a block layout a position stands for its block.
        """
        if not (self.values.is_floating_point() or self.values.is_complex()):
            raise TypeError(f"propose: values of type {self.values.dtype} have no gradient")
        if is_sharded(self.values):
            raise TypeError("propose: the values are sharded; rewire before `fully_shard`")
        self._tied(self.values)
        positions = _rewire.candidate_positions(self._pattern, candidates, generator)
        self._proposal = _rewire.proposed(self._pattern, positions, self.values, len(self._batch))

    def rewire(self, count: int, optimizer: torch.optim.Optimizer | None) -> int:
        """Drops the `count` smallest entries, and grows zeros at the steepest candidates.

        `values` stays the same parameter with the same shape. Its gradient and the state in
        `optimizer` follow the entries that stay. A block, or a position with dense or batch
        dimensions, counts as one entry, whose size is the sum of its magnitudes. Returns how many
        moved, which is less than `count` if too few candidates have a finite gradient.

        Under `DistributedDataParallel` every rank must call it, and their gradients are summed.
        """
        count, proposal = natural("rewire", "count", count), self._proposal
        trainers = _rewire.trainers(optimizer, self.values)
        if proposal is None:
            raise ValueError("rewire: there are no candidates; call `propose`, then `backward`")
        grad = self._candidates_gradient(proposal, count)
        with torch.no_grad():
            move = _rewire.chosen(proposal, self.values, grad, len(self._batch), count)
            if len(move.grown):
                _holders.carry(trainers, self.values, move, self.values.ndim)
                old = self.values.grad
                _holders.replace(self.values, move(self.values), None if old is None else move(old))
        self._note_states(trainers)
        self._set_pattern(move.pattern if len(move.grown) else self._pattern)
        return len(move.grown)

    def _candidates_gradient(self, proposal: _rewire.Proposal, count: int) -> torch.Tensor:
        grad, wrapper, device = proposal.zeros.grad, self._wrapper(), self.values.device
        table = [[grad is not None, hash(proposal.pattern), count]]
        if wrapper is not None:
            table = from_all("rewire", table[0], wrapper.process_group, device)
        for column, name in ((1, "candidates"), (2, "counts")):
            rank = dissenter(table, column)
            if rank is not None:
                raise ValueError(f"rewire: ranks 0 and {rank} have different {name}")
        if not any(row[0] for row in table):
            raise ValueError(
                "rewire: the candidates have no gradient; run the model and call `backward` after "
                "`propose`"
            )
        total = (torch.zeros_like(proposal.zeros) if grad is None else grad.clone()).to(device)
        if wrapper is not None:
            with communicating("rewire"):
                dist.all_reduce(total, group=wrapper.process_group)
        return total

    # What PyTorch calls to convert, save and load a module

    def _saved(self) -> SparseTensor:
        """The tensor without candidates, once it is known that the values belong to it."""
        if self._has_given_pattern():
            return self._given_tensor()
        if not self._buffers["pattern"].is_meta:  # type: ignore[union-attr]
            self._tied(self.values)
        return self._around(self.values)

    def __getstate__(self) -> dict[str, Any]:
        module = super().__getstate__()  # type: ignore[no-untyped-call]
        for name in _DERIVED + _OF_THE_STAMP:
            module.pop(name, None)
        # Another release may hash patterns differently.
        module["_buffers"] = {key: item for key, item in self._buffers.items() if key != "pattern"}
        return pickled(
            module=module,
            pattern=self._saved().pattern,
            batch_dims=len(self._batch),
            candidates=tuple(self._proposal or ()),
        )

    def __setstate__(self, state: object) -> None:
        module, pattern, batch_dims, candidates = unpickled(
            "SparseParameter", state, module=dict, pattern=Pattern, batch_dims=int, candidates=tuple
        )
        super().__setstate__(module)  # type: ignore[no-untyped-call]
        self._start(SparseTensor._from_values("SparseParameter", pattern, self.values, batch_dims))
        self._proposal = _rewire.Proposal(*candidates) if candidates else None

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The values and the pattern, as for any module."""
        # If PyTorch did not call the two methods below, the pattern would be left out.
        private.STATE_DICTS.check()
        return super().state_dict(*args, **kwargs)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if prefix[:-1] in destination and not keep_vars:
            # The layer has saved the dense matrix under this module's name.
            return
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if torch.compiler.is_exporting():
            return
        destination[prefix + "pattern"] = _checkpoint.encoded(
            self._saved().pattern, len(self._batch)
        )
        if not keep_vars and _holders.is_view(self.values):
            # Rewiring cannot give these values new memory.
            destination[prefix + "values"] = self.values.detach().clone()

    def _load_from_state_dict(self, state_dict: Any, *others: Any) -> None:
        # The other hooks come first: FSDP's puts the shards back.
        with self.register_load_state_dict_pre_hook(SparseParameter._take_pattern):  # type: ignore[no-untyped-call]
            super()._load_from_state_dict(dict(state_dict), *others)
        self._follow_device()

    def _take_pattern(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """Loads the pattern, and leaves only the values for PyTorch to copy."""
        keys = prefix + "pattern", prefix + "values"
        if not any(key in state_dict for key in keys):
            return
        try:
            loaded = self._stored_tensor(*[state_dict.get(key) for key in keys])
        except (ValueError, TypeError, IndexError) as error:
            others[-1].append(f"SparseParameter: cannot load {keys}: {error}")
            state_dict[keys[1]] = self.values
        else:
            self._make_room(loaded)
        state_dict[keys[0]] = self._buffers["pattern"]

    def _make_room(self, loaded: SparseTensor) -> None:
        """Takes the pattern of a checkpoint, and the shape of its values."""
        is_changed = loaded.pattern != self._pattern
        if is_changed:
            # An optimiser that has loaded a state since then may have that of this checkpoint.
            known = [o for o, s in self._states.items() if _holders.state_of(o, self.values) is s]
            trainers, shape = _holders.groups_with(known, self.values), loaded._array.shape
            mover = _holders.ByPosition(self._around(self.values), loaded)
            _holders.carry(trainers, self.values, mover, len(shape))
            blank = self.values.data if is_sharded(self.values) else self.values.new_zeros(shape)
            _holders.replace(self.values, blank, None)
        # An equal pattern stays, and with it the plans that it has cached.
        self._set_pattern(loaded.pattern if is_changed else self._pattern)
        self._ranks_may_differ(is_changed)

    def _stored_tensor(self, stored: object, values: object) -> SparseTensor:
        if stored is None or not isinstance(values, torch.Tensor):
            raise ValueError("values mean nothing without their pattern, so both are needed")
        pattern, batch_dims = _checkpoint.decoded(stored, values)
        tensor = SparseTensor._from_values("SparseParameter", pattern, values, batch_dims)
        found = tensor._batch, pattern.shape, tensor._dense
        own = self._batch, self._pattern.shape, self._dense
        if found != own:
            raise ValueError(
                f"the batch, sparse and dense shapes are {found}, but the module has {own}"
            )
        # DDP would leave a resized parameter out of its average, and say nothing.
        if values.shape != self.values.shape and (is_sharded(self.values) or self._wrapper()):
            raise ValueError(
                f"the values have shape {tuple(values.shape)}, but distributed training has laid "
                f"out {tuple(self.values.shape)}; load before wrapping the model"
            )
        return tensor
