"""A tuned CTranslate2 script: int8, a worker for each core, and batches sorted by length."""

import os

from ctranslate2 import Translator
from tokenizers import Tokenizer


def run(job):
    tokenizer = Tokenizer.from_file(f"{job.converted}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(job.max_source_tokens)
    texts = [text if isinstance(text, str) else tuple(text) for text in job.texts]
    forced = list(map(tokenizer.id_to_token, job.decoder_start_ids[1:]))
    core_count = len(os.sched_getaffinity(0))
    worker_count = min(core_count, len(texts))
    translator = Translator(
        job.converted,
        compute_type="int8",
        inter_threads=worker_count,
        intra_threads=core_count // worker_count,
    )
    max_length = len(forced) + job.max_summary_tokens
    for result in translator.translate_batch(
        [list(map(tokenizer.id_to_token, e.ids)) for e in tokenizer.encode_batch(texts)],
        target_prefix=[forced] * len(texts) if forced else None,
        max_batch_size=min(16, -(-len(texts) // core_count)),
        beam_size=job.beams,
        no_repeat_ngram_size=job.no_repeat_ngram,
        min_decoding_length=len(forced) + job.min_summary_tokens,
        max_decoding_length=max_length + 1,
    ):
        token_ids = map(tokenizer.token_to_id, result.hypotheses[0][:max_length])
        yield tokenizer.decode([i for i in token_ids if i is not None]).strip()
