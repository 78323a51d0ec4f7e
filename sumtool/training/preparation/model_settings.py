"""Fitting a model's input layout and output limits to the training records."""

import math
from dataclasses import replace

import numpy as np

from sumtool.errors import InputError
from sumtool.models.loading import load_tokenizer
from sumtool.models.prompt_templates import TOPIC_PLACEHOLDER
from sumtool.models.prompts import PromptBuilder
from sumtool.models.settings import (
    DEFAULT_MAX_SOURCE_TOKENS,
    DEFAULT_NO_REPEAT_NGRAM_SIZE,
    ModelSettings,
)
from sumtool.models.unknown_tokens import UnknownTokens
from sumtool.records import Record
from sumtool.training.config import TrainingConfig

_MIN_TOPIC_SOURCE_TOKENS = 192
_MAX_TOKENS_PER_TARGET_WORD = 3
_SOURCE_TOKENS_PER_SUMMARY_TOKEN = 8
_MAX_BLOCKED_REFERENCE_FRACTION = 0.05
_MAX_NO_REPEAT_NGRAM_SIZE = 6


def fit_model_settings(model: str, config: TrainingConfig, sample: list[Record]) -> ModelSettings:
    """Return the settings that the trained model is saved with.

    Args:
        model: The Hub id or directory of the initial model.
        config: The run's hyperparameters, whose token limits override the fitted ones.
        sample: Training records. Their references, if they have any, set the output limits.
    """
    settings = ModelSettings.load(model).with_prompt(config.prompt)
    tokenizer_json = load_tokenizer(model).backend_tokenizer.to_str()
    prompt_builder = PromptBuilder(tokenizer_json, settings)
    UnknownTokens(prompt_builder).validate_coverage(sample, model)
    references = [prompt_builder.tokenize(text) for record in sample for text in record.references]
    median_length = settings.max_summary_tokens // 2
    if references:
        min_length, median_length, max_length = (
            math.ceil(min(length, settings.max_target_length))
            for length in np.percentile(list(map(len, references)), [1, 50, 99])
        )
        settings = replace(
            settings,
            min_summary_tokens=min_length,
            max_summary_tokens=max(max_length, 1),
            no_repeat_ngram=estimate_no_repeat_ngram_size(references),
        )

    has_topics = any("topic" in record for record in sample)
    # A model that was trained on this kind of record keeps its input layout.
    if settings.trained_on_topics != has_topics:
        max_source_tokens = min(
            settings.max_source_positions or DEFAULT_MAX_SOURCE_TOKENS, DEFAULT_MAX_SOURCE_TOKENS
        )
        if settings.is_decoder_only:  # Its context also holds the summary.
            max_source_tokens = min(max_source_tokens, settings.max_source_tokens)
        rank_sentences = has_topics and config.select_sentences
        if rank_sentences:
            scaled_length = median_length * _SOURCE_TOKENS_PER_SUMMARY_TOKEN
            budget = max(_MIN_TOPIC_SOURCE_TOKENS, scaled_length)
            if settings.prompt or settings.topic_prompt:  # The instruction takes tokens too.
                budget += settings.max_source_tokens - prompt_builder.get_source_budget("topic")
            max_source_tokens = min(max_source_tokens, budget)
        settings = replace(
            settings,
            max_source_tokens=max_source_tokens,
            select_sentences=config.select_sentences,
            rank_sentences=rank_sentences,
            long_source="auto" if config.select_sentences else "truncate",
        )
    if config.long_source:
        settings = replace(
            settings, long_source=config.long_source, select_sentences=config.select_sentences
        )
    settings = replace(
        settings,
        trained_on_topics=has_topics,
        max_trained_source_words=max(len(record["source"].split()) for record in sample),
    ).with_overrides(config.max_source_tokens, *_resolve_summary_limits(config, settings))
    if settings.prompt or settings.topic_prompt:
        _validate_prompt_fits(PromptBuilder(tokenizer_json, settings), sample)
    return settings


def _resolve_summary_limits(
    config: TrainingConfig, settings: ModelSettings
) -> tuple[int | None, int | None]:
    """Return the limits in `config`, with those that --target-words implies where it has none."""
    minimum, maximum = config.min_summary_tokens, config.max_summary_tokens
    if not config.target_words:
        return minimum, maximum
    implied = _MAX_TOKENS_PER_TARGET_WORD * config.target_words
    if not settings.is_decoder_only:  # Its source limit shrinks instead.
        implied = min(implied, settings.max_target_length)
    maximum = maximum or max(implied, minimum or 0)
    return min(config.target_words // 2, maximum) if minimum is None else minimum, maximum


def _validate_prompt_fits(prompt_builder: PromptBuilder, sample: list[Record]) -> None:
    """Raise `InputError` now for a prompt that would fail, or hide the topics, during training."""
    for topic in {record.get("topic", "") for record in sample}:
        prompt_builder.get_source_budget(topic)
    if prompt_builder.settings.trained_on_topics and not prompt_builder.reads_topics:
        raise InputError(
            f"the records have topics, and the prompt has no {TOPIC_PLACEHOLDER}. Pass a --prompt "
            "that has it, or remove the topics."
        )


def estimate_no_repeat_ngram_size(references: list[list[int]]) -> int:
    """Return the smallest n for which few of the tokenized `references` repeat an n-gram.

    A name often spans three tokens or more, and a model that may not repeat it misspells it.
    References that repeat long n-grams repeat whole phrases. Allowing those would allow loops, so
    the default size applies to them.
    """

    def has_repeated_ngram(token_ids: list[int], size: int) -> bool:
        ngrams = [tuple(token_ids[i : i + size]) for i in range(len(token_ids) - size + 1)]
        return len(set(ngrams)) < len(ngrams)

    max_blocked_count = _MAX_BLOCKED_REFERENCE_FRACTION * len(references)
    for size in range(DEFAULT_NO_REPEAT_NGRAM_SIZE, _MAX_NO_REPEAT_NGRAM_SIZE + 1):
        references = [token_ids for token_ids in references if has_repeated_ngram(token_ids, size)]
        if len(references) <= max_blocked_count:
            return size
    return DEFAULT_NO_REPEAT_NGRAM_SIZE
