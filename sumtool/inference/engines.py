"""Choosing and loading the generation engine of `decode`."""

from dataclasses import dataclass
from typing import Any

from sumtool.errors import InputError
from sumtool.generation.base import GenerationParams, Generator
from sumtool.inference.options import DecodeOptions
from sumtool.models.loading import load_tokenizer
from sumtool.models.prompts import PromptBuilder
from sumtool.models.settings import DEFAULT_NUM_BEAMS, ModelSettings, read_generation_config
from sumtool.utils.devices import (
    get_gpu_memory_gib,
    get_native_precision,
    resolve_device,
    resolves_to_cpu,
)
from sumtool.utils.processes import get_cpu_count

MIN_BATCH_SIZE = 16
_MAX_GPU_BATCH_SIZE = 256
_HYPOTHESES_PER_GIB = 16
_MAX_CACHE_MEMORY_FRACTION = 0.3
# While one thread waits for the GPU, the other tokenizes the next batch.
_GPU_WORKER_COUNT = 2


@dataclass(frozen=True)
class Engine:
    """A generator, and how to call it.

    Attributes:
        precision: The precision that it computes in.
        batch_size: The number of records in a call.
        worker_count: The number of threads that should call it at once.
    """

    generator: Generator
    prompt_builder: PromptBuilder
    params: GenerationParams
    precision: str
    batch_size: int
    worker_count: int


def load_engine(model: str, options: DecodeOptions, record_count: int | None = None) -> Engine:
    """Load `model` in CTranslate2 where that applies, and else in PyTorch.

    Args:
        model: A Hub id or a model directory.
        options: The flags of `decode`.
        record_count: The size of the input, if it is known.
    """
    if not options.requires_torch and (
        options.precision == "int8" or resolves_to_cpu(options.device)
    ):
        if engine := _load_ctranslate2_engine(model, options, record_count):
            return engine
        if options.precision == "int8":
            raise InputError(f"--precision int8 needs CTranslate2, which cannot run {model}")
    return _load_torch_engine(model, options)


def _load_ctranslate2_engine(
    model: str, options: DecodeOptions, record_count: int | None
) -> Engine | None:
    from sumtool.generation.ctranslate2_conversion import convert_model
    from sumtool.generation.ctranslate2_generator import CTranslate2Generator

    if not (directory := convert_model(model)):
        return None
    settings = _load_settings(str(directory), options)
    params = _resolve_params(model, settings, options)
    prompt_builder = PromptBuilder((directory / "tokenizer.json").read_text("utf-8"), settings)
    worker_count = min(get_cpu_count(), record_count or get_cpu_count())
    precision = options.precision or "float32"
    generator = CTranslate2Generator(directory, prompt_builder, precision, worker_count)
    batch_size = options.batch_size or MIN_BATCH_SIZE
    return Engine(generator, prompt_builder, params, precision, batch_size, worker_count)


def _load_torch_engine(model: str, options: DecodeOptions) -> Engine:
    from sumtool.generation.torch_generator import TorchGenerator
    from sumtool.models.policies import load_inference_policy

    settings, device = _load_settings(model, options), resolve_device(options.device)
    params = _resolve_params(model, settings, options)
    is_cpu = device.type == "cpu"
    precision = options.precision or ("float32" if is_cpu else get_native_precision(device))
    policy = load_inference_policy(model, settings, device, precision)
    batch_size = options.batch_size or compute_batch_size(params, get_gpu_memory_gib(device))
    if is_cpu and settings.is_decoder_only and not options.batch_size:
        batch_size = min(batch_size, _count_records_in_memory(policy.model, settings, params))
    worker_count = _GPU_WORKER_COUNT if device.type == "cuda" else 1
    return Engine(
        TorchGenerator(policy), policy.prompt_builder, params, precision, batch_size, worker_count
    )


def compute_batch_size(params: GenerationParams, gpu_memory_gib: int) -> int:
    """Return the default number of records in a batch, a power of two that grows with a GPU."""
    hypothesis_count = max(params.num_beams + len(params.temperatures), DEFAULT_NUM_BEAMS)
    size = max(_HYPOTHESES_PER_GIB * gpu_memory_gib // hypothesis_count, MIN_BATCH_SIZE)
    return min(1 << (size.bit_length() - 1), _MAX_GPU_BATCH_SIZE)


def _count_records_in_memory(model: Any, settings: ModelSettings, params: GenerationParams) -> int:
    """Return how many records' keys and values fit in the host's memory, for a decoder-only model.

    A GPU reports when a batch does not fit. On a CPU, the operating system kills the process.
    """
    from psutil import virtual_memory

    config = model.config.get_text_config()
    head_count = getattr(config, "num_key_value_heads", config.num_attention_heads)
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    token_bytes = 2 * config.num_hidden_layers * head_count * head_dim * model.dtype.itemsize
    hypothesis_count = params.num_beams + len(params.temperatures)
    # The prompts are stored as they were encoded, and in the cache for every 8 hypotheses.
    prompt_copy_count = 1 + max(hypothesis_count // 8, 1)
    token_count = prompt_copy_count * settings.max_source_tokens
    token_count += hypothesis_count * params.step_count
    max_bytes = _MAX_CACHE_MEMORY_FRACTION * virtual_memory().total
    return max(int(max_bytes / (token_count * token_bytes)), 1)


def load_prompt_builder(model: str, options: DecodeOptions) -> PromptBuilder:
    """Return the prompt builder that `load_engine(model, options)` has, without any weights."""
    settings = _load_settings(model, options)
    return PromptBuilder(load_tokenizer(model).backend_tokenizer.to_str(), settings)


def _load_settings(model: str, options: DecodeOptions) -> ModelSettings:
    settings = ModelSettings.load(model).with_prompt(options.prompt)
    return settings.with_overrides(
        options.max_source_tokens,
        options.min_summary_tokens,
        options.max_summary_tokens,
        options.no_repeat_ngram,
    )


def _resolve_params(
    model: str, settings: ModelSettings, options: DecodeOptions
) -> GenerationParams:
    """Flags override the checkpoint's generation settings, and those override our defaults."""
    stored = read_generation_config(model)
    decodes_greedily = settings.is_decoder_only and not (
        options.consensus or options.verify or options.beam_groups > 1
    )
    default_beams = 1 if decodes_greedily else DEFAULT_NUM_BEAMS
    num_beams = options.beams or (0 if options.samples else stored.get("num_beams", default_beams))
    options.validate_beam_count(num_beams)
    is_greedy = num_beams == 1
    length_penalty = options.length_penalty
    return GenerationParams.from_settings(
        settings,
        force_min_length=options.min_summary_tokens is not None,
        num_beams=0 if is_greedy else num_beams,
        num_beam_groups=options.beam_groups,
        diversity_penalty=options.diversity_penalty,
        length_penalty=stored.get("length_penalty", 1)
        if length_penalty is None
        else length_penalty,
        temperatures=[0.0] * is_greedy + [options.temperature] * options.samples,
    )
