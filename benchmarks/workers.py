"""Running each library in a process of its own.

OpenMP threads spin for a while after their work, so a worker is stopped between requests.
This file is also the workers' program, whose argument names a module of `contenders`.
"""

import importlib
import os
import pickle
import signal
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from timing import Run, Started, Unavailable, burst, sample


class Worker:
    """The process of one module of `contenders`."""

    def __init__(self, module: str, python: str = sys.executable) -> None:
        pipe = subprocess.PIPE
        self.module = module
        self.process = subprocess.Popen([python, __file__, module], stdin=pipe, stdout=pipe)

    def ask(self, *request: Any) -> Any:
        """Calls a method of the worker's `Server`."""
        self.process.send_signal(signal.SIGCONT)
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        try:
            reply = pickle.load(self.process.stdout)
        except EOFError:
            status = self.process.wait()
            raise RuntimeError(f"the worker {self.module} ended with status {status}") from None
        self.process.send_signal(signal.SIGSTOP)
        if isinstance(reply, Unavailable):
            raise reply
        return reply

    def start(self, function: str, *arguments: Any) -> Started:
        return self.ask("start", function, arguments), partial(self.ask, "time", function)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()


class Server:
    def __init__(self, module: str) -> None:
        self.module = f"contenders.{module}"
        self.runs: dict[str, Run] = {}

    def _imported(self) -> Any:
        try:
            return importlib.import_module(self.module)
        except ModuleNotFoundError as error:
            raise Unavailable(f"{error.name} is not installed") from None

    def load(self) -> float:
        """Imports the library, and gives the `memory` so far."""
        self._imported()
        return self.memory()

    def start(self, function: str, arguments: tuple[Any, ...]) -> Any:
        module = self._imported()
        run = self.runs[function] = getattr(module, function)(*arguments)
        result = run()
        if not isinstance(result, (list, tuple)):
            result = module.arrays(result)
        return [sample(array) for array in result]

    def time(self, function: str) -> float:
        return burst(self.runs[function])

    def memory(self) -> float:
        """The most that this process has held, in bytes."""
        status = Path("/proc/self/status").read_text()
        return 1024 * float(status.partition("VmHWM:")[2].split()[0])

    def clear(self) -> None:
        self.runs.clear()


def serve(server: Server) -> None:
    # Whatever a library prints must not mix with the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        method, *arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = getattr(server, method)(*arguments)
        except Unavailable as reason:
            reply = reason
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve(Server(sys.argv[1]))
