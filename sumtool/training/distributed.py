"""Data-parallel training across processes.

Under `accelerate launch` or `torchrun` every process runs the same command. Rank 0 reads the input
and writes the run's settings, then broadcasts each job to the other ranks. The CLI imports this
module, so it imports torch only inside functions.
"""

import atexit
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from sumtool.errors import InputError
from sumtool.runs.directory import Run
from sumtool.utils.devices import resolve_device

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

# The other ranks wait while rank 0 reads its input, which earlier stages may take hours to write.
_PROCESS_GROUP_TIMEOUT = timedelta(hours=24)
_GRADIENT_BUCKET_BYTES = 64 * 2**20


class TrainingJob(NamedTuple):
    """A message from rank 0 to the other ranks."""

    run: Run
    # The `time.time()` from which --max-minutes counts. None means that the command is finished.
    start_time: float | None


@dataclass(frozen=True)
class DistributedContext:
    """This process's position among the training processes, and the collectives between them."""

    rank: int = 0
    world_size: int = 1

    def get_local_shard(self, items: Sequence[T]) -> list[T]:
        """Return this rank's contiguous part of `items`, which may be empty."""
        start, stop = (len(items) * rank // self.world_size for rank in (self.rank, self.rank + 1))
        return list(items[start:stop])

    def all_gather(self, items: list[T]) -> list[T]:
        """Return the concatenation of every rank's `items`, in rank order."""
        if self.world_size == 1:
            return items
        from accelerate.utils import gather_object

        return gather_object(items)

    def all_reduce_gradients(self, parameters: Sequence["torch.Tensor"]) -> None:
        """Replace the gradient of each of `parameters` by its sum over all ranks.

        A missing gradient counts as zero, so unused parameters and empty shards need no special
        case. Unlike DistributedDataParallel, this communicates only after the last backward pass,
        so one rank can repeat its passes after running out of memory.
        """
        if self.world_size == 1:
            return
        import torch

        pending = []
        for bucket in _split_into_buckets(parameters):
            gradients = (torch.zeros_like(p) if p.grad is None else p.grad for p in bucket)
            flat = torch.cat([gradient.flatten() for gradient in gradients])
            pending.append(torch.distributed.all_reduce(flat, async_op=True))
            for parameter, view in zip(
                bucket, flat.split([p.numel() for p in bucket]), strict=True
            ):
                parameter.grad = view.view_as(parameter)
        for work in pending:
            work.wait()


def _split_into_buckets(parameters: Sequence["torch.Tensor"]) -> Iterator[list["torch.Tensor"]]:
    bucket, byte_count = [], 0
    for parameter in parameters:
        bucket.append(parameter)
        byte_count += parameter.nbytes
        if byte_count >= _GRADIENT_BUCKET_BYTES or parameter is parameters[-1]:
            yield bucket
            bucket, byte_count = [], 0


def is_distributed_launch() -> bool:
    """Return whether this process is one of several that train together."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_main_process() -> bool:
    """Return whether this process reads the input and writes the results."""
    return not is_distributed_launch() or int(os.environ["RANK"]) == 0


def initialize_distributed(device_name: str | None) -> tuple[DistributedContext, "torch.device"]:
    """Join the process group if there is one, and return this process's context and device.

    Args:
        device_name: The value of --device. In a process group, each rank has its own GPU.
    """
    device = resolve_device(device_name)
    if not is_distributed_launch():
        return DistributedContext(), device
    from accelerate import Accelerator, InitProcessGroupKwargs

    accelerator = Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="no",
        kwargs_handlers=[InitProcessGroupKwargs(backend=None, timeout=_PROCESS_GROUP_TIMEOUT)],
    )
    distributed_type = accelerator.distributed_type.value
    if not distributed_type.startswith("MULTI_"):
        raise InputError(
            f"unsupported distributed_type={distributed_type}: only data-parallel training is "
            "supported."
        )
    context = DistributedContext(accelerator.process_index, accelerator.num_processes)
    return context, accelerator.device


def broadcast_job(job: TrainingJob | None, device_name: str | None) -> TrainingJob:
    """Broadcast `job` from rank 0 and return it on every rank. `device_name` is --device."""
    from accelerate.utils import broadcast_object_list

    initialize_distributed(device_name)
    received: TrainingJob = broadcast_object_list([job])[0]
    if received.start_time is None:
        atexit.register(destroy_process_group)
    return received


def release_workers(run: Run, device_name: str | None) -> None:
    """Notify a launcher's other ranks that `run` is finished. `device_name` is --device."""
    if is_distributed_launch():
        broadcast_job(TrainingJob(run, None), device_name)


def destroy_process_group() -> None:
    """Stop the communication threads, which abort the process if they outlive the interpreter."""
    import torch.distributed

    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
