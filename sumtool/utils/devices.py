"""Selecting a device and a precision, and tuning PyTorch for them."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sumtool.errors import InputError, SumtoolError

if TYPE_CHECKING:
    import torch

# The messages of the GPU allocators and cuBLAS, and of PyTorch's CPU allocator.
_OOM_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
# The Linux device files of CUDA, Jetson, ROCm, WSL and Intel GPUs.
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvmap", "/dev/kfd", "/dev/dxg", "/dev/dri")
_PACKED_BATCH_SIZE_HINT = 64

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MODEL_ENVIRONMENT = {
    # oneDNN caches one primitive per input shape. The default capacity of 1,024 fragments the heap.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32",
    "LRU_CACHE_CAPACITY": "32",
}
# By default, a waiting OpenMP thread spins for milliseconds. That is faster on an idle machine,
# but on a busy one it occupies the core that the awaited thread needs.
_SHARED_CPU_ENVIRONMENT = {"OMP_WAIT_POLICY": "PASSIVE"}
# A younger process is taken for another stage of the same pipeline, which is starting up.
_MIN_COMPETING_PROCESS_SECONDS = 3


@dataclass(frozen=True)
class DeviceConfig:
    """The device and the floating-point precision that a model runs with."""

    device: str | None = None
    precision: str = "float32"


def resolve_device(name: str | None) -> "torch.device":
    """Return the device that `--device name` selects. None selects a GPU if there is one."""
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name is None:
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"--device must be cpu, cuda, cuda:N or mps, not {name}") from None
    if device.type != "cpu" and not (
        accelerator
        and accelerator.type == device.type
        and (device.index or 0) < torch.accelerator.device_count()
    ):
        raise InputError(f"PyTorch finds no device {name} here. Try --device cpu.")
    return device


def validate_device(name: str | None) -> None:
    """Raise `InputError` if `name` is no available device. Imports PyTorch only for a GPU."""
    if name not in (None, "cpu"):
        resolve_device(name)


def resolves_to_cpu(name: str | None) -> bool:
    """Return whether `resolve_device(name)` is the CPU, if possible without importing PyTorch."""
    if name is None and sys.platform == "linux":
        has_gpu_driver = any(Path(file).exists() for file in _GPU_DEVICE_FILES)
        return not has_gpu_driver or resolve_device(None).type == "cpu"
    return name == "cpu" or resolve_device(name).type == "cpu"


def configure_process_for_models() -> None:
    """Tune the allocator and the math libraries. Call it before importing them.

    The changes last for the whole process, so only the CLI and its workers call this.
    """
    environment = _MODEL_ENVIRONMENT | get_ctranslate2_environment()
    if list_competing_processes():
        environment |= _SHARED_CPU_ENVIRONMENT
    for name, value in environment.items():
        os.environ.setdefault(name, value)
    if platform.libc_ver()[0] == "glibc":
        import ctypes

        # Each step frees gigabytes, which glibc would return to the kernel and fault in again.
        # Secondary arenas are too small for large tensors.
        for option, setting in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, setting)


def list_competing_processes() -> list[int]:
    """Return the ids of the established processes that are using a core at this moment."""
    import psutil

    latest_start = psutil.Process().create_time() - _MIN_COMPETING_PROCESS_SECONDS
    return [
        process.pid
        for process in psutil.process_iter(["status", "create_time"], ad_value=0)
        if process.info["status"] == psutil.STATUS_RUNNING
        and process.info["create_time"] < latest_start
    ]


def get_ctranslate2_environment() -> dict[str, str]:
    """CTranslate2 defaults to AVX2, because AVX-512 slowed processors before Ice Lake."""
    import numpy as np

    extensions = np.show_config(mode="dicts")["SIMD Extensions"].get("found", ())
    return {"CT2_FORCE_CPU_ISA": "AVX512"} if "AVX512_ICL" in extensions else {}


@contextmanager
def disable_cudnn_attention() -> Iterator[None]:
    """cuDNN builds a plan for each input shape, and nearly every batch has a different length."""
    import torch

    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def get_gpu_memory_gib(device: "torch.device") -> int:
    """Return the total memory of `device`, or 0 if it is not a CUDA device."""
    import torch

    if device.type != "cuda":
        return 0
    return torch.cuda.get_device_properties(device).total_memory // 2**30


def get_native_precision(device: "torch.device") -> str:
    """Return "bfloat16" if `device` computes in it without emulation, and else "float32"."""
    import torch

    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bfloat16" if is_native else "float32"


def cast_weights(model: Any, dtype: "torch.dtype") -> None:
    """Cast the saved tensors of `model` in place. Rotary frequencies keep their precision."""
    for tensor in model.state_dict(keep_vars=True).values():
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(dtype)


def pack_linear_layers(model: Any) -> None:
    """Convert the weights of a frozen `model` on a CPU to oneDNN's layout, once and in place.

    This also moves float32 off MKL, which runs at half the speed on AMD processors.
    """
    import torch

    if not supports_packed_weights(model):
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            weight = layer.weight.detach()
            layer.forward = pack_linear_weight(weight, layer.bias)  # type: ignore[method-assign]
            # Models still read the weight's shape and dtype, but not its values.
            layer.weight = torch.nn.Parameter(weight.new_zeros(()).expand_as(weight))


def supports_packed_weights(model: Any) -> bool:
    """Return whether oneDNN has kernels for the device and the dtype of `model`."""
    import torch

    is_native = model.dtype == torch.float32 or get_native_precision(model.device) == "bfloat16"
    has_avx2 = bool(torch.cpu.get_capabilities().get("avx2"))
    return model.device.type == "cpu" and is_native and has_avx2


def pack_linear_weight(weight: "torch.Tensor", bias: "torch.Tensor | None") -> Any:
    """Return a function that applies a packed copy of `weight`, and `bias`, without gradients."""
    import torch

    packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _PACKED_BATCH_SIZE_HINT)
    apply_linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda inputs: apply_linear(inputs, packed, bias, "none", [], "")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation on any device."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error) for text in _OOM_MESSAGES)
    )


@contextmanager
def translate_oom_errors(hint: str) -> Iterator[None]:
    """Turn a failed allocation into a `SumtoolError` whose message ends with `hint`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise SumtoolError(f"the device ran out of memory. {hint}") from None
        raise
