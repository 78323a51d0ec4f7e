"""Starts the CLI as a fork of a server process that has imported PyTorch and Transformers.

Those imports take about six seconds in each new interpreter. A fork is a process of its own, with
its own pipes, signals and exit code. Tests of startup and shutdown need `subprocess` instead.
"""

import multiprocessing
import os
import runpy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "sumtool.cli.app",
        "sumtool.inference.engines",
        "sumtool.training.launch",
        "transformers.models.bart.modeling_bart",
    ]
)


def _run_main(arguments, directory, environment, streams):
    for descriptor, stream in enumerate(streams):
        os.dup2(stream.fileno(), descriptor)
        stream.close()
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    # A background job inherits these as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    sys.argv = ["sumtool", *arguments]
    runpy.run_module("sumtool", run_name="__main__")


class ForkedCli:
    """A running command, with the parts of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, cwd="."):
        stdin, stdout, stderr = (os.pipe() for _ in range(3))
        streams = [Connection(descriptor) for descriptor in (stdin[0], stdout[1], stderr[1])]
        self._process = _CONTEXT.Process(
            target=_run_main,
            args=(list(map(str, arguments)), Path(cwd).resolve(), dict(os.environ), streams),
        )
        self._process.start()
        for stream in streams:
            stream.close()
        self.pid, self.kill = self._process.pid, self._process.kill
        self.stdin = os.fdopen(stdin[1], "wb")
        self._outputs = [os.fdopen(pipe[0], "rb") for pipe in (stdout, stderr)]

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def communicate(self, text="", timeout=None):
        """Write `text` to stdin, close it, and return stdout and stderr once both are closed."""
        pool = ThreadPoolExecutor(2)
        futures = [pool.submit(stream.read) for stream in self._outputs]
        pool.shutdown(wait=False)
        with suppress(BrokenPipeError), self.stdin:
            self.stdin.write(text.encode())
        outputs = [future.result(timeout).decode() for future in futures]
        for stream in self._outputs:
            stream.close()
        self._process.join()
        return outputs
