"""Describing the machine and the software that gave a run's figures."""

import platform
from importlib.metadata import distributions
from pathlib import Path

import sparsa


def described(*packages: str) -> str:
    """The line that stands above a run's figures. It names those packages that are installed."""
    import torch

    installed = {name: next(iter(distributions(name=name)), None) for name in packages}
    versions = ", ".join(f"{name} {found.version}" for name, found in installed.items() if found)
    return f"{processor()}, {torch.get_num_threads()} threads, {sparsa._core.simd()}; {versions}."


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)
    }
    if "model name" not in facts:
        return platform.processor()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
