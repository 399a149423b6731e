"""Version 1 of the descriptions in stored graphs, for every operation.

Each line of `stored/calls-*.jsonl` is a call that was described and ran when its operation was new:
its text, sizes and patterns, its inputs and its output.
"""

import json

import numpy as np
import pytest

import sparsa
from sparsa import _core
from sparsa._engine.pattern import wrapped
from support import STORED

FILES = sorted(STORED.glob("calls-*.jsonl"))
CALLS = [json.loads(line) for path in FILES for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    "stored", CALLS, ids=[json.loads(call["description"])["operation"] for call in CALLS]
)
def test_a_stored_call_gives_its_stored_result(stored):
    patterns = [_core.Pattern.resolve(words)[0] for words in stored["patterns"]]
    call = _core.restore(stored["description"], stored["sizes"], patterns, 1)
    outputs, _ = call.run([np.array(values) for values in stored["inputs"]], [], 1)
    found, expected = outputs[0], np.array(stored["output"])
    if call.name == "sample":
        # A draw depends on the ordering, which may change with the release. Its energy does not.
        a = sparsa.SparseTensor(wrapped(patterns[0]), np.array(stored["inputs"][0]))
        found, expected = (x.T @ (a @ x) for x in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
    assert call.describe()[0] == stored["description"]


def test_a_wrong_or_missing_argument_name_is_an_error():
    operands = [(None, (), (2,))]
    with pytest.raises(TypeError, match="underived: there is no argument 'why'; it takes reason"):
        _core.plan("underived", operands, {"why": ""}, 1)
    with pytest.raises(TypeError, match="underived: the argument 'reason' is missing"):
        _core.plan("underived", operands, {}, 1)
