"""Iterator utilities: batching and parallel mapping."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def batched(items: Iterable[T], size: int, first_size: int | None = None) -> Iterator[list[T]]:
    """Yield `items` in lists of `size`. The last list may be shorter.

    Args:
        items: The items to batch.
        size: The batch size.
        first_size: The size of the first batch. A smaller one lowers the initial latency.
    """
    iterator = iter(items)
    batch = list(islice(iterator, first_size or size))
    while batch:
        yield batch
        batch = list(islice(iterator, size))


def parallel_map(
    function: Callable[[T], U], items: Iterable[T], pool: Executor, max_pending: int
) -> Iterator[U]:
    """Yield `function(item)` for each item, in input order, computed in parallel.

    Args:
        function: The function to apply.
        items: The arguments, which are consumed lazily.
        pool: The executor. It is shut down when iteration ends.
        max_pending: The maximum number of pending results, which bounds memory use.
    """
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > max_pending or pending[0].done()):
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
    finally:
        for future in pending:
            future.cancel()
        pool.shutdown()
