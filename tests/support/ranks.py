"""Runs a function on several gloo ranks, which meet through a file and talk over loopback."""

import datetime
import multiprocessing
import os
import sys
import tempfile
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
# The fork server imports these once, and each rank is a fork of it.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "torch._dynamo", "sparsa.torch"])
_TIMEOUT_S = 300


def _main(rank, size, folder, function, args):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    torch.set_num_threads(1)
    # Longer than we wait, so that a rank which hangs is never rescued by the timeout.
    timeout = datetime.timedelta(seconds=2 * _TIMEOUT_S)
    try:
        store = f"file://{folder}/store"
        dist.init_process_group("gloo", store, timeout, world_size=size, rank=rank)
        function(rank, size, *args)
    except BaseException:
        Path(folder, f"{rank}.error").write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)
    os._exit(0)


def on_ranks(size, function, *args):
    """Calls `function(rank, size, *args)` on each rank, and returns their exit codes."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            _CONTEXT.Process(target=_main, args=(rank, size, folder, function, args))
            for rank in range(size)
        ]
        for process in ranks:
            process.start()
        try:
            for process in ranks:
                process.join(_TIMEOUT_S)
                assert process.exitcode is not None, "a rank hangs"
        finally:
            for process in ranks:
                process.kill()
        errors = [path.read_text() for path in sorted(Path(folder).glob("*.error"))]
        assert not errors, "\n".join(errors)
        return [process.exitcode for process in ranks]


def check_on_ranks(size, function, *args):
    assert on_ranks(size, _then_wait, function, *args) == [0] * size


def _then_wait(rank, size, function, *args):
    function(rank, size, *args)
    dist.barrier()
