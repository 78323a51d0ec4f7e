"""The options of `decode`."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

from sumtool.errors import InputError
from sumtool.metrics.base import MetricOptions
from sumtool.models.prompt_templates import validate_prompt
from sumtool.options import Device, Flag, Options, Seed, validate_summary_limits

_EXTRACTIVE_PATTERN = r"lead-[1-9]\d*|bm25|sumfocus|first-mention|oracle"
_MIN_CONSENSUS_CANDIDATES = 3


@dataclass(frozen=True, kw_only=True)
class DecodeOptions(Options):
    model: Annotated[
        str | PathLike[str] | None,
        Flag(
            "The model: a Hub id, a model or adapter directory, or a run. Default: the input run, "
            "or else a pretrained summarizer that suits the hardware."
        ),
    ] = None
    extractive: Annotated[
        str | None,
        Flag(
            "Copy sentences instead of running a model: lead-K, bm25, sumfocus, first-mention or "
            "oracle.",
            metavar="NAME",
        ),
    ] = None
    prompt: Annotated[
        str | None,
        Flag(
            "The model's input, with {source} and optionally {topic}. Default: the one stored with "
            "the model, or an instruction for a chat model."
        ),
    ] = None
    topic: Annotated[
        str | None,
        Flag("Set the topic of every record to this phrase, list of phrases or question."),
    ] = None
    topic_check: Annotated[
        bool, Flag("Write an empty prediction if nothing in the source is relevant to the topic.")
    ] = True
    embedding_model: Annotated[
        str | PathLike[str],
        Flag(
            "The sentence encoder that matches a topic whose words the source lacks; `none` "
            "matches by words alone."
        ),
    ] = "sentence-transformers/all-MiniLM-L6-v2"
    long_source: Annotated[
        Literal["auto", "truncate", "select", "map-reduce"],
        Flag(
            "What the model reads of a source over its token budget: the opening (truncate), the "
            "most relevant passages (select) or every chunk (map-reduce). auto does as in the "
            "model's training, or else selects with a topic and reads every chunk without."
        ),
    ] = "auto"
    show_input: Annotated[bool, Flag("Write the text that the model read under `model_input`.")] = (
        False
    )
    system: Annotated[
        str | None, Flag("The value of each record's `system` field. Default: the model's name.")
    ] = None
    beams: Annotated[
        int | None,
        Flag(
            "The beam width; 1 is greedy decoding. Default: the checkpoint's, or 4 (1 for a "
            "decoder-only model); no beams with --samples.",
            at_least=1,
            at_most=256,
        ),
    ] = None
    beam_groups: Annotated[
        int, Flag("Split the beams into this many groups, for diverse beam search.", at_least=1)
    ] = 1
    diversity_penalty: Annotated[
        float,
        Flag("The penalty on a token that an earlier beam group chose, in nats.", at_least=0),
    ] = 1.0
    length_penalty: Annotated[
        float | None,
        Flag(
            "Divide a beam's log-probability by its length to this power. Default: the "
            "checkpoint's, or 1."
        ),
    ] = None
    samples: Annotated[
        int, Flag("The number of samples to draw for each record.", at_least=0, at_most=1024)
    ] = 0
    temperature: Annotated[float, Flag("The sampling temperature for --samples.", above=0)] = 0.7
    consensus: Annotated[
        bool,
        Flag("Select the candidate with the highest ROUGE against the rest (minimum Bayes risk)."),
    ] = False
    verify: Annotated[
        bool,
        Flag(
            "Check the candidates against the source, and write the best one that is supported. "
            "The record's `verified` is false if none is."
        ),
    ] = False
    consistency_model: Annotated[
        str, Flag("The model with which --verify checks each sentence against the source.")
    ] = MetricOptions.consistency_model
    candidates: Annotated[bool, Flag("Write every beam and sample under `candidates`.")] = False
    no_repeat_ngram: Annotated[
        int | None,
        Flag(
            "Never repeat an n-gram of this many tokens; 0 allows any. Default: the checkpoint's, "
            "or 3 (0 for a chat model).",
            at_least=0,
        ),
    ] = None
    max_source_tokens: Annotated[
        int | None,
        Flag("The token budget of the model's input. Default: as in training.", at_least=16),
    ] = None
    min_summary_tokens: Annotated[
        int | None,
        Flag(
            "The minimum length of a prediction. Default: the checkpoint's, except for short "
            "sources.",
            at_least=0,
        ),
    ] = None
    max_summary_tokens: Annotated[
        int | None,
        Flag("The maximum length of a prediction. Default: the checkpoint's, or 256.", at_least=1),
    ] = None
    precision: Annotated[
        Literal["float32", "bfloat16", "int8"] | None,
        Flag(
            "The model's precision; int8 is the fastest on a CPU. Default: bfloat16 on a GPU that "
            "has it, int8 for the default model on a CPU, else float32."
        ),
    ] = None
    batch_size: Annotated[
        int | None,
        Flag("The number of records in a batch. Default: 16, or up to 256 on a GPU.", at_least=1),
    ] = None
    journal: Annotated[
        Path | str | None,
        Flag(
            "Cache finished outputs in this file, and reuse them. Default: a temporary file beside "
            "-o."
        ),
    ] = None
    device: Device = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_summary_limits(self.min_summary_tokens, self.max_summary_tokens)
        if self.extractive and not re.fullmatch(_EXTRACTIVE_PATTERN, self.extractive):
            raise InputError(
                "--extractive must be lead-K (as in lead-3), bm25, sumfocus, first-mention or "
                f"oracle, not {self.extractive}"
            )
        if self.extractive and (
            self.model or self.beams or self.consensus or self.samples or self.beam_groups > 1
        ):
            raise InputError("--extractive uses no model, beams or samples. Drop one or the other.")
        if self.extractive and (self.prompt or self.show_input or self.long_source != "auto"):
            raise InputError(
                "--prompt, --show-input and --long-source apply to a model, not to --extractive"
            )
        if self.consistency_model != MetricOptions.consistency_model and not self.verify:
            raise InputError(f"--consistency-model {self.consistency_model} requires --verify")
        validate_prompt(self.prompt, self.topic)
        if self.topic is not None and not self.topic.strip():
            raise InputError("--topic is empty")
        if self.beams or self.samples:
            self.validate_beam_count(self.beams or 0)
        if self.precision == "int8" and (self.requires_torch or self.device not in (None, "cpu")):
            raise InputError(
                "--precision int8 is for beams on a CPU, without --samples or --beam-groups. Use "
                "bfloat16 or float32."
            )

    @property
    def requires_torch(self) -> bool:
        """Whether the search or the precision rules out CTranslate2."""
        return bool(self.samples) or self.beam_groups > 1 or self.precision == "bfloat16"

    def validate_beam_count(self, beam_count: int) -> None:
        """Check the flags that depend on `beam_count`, which may come from the checkpoint."""
        if self.consensus and beam_count + self.samples < _MIN_CONSENSUS_CANDIDATES:
            raise InputError(
                f"--consensus needs at least {_MIN_CONSENSUS_CANDIDATES} beams and samples, not "
                f"{beam_count + self.samples}. Try --samples 12."
            )
        if self.beam_groups > 1 and (not beam_count or beam_count % self.beam_groups):
            raise InputError(
                f"--beams must be a multiple of --beam-groups {self.beam_groups}, not {beam_count}"
            )
