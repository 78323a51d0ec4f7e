"""The CTranslate2 engine: beam search and greedy decoding on a CPU, without importing PyTorch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ctranslate2

from sumtool.generation.base import Candidate, GenerationParams, RecordSeed, SearchMethod
from sumtool.models.prompts import PromptBuilder
from sumtool.records import Record
from sumtool.utils.processes import get_cpu_count

# Attention over long sources takes gigabytes, and each core has a worker.
_MAX_TOKENS_PER_WORKER = 8192


class CTranslate2Generator:
    """A `Generator` that does not sample.

    Args:
        directory: The result of `convert_model`.
        prompt_builder: The model's.
        precision: "float32" or "int8".
        worker_count: How many threads will call `generate` at once. They share the cores.
    """

    def __init__(
        self, directory: Path, prompt_builder: PromptBuilder, precision: str, worker_count: int
    ) -> None:
        self._prompt_builder = prompt_builder
        # Loading sets the OpenMP thread count of its thread, which PyTorch would inherit.
        with ThreadPoolExecutor(1) as loader:
            self._translator = loader.submit(
                ctranslate2.Translator,
                str(directory),
                compute_type=precision,
                inter_threads=worker_count,
                intra_threads=get_cpu_count() // worker_count,
            ).result()

    def generate(
        self,
        records: Sequence[Record],
        params: GenerationParams,
        seeds: Sequence[RecordSeed] | None = None,
        prompt_state: Any = None,
    ) -> list[list[Candidate]]:
        """See `Generator.generate`. `params` must ask for beams alone, or for one greedy output."""
        prompts = self._prompt_builder.build_prompts(records)
        min_lengths = [params.get_min_new_tokens(len(prompt)) for prompt in prompts]
        candidates: dict[int, list[Candidate]] = {}
        for min_length in set(min_lengths):  # CTranslate2 takes one minimum for a batch
            indices = [index for index, length in enumerate(min_lengths) if length == min_length]
            results = self._translate([prompts[index] for index in indices], params, min_length)
            candidates.update(zip(indices, results, strict=True))
        return [candidates[index] for index in range(len(records))]

    def _translate(
        self, prompts: list[list[int]], params: GenerationParams, min_length: int
    ) -> list[list[Candidate]]:
        settings, tokenizer = self._prompt_builder.settings, self._prompt_builder.tokenizer
        forced = list(map(tokenizer.id_to_token, settings.decoder_start_ids[1:]))
        kind: SearchMethod = "beam" if params.num_beams else "greedy"
        results = self._translator.translate_batch(
            [list(map(tokenizer.id_to_token, prompt)) for prompt in prompts],
            target_prefix=[forced] * len(prompts) if forced else None,
            max_batch_size=_MAX_TOKENS_PER_WORKER,
            batch_type="tokens",
            beam_size=params.num_beams or 1,
            num_hypotheses=params.num_beams or 1,
            length_penalty=params.length_penalty,
            no_repeat_ngram_size=params.no_repeat_ngram_size,
            min_decoding_length=len(forced) + min_length,
            max_decoding_length=len(forced) + params.step_count,
            max_input_length=0,
            end_token=list(settings.stop_token_ids),
            return_end_token=True,
            return_scores=True,
        )

        def build_candidate(tokens: list[str], score: float) -> Candidate:
            # A model may have more embeddings than its tokenizer has tokens.
            ids = [i for i in map(tokenizer.token_to_id, tokens[len(forced) :]) if i is not None]
            log_prob = score * len(tokens) ** params.length_penalty
            return Candidate.from_sequence(ids, log_prob, kind, settings.stop_token_ids)

        return [list(map(build_candidate, result.hypotheses, result.scores)) for result in results]
