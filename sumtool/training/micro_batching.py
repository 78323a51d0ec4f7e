"""A micro-batch size that is halved when the device runs out of memory."""

import gc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sumtool.utils.devices import is_out_of_memory

T = TypeVar("T")


@dataclass
class MicroBatcher:
    """Holds the number of records that one forward and backward pass processes.

    Attributes:
        size: The current micro-batch size.
        release_memory: Frees caches after an out-of-memory error.
    """

    size: int
    release_memory: Callable[[], None] = lambda: None

    def run_with_retry(self, function: Callable[[int], T]) -> T:
        """Return `function(size)`, halving `size` after each out-of-memory error until it is 1.

        `function` must be repeatable and must not communicate with other processes.
        """
        while True:
            try:
                return function(self.size)
            except (MemoryError, RuntimeError) as error:
                if self.size == 1 or not is_out_of_memory(error):
                    raise
            # The traceback keeps the failed attempt's tensors alive until the handler ends.
            gc.collect()
            self.release_memory()
            self.size = math.ceil(self.size / 2)
