"""CUDA graphs, simulated on a CPU.

As with a real graph, a replay repeats the captured operations on the captured tensors, and runs
none of the Python code that issued them.
"""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class SimulatedGraph(TorchDispatchMode):
    def capture_begin(self, *_, **__):
        self._calls, self._has_just_run = [], True
        self.__enter__()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self._calls.append((operation, args, kwargs or {}, result))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)

    def replay(self):
        if self._has_just_run:  # unlike a real capture, this one has executed the operations
            self._has_just_run = False
            return
        replayed = {}
        for operation, args, kwargs, captured_result in self._calls:
            args, kwargs = tree_map_only(
                torch.Tensor, lambda tensor: replayed.get(id(tensor), tensor), (args, kwargs)
            )
            results = tree_leaves(operation(*args, **kwargs))
            replayed.update(zip(map(id, tree_leaves(captured_result)), results, strict=True))


def simulate_cuda_graphs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", SimulatedGraph)
    for name in ("Stream", "stream", "device", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: nullcontext())
