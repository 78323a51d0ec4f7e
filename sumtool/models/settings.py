"""How a model's prompts are built and its outputs bounded, as stored or as its files imply."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from sumtool.errors import InputError, translate_read_errors
from sumtool.models import decoder_only_settings
from sumtool.models.families import DECODER_ONLY_FAMILIES, validate_family
from sumtool.models.files import (
    find_model_file,
    get_adapter_base,
    locate_model_config,
    read_model_json,
)
from sumtool.models.loading import from_pretrained, load_tokenizer
from sumtool.models.prompt_templates import TOPIC_PLACEHOLDER
from sumtool.options import validate_summary_limits
from sumtool.runs.schema import MODEL_SETTINGS_FILE, decode_model_settings, encode_model_settings
from sumtool.utils.atomic import write_json

DEFAULT_MAX_SOURCE_TOKENS = 1024
DEFAULT_MAX_SUMMARY_TOKENS = 256
DEFAULT_NUM_BEAMS = 4
_DECODER_ONLY_MAX_SOURCE_TOKENS = 4096
DEFAULT_NO_REPEAT_NGRAM_SIZE = 3

# Older checkpoints store Transformers' former defaults, which their authors did not choose.
_PLACEHOLDER_VALUES = {"max_length": 20, "num_beams": 1, "no_repeat_ngram_size": 0}


@dataclass(frozen=True)
class ModelSettings:
    """The contents of a checkpoint's sumtool.json.

    Attributes:
        decoder_start_ids: The tokens that every output is forced to begin with. A decoder-only
            model has one placeholder, which stands for the last token of its prompt.
        eos_token_id: The token that ends a reference.
        max_source_positions: The model's own limit on input tokens, if it has one.
        max_target_positions: Its limit on output tokens, if it has one.
        prefix: The text that precedes every prompt.
        max_source_tokens: The token budget of a prompt.
        min_summary_tokens: The minimum length, without the start and end tokens.
        max_summary_tokens: The maximum length, likewise.
        select_sentences: Over budget, keep the sentences that match the topic, not the first ones.
        rank_sentences: Order those by relevance, and give the topic the source's capitalization.
        trained_on_topics: None for a model that sumtool did not train.
        no_repeat_ngram: No n-gram of this size occurs twice in an output. 0 allows any.
        extra_stop_token_ids: Other tokens that end an output, such as an end-of-turn token.
        is_decoder_only: The prompt and the output share the `max_target_positions`.
        chat_template: The text before and after a user's message, for an instruction-tuned model.
        prompt: The input of a record without a topic, with `{source}`. If it and `topic_prompt`
            are None, the input is the prefix, the topic and the source.
        topic_prompt: The input of a record with a topic. If it is None, `prompt` is used.
        long_source: The --long-source of training, if it is known.
        max_trained_source_words: The length of the longest source in the training sample, if known.
    """

    decoder_start_ids: list[int]
    eos_token_id: int
    max_source_positions: int | None
    max_target_positions: int | None
    prefix: str
    max_source_tokens: int
    min_summary_tokens: int
    max_summary_tokens: int
    select_sentences: bool = True
    rank_sentences: bool = False
    trained_on_topics: bool | None = None
    no_repeat_ngram: int = DEFAULT_NO_REPEAT_NGRAM_SIZE
    extra_stop_token_ids: Sequence[int] = ()
    is_decoder_only: bool = False
    chat_template: list[str] | None = None
    prompt: str | None = None
    topic_prompt: str | None = None
    long_source: str | None = None
    max_trained_source_words: int | None = None

    def __post_init__(self) -> None:
        validate_summary_limits(self.min_summary_tokens, self.max_summary_tokens)
        for flag, value, maximum in (
            ("--max-source-tokens", self.max_source_tokens, self.max_source_positions),
            ("--max-summary-tokens", self.max_summary_tokens, self.max_target_length),
        ):
            if maximum and value > maximum:
                raise InputError(f"{flag} must be at most {maximum} for this model, not {value}")

    @property
    def stop_token_ids(self) -> tuple[int, ...]:
        return (self.eos_token_id, *self.extra_stop_token_ids)

    @property
    def forced_bos_token_id(self) -> int | None:
        """The token after the decoder's start token, such as BART's <s> or a language code."""
        return next(iter(self.decoder_start_ids[1:]), None)

    @property
    def max_target_length(self) -> int:
        """The longest summary that the model can hold between its start and end tokens."""
        if not self.max_target_positions:
            return sys.maxsize
        prompt_length = self.max_source_tokens if self.is_decoder_only else 0
        return self.max_target_positions - prompt_length - len(self.decoder_start_ids) - 1

    def with_overrides(
        self,
        max_source_tokens: int | None,
        min_summary_tokens: int | None,
        max_summary_tokens: int | None,
        no_repeat_ngram: int | None = None,
    ) -> Self:
        """Apply the arguments that are not None. One length limit moves the other if they cross."""
        maximum = max_summary_tokens or max(self.max_summary_tokens, min_summary_tokens or 0)
        source_limit = max_source_tokens or self.max_source_tokens
        if self.is_decoder_only:  # The limit that was not given shrinks to fit the context.
            shared_length = self.max_source_tokens + self.max_target_length
            if not max_summary_tokens:
                maximum = min(maximum, max(shared_length - source_limit, 1))
            elif not max_source_tokens:
                source_limit = min(source_limit, max(shared_length - maximum, shared_length // 4))
        if min_summary_tokens is None:
            min_summary_tokens = min(self.min_summary_tokens, maximum)
        return replace(
            self,
            max_source_tokens=source_limit,
            min_summary_tokens=min_summary_tokens,
            max_summary_tokens=maximum,
            no_repeat_ngram=self.no_repeat_ngram if no_repeat_ngram is None else no_repeat_ngram,
        )

    def with_prompt(self, prompt: str | None) -> Self:
        """Replace both stored prompts with `prompt`, the value of --prompt, unless it is None."""
        if prompt is None:
            return self
        if TOPIC_PLACEHOLDER in prompt:
            return replace(self, prompt=None, topic_prompt=prompt)
        return replace(self, prompt=prompt, topic_prompt=None)

    def save(self, directory: Path) -> None:
        write_json(directory / MODEL_SETTINGS_FILE, encode_model_settings(asdict(self)))

    @classmethod
    def load(cls, model: str) -> "ModelSettings":
        """Return the settings stored with `model`, or else those that its configuration implies."""
        if path := find_model_file(model, MODEL_SETTINGS_FILE):
            with translate_read_errors(path):
                return cls(**decode_model_settings(read_model_json(model, path.name), path))
        base = get_adapter_base(model)
        if base and find_model_file(base, MODEL_SETTINGS_FILE):
            return cls.load(base)
        return _infer_settings(model)


def read_model_type(model: str) -> str | None:
    """Return the `model_type` in the configuration of `model`."""
    return read_model_json(str(locate_model_config(model).parent), "config.json").get("model_type")


def read_generation_config(model: str) -> dict[str, Any]:
    """Return the generation settings that the authors of `model` chose, by Transformers' names.

    generation_config.json replaces the older keys in config.json, as in Transformers. It also
    overrides the `task_specific_params` for summarization, which a fine-tuned model inherits. A
    model that sumtool trained ignores those, because it was validated without them.
    """
    base = get_adapter_base(model) or model
    config = read_model_json(base, "config.json")
    stated = read_model_json(model, "generation_config.json")
    stated = stated or read_model_json(base, "generation_config.json")
    stated = stated or {
        name: value for name, value in config.items() if value != _PLACEHOLDER_VALUES.get(name)
    }
    task = (config.get("task_specific_params") or {}).get("summarization", {})
    if any(find_model_file(name, MODEL_SETTINGS_FILE) for name in {model, base}):
        task = {}
    return task | {name: value for name, value in stated.items() if value is not None}


def _infer_settings(model: str) -> ModelSettings:
    validate_family(model, read_model_type(model))
    config = from_pretrained("AutoConfig", get_adapter_base(model) or model)
    generation, tokenizer = read_generation_config(model), load_tokenizer(model)
    if config.model_type in DECODER_ONLY_FAMILIES:
        return _infer_decoder_only_settings(model, config, generation, tokenizer)
    start_ids = [_infer_decoder_start_id(config, generation, tokenizer)]
    if "forced_bos_token_id" in generation:
        start_ids.append(generation["forced_bos_token_id"])
    eos_token_id, *extra_stop_token_ids = _list_stop_ids(model, generation, tokenizer.eos_token_id)
    source_positions = _get_max_positions(config, "encoder")
    settings = ModelSettings(
        decoder_start_ids=start_ids,
        eos_token_id=eos_token_id,
        extra_stop_token_ids=extra_stop_token_ids,
        max_source_positions=source_positions,
        max_target_positions=_get_max_positions(config, "decoder"),
        prefix=generation.get("prefix", "summarize: " if config.model_type == "t5" else ""),
        max_source_tokens=min(source_positions or sys.maxsize, DEFAULT_MAX_SOURCE_TOKENS),
        min_summary_tokens=0,
        max_summary_tokens=1,
        no_repeat_ngram=generation.get("no_repeat_ngram_size", DEFAULT_NO_REPEAT_NGRAM_SIZE),
    )
    minimum, maximum = _infer_length_limits(generation, len(start_ids))
    maximum = max(min(maximum, settings.max_target_length), 1)
    minimum = min(max(minimum, 1), maximum)
    return replace(settings, min_summary_tokens=minimum, max_summary_tokens=maximum)


def _infer_decoder_only_settings(
    model: str, config: Any, generation: dict[str, Any], tokenizer: Any
) -> ModelSettings:
    """Its stated length limits and n-gram ban are ignored, because they also count the prompt."""
    end_of_turn_id = decoder_only_settings.find_end_of_turn_id(model, tokenizer)
    eos_token_id, *extra_ids = _list_stop_ids(
        model, generation, end_of_turn_id, tokenizer.eos_token_id
    )
    context_length = decoder_only_settings.get_context_length(config)
    max_summary_tokens = min(DEFAULT_MAX_SUMMARY_TOKENS, context_length // 4)
    # Two positions are for the start placeholder and the end token, and a summary needs one.
    max_source_positions = context_length - 3
    return ModelSettings(
        is_decoder_only=True,
        decoder_start_ids=[eos_token_id],
        eos_token_id=eos_token_id,
        extra_stop_token_ids=extra_ids,
        max_source_positions=max_source_positions,
        max_target_positions=context_length,
        prefix="",
        max_source_tokens=min(
            _DECODER_ONLY_MAX_SOURCE_TOKENS, max_source_positions + 1 - max_summary_tokens
        ),
        min_summary_tokens=1,
        max_summary_tokens=max_summary_tokens,
        no_repeat_ngram=0 if tokenizer.chat_template else DEFAULT_NO_REPEAT_NGRAM_SIZE,
        **decoder_only_settings.infer_prompt_settings(model, tokenizer),
    )


def _list_stop_ids(model: str, generation: dict[str, Any], *first_ids: int | None) -> list[int]:
    stated_ids = generation.get("eos_token_id", [])
    stop_ids = [*first_ids, *([stated_ids] if type(stated_ids) is int else stated_ids)]
    if not (distinct_ids := list(dict.fromkeys(i for i in stop_ids if i is not None))):
        raise InputError(f"{model} has no eos_token_id in its tokenizer or generation settings")
    return distinct_ids


def _infer_decoder_start_id(config: Any, generation: dict[str, Any], tokenizer: Any) -> int:
    start_id = generation.get("decoder_start_token_id")
    if start_id is None:
        start_id = getattr(config, "decoder_start_token_id", None)
    if start_id is None and config.model_type in ("mbart", "plbart"):
        # mBART-25 starts from the language code, which its tokenizer puts last in a target.
        language = getattr(tokenizer, "tgt_lang", None) or getattr(tokenizer, "src_lang", None)
        start_id = language and tokenizer.convert_tokens_to_ids(language)
    if start_id is None:
        start_id = generation.get("bos_token_id", tokenizer.bos_token_id)
    return tokenizer.pad_token_id if start_id is None else start_id


def _infer_length_limits(generation: dict[str, Any], start_length: int) -> tuple[int, int]:
    """Convert Transformers' limits, which count forced tokens, to lengths of the summary alone."""
    min_length = generation.get("min_length", 0)
    max_length = generation.get("max_length", _PLACEHOLDER_VALUES["max_length"])
    if "min_new_tokens" in generation:
        min_length = generation["min_new_tokens"] + 1
    if "max_new_tokens" in generation:
        max_length = generation["max_new_tokens"] + 1
    elif max_length == _PLACEHOLDER_VALUES["max_length"]:
        return min_length - start_length, DEFAULT_MAX_SUMMARY_TOKENS
    forced_count = start_length + ("forced_eos_token_id" in generation)
    return min_length - start_length, max_length - forced_count


def _get_max_positions(config: Any, side: str) -> int | None:
    config = getattr(config, side, config)  # T5Gemma and `encoder-decoder` have one for each side
    names = (f"max_{side}_position_embeddings", "max_position_embeddings")
    return next(filter(None, (getattr(config, name, None) for name in names)), None)
