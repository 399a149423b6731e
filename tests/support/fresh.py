"""Runs a script in a process of its own, for what depends on the order or state of imports."""

import os
import subprocess
import sys
import textwrap

import pytest

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits, fork or /proc")


def run_fresh(script, *args, imports="sparsa"):
    """Runs `script` after `import <imports>`, asserts that it succeeds, and returns its output."""
    source = f"import sys\nimport {imports}\n{textwrap.dedent(script)}"
    command = [sys.executable, "-c", source, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=os.environ)
    assert done.returncode == 0, done.stderr
    return done.stdout
