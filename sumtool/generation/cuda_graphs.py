"""Replaying a decoding step as a CUDA graph, which removes Python's cost for each kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sumtool.errors import summarize_error
from sumtool.utils.devices import is_out_of_memory
from sumtool.utils.logging import log_info

_HOST_OPERATIONS = ("_local_scalar_dense", "is_nonzero", "lift_fresh", "equal")


class RejectHostOperations(TorchDispatchMode):
    """Raises `RuntimeError` before an operation that reads a tensor on the host or uploads one.

    CUDA would reject it too, but would leave the capture and the allocator in an invalid state.
    """

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = operation.overloadpacket.__name__
        has_dynamic_shape = torch.Tag.dynamic_output_shape in operation.tags
        if name == "index":  # only a mask makes its shape depend on values
            has_dynamic_shape = any(i is not None and i.dtype == torch.bool for i in args[1])
        if has_dynamic_shape or name in _HOST_OPERATIONS:
            raise RuntimeError(f"the model calls {operation}, which needs the host")
        return operation(*args, **(kwargs or {}))


class GraphPool:
    """The memory and the capture stream of a set of graphs on `device`.

    The graphs never run concurrently and return nothing, so they can share memory. They also share
    the stream's cuBLAS workspace, which destroying any of them frees: discard them all together.
    """

    def __init__(self, device: torch.device) -> None:
        self._handle, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
        self.has_failed = False

    def capture(self, function: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """Record the kernels of `function`, without running them."""
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also synchronize and empty the allocator's cache.
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._handle, capture_error_mode="thread_local")
            try:
                with RejectHostOperations():
                    function()
            finally:
                graph.capture_end()
        return graph


class CudaGraphRunner:
    """Runs `step(length)` with one graph in `pool` for each value of `length`.

    The step must have run eagerly once, and must keep its state in tensors that it updates in
    place. If a capture fails, the step runs eagerly from then on.
    """

    def __init__(self, pool: GraphPool) -> None:
        self._pool = pool
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def run(self, step: Callable[[int], None], length: int) -> None:
        if length not in self._graphs and not self._pool.has_failed:
            try:
                self._graphs[length] = self._pool.capture(lambda: step(length))
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                self._pool.has_failed = True
                log_info(
                    f"CUDA graph capture failed ({summarize_error(error)}). Generation continues "
                    "without graphs, which is slower."
                )
        if self._pool.has_failed:
            step(length)
        else:
            self._graphs[length].replay()
