"""Worker processes."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from typing import TypeVar

from sumtool.errors import SumtoolError
from sumtool.utils.iterators import parallel_map

T = TypeVar("T")
U = TypeVar("U")

_PENDING_ITEMS_PER_WORKER = 3
_PARENT_POLL_SECONDS = 0.05
_WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def reduce_garbage_collection() -> None:
    """Collect cycles rarely in this process: records and scores are numerous, and form none."""
    gc.set_threshold(100_000)


def map_in_processes(
    function: Callable[[T], U], items: Iterable[T], worker_count: int
) -> Iterator[U]:
    """Yield `function(item)` for each item, in order. Below two workers, no process is started."""
    from multiprocessing import current_process

    # A daemon, such as a worker of `multiprocessing.Pool`, may have no child processes.
    if worker_count < 2 or current_process().daemon:
        yield from map(function, items)
        return
    # Unlike those of `multiprocessing`, loky's workers do not run the user's script again.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        worker_count,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=_WORKER_ENVIRONMENT,
    )
    try:
        yield from parallel_map(function, items, pool, _PENDING_ITEMS_PER_WORKER * worker_count)
    except BrokenExecutor:
        raise SumtoolError("a worker process was killed, possibly for lack of memory") from None


def exit_with_parent(parent_id: int) -> None:
    """Start a thread that ends this process when the process `parent_id` ends, even by SIGKILL."""

    def watch_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


def _initialize_worker(parent_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reduce_garbage_collection()
    exit_with_parent(parent_id)
