"""Running the scripts that test limits on memory, signals and threads."""

import os
import subprocess
import sys


def run_on_two_threads(script, folder, *arguments):
    environment = {**os.environ, "SPARSA_NUM_THREADS": "2"}
    command = [sys.executable, "-c", script, *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=300)


GRAPH = """
import numpy as np, pytest, sparsa
from sparsa import linalg

def dominant(n, degree, symmetric):
    '''A random graph's matrix, whose factors fill in.'''
    links = np.random.default_rng(0).integers(0, n, (2, degree * n))
    a = sparsa.coo_tensor(links, np.ones(degree * n), (n, n))
    return (a + a.T if symmetric else a) + sparsa.diags([100.0], [0], (n, n))
"""
