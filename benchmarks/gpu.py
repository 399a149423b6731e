"""Times steps with their gradients on a device, by both of our paths and by the framework's means.

The graph has power-law degrees. A time is the best of several, and memory is PyTorch's peak above
what the operands hold. Results and gradients must agree with those of the last peer that runs.
`--device cpu` is a dry run of the same paths, with the kernels in Triton's interpreter.
"""

import argparse
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gpu_steps import PARTS, Contenders, Step
from timing import OURS, Unavailable

from sparsa._backends.torch import kernel

PATHS = {f"{OURS}, Triton": True, f"{OURS}, PyTorch": False}


class Measured(NamedTuple):
    arrays: list[torch.Tensor]
    milliseconds: float | None = None
    megabytes: float | None = None


def on_host(x: Any) -> torch.Tensor:
    return (x if isinstance(x, torch.Tensor) else torch.tensor(np.asarray(x))).cpu().double()


def measured(prepare: Callable[[], Step], device: str) -> Measured:
    step = prepare()
    step()
    # The second step is compared, since it is the first that can use what another has left.
    outputs, times = step(), []
    arrays, is_torch = [on_host(x) for x in outputs], isinstance(outputs[0], torch.Tensor)
    del outputs
    if device == "cpu":
        return Measured(arrays)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        for _ in range(3):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / 3)
    # A captured graph, like JAX, has memory of its own, which is not counted here.
    peak = (torch.cuda.max_memory_allocated() - held) / 1e6
    return Measured(arrays, 1e3 * min(times), peak if is_torch and peak else None)


def agree(found: Measured, expected: Measured) -> bool:
    pairs = zip(found.arrays, expected.arrays, strict=True)
    return all(x.shape == y.shape and (x - y).norm() <= 0.02 * y.norm() for x, y in pairs)


def report(title: str, contenders: Contenders, device: str) -> bool:
    """Prints the rows of a step, and returns whether all agree and nothing of ours has failed."""
    results: dict[str, Measured | str] = {}
    for name, prepare in contenders.items():
        for by in PATHS if name == OURS else [name]:
            kernel.TRITON = PATHS.get(by, False)
            try:
                results[by] = measured(prepare, device)
            except torch.OutOfMemoryError:
                results[by] = "out of memory"
            except Exception as error:
                traceback.print_exc()
                results[by] = f"failed: {type(error).__name__}"
    ran = {by: own for by, own in results.items() if isinstance(own, Measured)}
    peers = [own for by, own in ran.items() if not by.startswith(OURS)]
    passed = True
    for by, own in results.items():
        if isinstance(own, str):
            passed &= not by.startswith(OURS)
            cells = f"{own} | |"
        elif not peers or not agree(own, peers[-1]):
            passed, cells = False, f"{'disagrees' if peers else 'no peer ran'} | |"
        elif own.milliseconds is None:
            cells = "agrees | |"
        else:
            memory = "" if own.megabytes is None else f"{own.megabytes:,.0f}"
            ratio = own.milliseconds / next(iter(ran.values())).milliseconds
            cells = f"{own.milliseconds:.2f} | {memory} | {ratio:.1f}×"
        print(f"| {title} | {by} | {cells} |", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    # Triton and JAX read these as they are imported.
    os.environ["TRITON_INTERPRET"] = str(int(args.device == "cpu"))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    kernel.PORTABLE_ON_CPU, passed = args.device == "cpu", True
    name = torch.cuda.get_device_name() if args.device == "cuda" else "No device, so no timings"
    print(f"{name}; PyTorch {torch.__version__}; {args.nodes:,} nodes.\n")
    print("| Step | By | ms | MB | Over the first time |\n|---|---|---|---|---|")
    for part in args.parts:
        torch.manual_seed(0)
        try:
            for title, contenders in PARTS[part](args.nodes, args.device):
                passed &= report(title, contenders, args.device)
        except Unavailable as reason:
            print(f"| {part} | | skipped: {reason} | | |")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
