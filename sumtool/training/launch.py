"""Running the trainer in this process, in spawned processes, or under an external launcher."""

import gc
import os
import socket
import threading
from multiprocessing.queues import SimpleQueue

import torch
from tqdm.auto import tqdm

from sumtool.errors import Interrupted, SumtoolError
from sumtool.models.loading import silence_transformers
from sumtool.runs.directory import Run
from sumtool.training.builder import build_trainer
from sumtool.training.config import RunSettings, TrainingConfig
from sumtool.training.distributed import (
    TrainingJob,
    broadcast_job,
    destroy_process_group,
    initialize_distributed,
    is_distributed_launch,
)
from sumtool.training.seeding import preserve_rng_state
from sumtool.training.signals import handle_stop_signals
from sumtool.utils.devices import (
    configure_process_for_models,
    translate_oom_errors,
)
from sumtool.utils.logging import is_quiet, set_quiet
from sumtool.utils.processes import exit_with_parent, get_cpu_count

_WORKER_SHUTDOWN_TIMEOUT_SECONDS = 30


def launch_training(run: Run, config: TrainingConfig, start_time: float) -> None:
    """Train `run` to completion. Only the main process calls this.

    Args:
        run: A run whose settings and records are stored.
        config: Its hyperparameters.
        start_time: The `time.time()` from which --max-minutes counts.
    """
    if is_distributed_launch():
        broadcast_job(TrainingJob(run, start_time), config.device)
    if config.num_processes == 1:
        _train_in_process(run, start_time)
    else:
        _spawn_workers(run, config.num_processes, start_time)


def run_worker_loop(device_name: str | None) -> Run:
    """Train each job that rank 0 broadcasts, and return the last run. `device_name` is --device."""
    set_quiet(True)
    while (job := broadcast_job(None, device_name)).start_time is not None:
        _train_in_process(job.run, job.start_time)
    return job.run


def _train_in_process(run: Run, start_time: float) -> None:
    settings = RunSettings.load(run)
    context, device = initialize_distributed(settings.config.device)
    hint = (
        f"Run the command again with --out {run.path} and --gradient-checkpointing, which does "
        "not change the result, or start a new run with --lora or a lower --max-source-tokens."
    )
    with (
        translate_oom_errors(hint),
        preserve_rng_state(device),
        silence_transformers(),
    ):
        build_trainer(run, settings, context, device, start_time).train()
    if device.type == "cuda":  # The next stage of the pipeline may need the GPU's memory.
        gc.collect()
        torch.cuda.empty_cache()


def _spawn_workers(run: Run, world_size: int, start_time: float) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    errors = torch.multiprocessing.get_context("spawn").SimpleQueue()
    arguments = (os.getpid(), run, world_size, port, start_time, is_quiet(), errors)
    workers = torch.multiprocessing.start_processes(_run_worker, arguments, world_size, join=False)

    def forward_signal(_: int) -> None:
        for worker in workers.processes:
            worker.terminate()

    with handle_stop_signals(forward_signal):
        try:
            while not workers.join(grace_period=_WORKER_SHUTDOWN_TIMEOUT_SECONDS):
                pass
        except (
            torch.multiprocessing.ProcessExitedException,
            torch.multiprocessing.ProcessRaisedException,
        ) as error:
            if not errors.empty():
                raise errors.get() from None
            raise SumtoolError(
                f"a training process failed: {str(error).strip().splitlines()[-1]}. "
                f"To resume, run the same command with --out {run.path}"
            ) from None


def _run_worker(
    rank: int,
    parent_id: int,
    run: Run,
    world_size: int,
    port: int,
    start_time: float,
    quiet: bool,
    errors: "SimpleQueue[BaseException]",
) -> None:
    # The parent holds the run directory's lock, so no worker may write after the parent exits.
    exit_with_parent(parent_id)
    configure_process_for_models()
    thread_count = max(get_cpu_count() // world_size, 1)
    environment = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": world_size,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "OMP_NUM_THREADS": thread_count,
    }
    os.environ.update({name: str(value) for name, value in environment.items()})
    torch.set_num_threads(thread_count)
    set_quiet(quiet or rank > 0)
    # tqdm's default lock is a semaphore, which a killed worker would leak with a warning.
    tqdm.set_lock(threading.RLock())
    try:
        _train_in_process(run, start_time)
    except (SumtoolError, Interrupted) as error:
        errors.put(error)
        raise SystemExit(1) from None
    destroy_process_group()
