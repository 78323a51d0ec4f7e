"""Timing a whole process, or a call in this one."""

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property

import sumtool
from sumtool.options import format_flag_name

SUMTOOL_COMMAND = [sys.executable, "-m", "sumtool"]
# The allocator settings of the sumtool CLI, which a peer's process can get too.
TUNED_ALLOCATOR = {
    "GLIBC_TUNABLES": (
        "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x1000000000"
    )
}


@dataclass
class Measurement:
    seconds: float
    # JSON lines from a process, or the values themselves from a call.
    output: bytes | list
    # The resident memory of a process, or the GPU memory of a call.
    peak_bytes: int

    @cached_property
    def values(self):
        if isinstance(self.output, list):
            return self.output
        return list(map(json.loads, self.output.splitlines()))


def measure_command(interface, command, *paths, **keywords):
    """Time `command` on `paths`, as a process if `interface` is "cli", or else as a call."""
    if interface != "cli":
        source = paths[0] if len(paths) == 1 else list(paths)
        return measure_call(lambda: _call_function(command, source, **keywords))
    flags = [
        format_flag_name(name) + ("" if value is True else f"={value}")
        for name, value in keywords.items()
    ]
    return measure_process(*SUMTOOL_COMMAND, command, *paths, *flags)


def _call_function(command, source, per_record=False, **keywords):
    """Call the Python function of `command`, and return its results as an iterable."""
    function = getattr(sumtool, "score_records" if per_record else command.replace("-", "_"))
    result = function(source, **keywords)
    if isinstance(result, sumtool.Run):
        return [result.line()]
    return [result] if result is None or isinstance(result, str) else result


def measure_process(*command, environment=()):
    # Bytecode is cached, as after an ordinary installation.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | dict(environment)
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout, stderr=stderr, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        exit_code = process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start
        for stream in (stdout, stderr):
            stream.seek(0)
        if exit_code:
            sys.exit(f"exit code {exit_code} from {command}\n{stderr.read().decode()}")
        return Measurement(
            seconds, stdout.read(), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        )


def measure_call(function):
    """Time `function`, which returns an iterable. Memory is released first, for a fair start."""
    release_memory()
    import torch

    if uses_gpu := torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    values = list(function())
    seconds = time.perf_counter() - start
    return Measurement(seconds, values, torch.cuda.max_memory_allocated() if uses_gpu else 0)


def release_memory():
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def measure_interleaved(repeat_count, *functions):
    """Return each function's median measurement. They alternate, since machine speed drifts."""
    rounds = [[function() for function in functions] for _ in range(repeat_count)]
    return [
        sorted(measurements, key=lambda measurement: measurement.seconds)[repeat_count // 2]
        for measurements in zip(*rounds, strict=True)
    ]
