"""The sweep for cliffs runs, and rewrites only its own section of a page."""

import sys

import pytest

from support import ROOT


def test_the_sweep_writes_its_section(monkeypatch, tmp_path):
    pytest.importorskip("jax")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import sweep

    page = tmp_path / "page.md"
    page.write_text("before\n<!-- sweep -->\nold\n<!-- end -->\nafter\n<!-- end -->\n")
    options = ["^(trace)$", "--group", "^NumPy|reused", "--write", str(page)]
    monkeypatch.setattr(sys, "argv", ["sweep.py", *options])
    sweep.main()
    lines = page.read_text().splitlines()
    assert lines[:2] + lines[-3:] == [
        "before",
        "<!-- sweep -->",
        "<!-- end -->",
        "after",
        "<!-- end -->",
    ]
    assert [line.split(" | ")[:2] for line in lines[4:-3]] == [
        ["| NumPy / eager PyTorch", "2"],
        ["| reused pattern / SciPy", "3"],
    ]
