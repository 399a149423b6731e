"""Costly combinations that run only with `SPARSA_EXHAUSTIVE=1`. The default run takes a sample."""

import os

import pytest

EXHAUSTIVE = bool(os.environ.get("SPARSA_EXHAUSTIVE"))
only_exhaustive = pytest.mark.skipif(not EXHAUSTIVE, reason="SPARSA_EXHAUSTIVE is not set")


def sampled(names, cases, default):
    """`pytest.mark.parametrize`, in which only the cases in `default` always run."""
    marked = [
        case
        if case in default
        else pytest.param(*(case if isinstance(names, tuple) else [case]), marks=only_exhaustive)
        for case in cases
    ]
    return pytest.mark.parametrize(names, marked)
