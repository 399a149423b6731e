"""Detecting a pattern by interpreting the jaxpr of a derivative."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from .... import _core
from ...base import Array, Leaves
from ...detection import Ids, Report
from .primitives import RULES, Site, Value

_CALLS = ("jit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2")
_HIDDEN_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class _ReverseOnlyError(Exception):
    """The function has a `custom_vjp`."""


def _flat(values: Sequence[Value], *lead: int) -> Ids:
    """The sets of all values side by side, after the axes `lead`."""
    parts = [value.sets().reshape(*lead, math.prod(value.shape[len(lead) :])) for value in values]
    return np.concatenate([np.zeros((*lead, 0), np.int32), *parts], axis=-1)


def _unflat(ids: Ids, shapes: Sequence[tuple[int, ...]]) -> list[Value]:
    """Undoes `_flat` for values that have `shapes` after its leading axes."""
    ends = itertools.accumulate(map(math.prod, shapes))
    parts = zip(np.split(ids, list(ends), axis=-1), shapes, strict=False)
    return [Value.of(part.reshape(ids.shape[:-1] + shape)) for part, shape in parts]


def _constants_and_carry(params: Any) -> list[int]:
    """How many constants and carries a scan has. A newer JAX gives the tree of its inputs."""
    if "ft_in" in params:
        return [len(group) for group in params["ft_in"].unpack()[:2]]
    return [params["num_consts"], params["num_carry"]]


class _Interpreter:
    def __init__(self, sets: _core.Sets, report: Report) -> None:
        self.sets, self.report = sets, report

    def run(self, closed: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        consts = [
            Value(np.shape(const), None if isinstance(const, jax.core.Tracer) else const)
            for const in getattr(closed, "consts", ())
        ]
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *inputs], strict=True))

        def read(atom: Any) -> Value:
            return (
                Value(np.shape(atom.val), atom.val)
                if isinstance(atom, core.Literal)
                else known[atom]
            )

        for eqn in jaxpr.eqns:
            known.update(zip(eqn.outvars, self.apply(eqn, [*map(read, eqn.invars)]), strict=True))
        return [*map(read, jaxpr.outvars)]

    def apply(self, eqn: Any, inputs: list[Value]) -> list[Value]:
        name, params = eqn.primitive.name, eqn.params
        shapes = [getattr(var.aval, "shape", ()) for var in eqn.outvars]
        if name in _CALLS:
            return self.run(params.get("jaxpr") or params["call_jaxpr"], inputs)
        if name == "custom_lin":
            raise _ReverseOnlyError
        if all(value.constant is not None for value in inputs) and not eqn.effects:
            made = eqn.primitive.bind(*[value.constant for value in inputs], **params)
            return [*map(Value, shapes, made if eqn.primitive.multiple_results else [made])]
        tracked = [value.ids for value in inputs if value.ids is not None]
        is_linear = [
            jnp.issubdtype(getattr(var.aval, "dtype", bool), np.inexact) for var in eqn.outvars
        ]
        if name == "concatenate" and not tracked and params["dimension"] == len(shapes[0]) - 1:
            return [Value(shapes[0], joined=inputs)]
        if not (tracked and any(is_linear)):
            return [*map(Value, shapes)]
        nested = {
            "scan": self.scan,
            "while": self.loop,
            "cond": self.cond,
            "custom_linear_solve": self.solve,
        }
        if name in nested:
            return nested[name](params, inputs)
        found = RULES[name](Site(self.sets, eqn, inputs, self.report)) if name in RULES else None
        if found is None:
            self.report.no_rule(name)
            found = [self.sets.dense(tracked, shape) for shape in shapes]
        triples = zip(
            found if isinstance(found, list) else [found], shapes, is_linear, strict=False
        )
        values = [Value(shape, None, ids if linear else None) for ids, shape, linear in triples]
        return [*values, *map(Value, shapes[len(values) :])]

    def cond(self, params: Any, inputs: list[Value]) -> list[Value]:
        index, branches = inputs[0].constant, params["branches"]
        if index is not None:
            return self.run(branches[np.clip(index, 0, len(branches) - 1)], inputs[1:])
        outputs = zip(*[self.run(branch, inputs[1:]) for branch in branches], strict=True)
        return [
            Value.of(self.sets.union([v.sets() for v in same], same[0].shape)) for same in outputs
        ]

    def solve(self, params: Any, inputs: list[Value]) -> list[Value]:
        lengths = params["const_lengths"]
        start = lengths.matvec + lengths.vecmat
        own = inputs[start : start + lengths.solve]
        return self.run(params["jaxprs"].solve, own + inputs[sum(lengths) :])

    def step(
        self, body: Any, consts: list[Value], carry: list[Value], row: list[Value]
    ) -> _core.Relation:
        """How the outputs of a loop's body depend on the carry, the tracked constants and a row."""
        read = [*carry, *[value for value in consts if value.ids is not None], *row]
        sets, ids = _core.Sets.of_input([sum(math.prod(value.shape) for value in read)], 0)
        fresh = iter(_unflat(ids, [value.shape for value in read]))
        carry = [next(fresh) for _ in carry]
        consts = [value if value.ids is None else next(fresh) for value in consts]
        # Integers have no sets, but they may decide what the body does.
        inputs = [
            value if jnp.issubdtype(aval.dtype, np.inexact) else value._replace(ids=None)
            for value, aval in zip([*consts, *carry, *fresh], body.in_avals, strict=True)
        ]
        return sets.relation(_flat(_Interpreter(sets, self.report).run(body, inputs)))

    def loop(self, params: Any, inputs: list[Value]) -> list[Value]:
        first = params["cond_nconsts"]
        consts, carry = (
            inputs[first : first + params["body_nconsts"]],
            inputs[first + params["body_nconsts"] :],
        )
        # While its condition is a constant, the loop is interpreted step by step.
        while (
            goes := self.run(params["cond_jaxpr"], inputs[:first] + carry)[0].constant
        ) is not None and np.ndim(goes) == 0:
            if not goes:
                return carry
            carry = self.run(params["body_jaxpr"], consts + carry)
        step = self.step(params["body_jaxpr"], consts, carry, [])
        tracked = [value for value in consts if value.ids is not None]
        return _unflat(
            self.sets.repeated(step, (_flat(carry), _flat(tracked))),
            [value.shape for value in carry],
        )

    def scan(self, params: Any, inputs: list[Value]) -> list[Value]:
        body, count, order = params["jaxpr"], params["length"], -1 if params["reverse"] else 1
        first, last = itertools.accumulate(_constants_and_carry(params))
        consts, carry, rows = (
            inputs[:first],
            inputs[first:last],
            [value.at(np.s_[::order]) for value in inputs[last:]],
        )
        shapes = [aval.shape for aval in body.out_avals[len(carry) :]]
        done: list[list[Value]] = []

        def steers(value: Value, lead: int) -> bool:
            is_number = len(value.shape) == lead and value.is_constant_of(np.inexact)
            return value.constant is not None and not is_number

        # Steps differ only while constants such as a counter reach them. The core does the rest.
        while len(done) < count and any(
            [*[steers(v, 0) for v in carry], *[steers(v, 1) for v in rows]]
        ):
            outputs = self.run(body, [*consts, *carry, *[value.at(len(done)) for value in rows]])
            carry = outputs[: len(carry)]
            done.append(outputs[len(carry) :])
        made = np.array([*map(_flat, done)], np.int32).reshape(
            len(done), sum(map(math.prod, shapes))
        )
        if len(done) < count:
            step = self.step(body, consts, carry, [Value(value.shape[1:]) for value in rows])
            tracked = [value for value in consts if value.ids is not None]
            left = _flat(rows, count)[len(done) :]
            end, rest = self.sets.scanned(step, (_flat(carry), _flat(tracked), left))
            carry, made = _unflat(end, [v.shape for v in carry]), np.concatenate([made, rest])
        stacked = _unflat(made[::order], shapes)
        for place, column in enumerate(
            zip(*done[::order], strict=True) if len(done) == count else ()
        ):
            if all(value.is_constant_of(np.number, np.bool_) for value in column):
                stacked[place] = Value(stacked[place].shape, np.array([v.constant for v in column]))
        return carry + stacked


def _traced(report: Report, function: Callable[..., Any], *inputs: Any) -> Any:
    try:
        return jax.make_jaxpr(function)(*inputs)
    except _HIDDEN_VALUES:
        pass

    # Like `jit`, a trace makes tracers even of results of constants, unless they are folded.
    def folded(*inputs: Any) -> Any:
        with jax.ensure_compile_time_eval():
            return function(*inputs)

    try:
        return jax.make_jaxpr(folded)(*inputs)
    except _HIDDEN_VALUES as error:
        raise report.value_dependent(type(error).__name__) from error


def detect(
    f: Callable[[Array, Leaves], Array], x: Array, others: Leaves, report: Report
) -> _core.Pattern:
    def forward(x: Array, others: Leaves, seed: Array) -> Any:
        return jax.jvp(lambda x: f(x, others), (x,), (seed,))

    def reverse(x: Array, others: Leaves, seed: Array) -> Any:
        y, pullback = jax.vjp(lambda x: f(x, others), x)
        return y, *pullback(seed)

    closed = _traced(report, forward, x, others, x)
    try:
        return _detected(report, closed, False)
    except _ReverseOnlyError:
        output = closed.out_avals[0]
        seed = jax.ShapeDtypeStruct(output.shape, output.dtype)
        return _detected(report, _traced(report, reverse, x, others, seed), True)


def _detected(report: Report, closed: Any, reverse: bool) -> _core.Pattern:
    *inputs, seed = [Value(aval.shape) for aval in closed.in_avals]
    sets, ids = _core.Sets.of_input(seed.shape, 0)
    interpreter = _Interpreter(sets, report)
    with jax.ensure_compile_time_eval():
        output, derivative = interpreter.run(closed, [*inputs, Value.of(ids)])
    return report.pattern(sets, derivative.sets(), (output.shape, inputs[0].shape), reverse)
