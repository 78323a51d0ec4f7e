"""Transformers' Seq2SeqTrainer with its default settings, on records that are already tokenized."""

import sys
from contextlib import redirect_stdout

from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)


def run(job):
    model = AutoModelForSeq2SeqLM.from_pretrained(job.model)
    tokenizer = AutoTokenizer.from_pretrained(job.model)
    arguments = Seq2SeqTrainingArguments(
        job.out,
        max_steps=job.step_count,
        bf16=job.precision == "bfloat16",
        use_cpu=job.device == "cpu",
    )
    dataset = [
        {"input_ids": record["prompt"], "labels": job.decoder_start_ids[1:] + record["target"]}
        for record in job.records
    ]
    collator = DataCollatorForSeq2Seq(tokenizer, model)
    with redirect_stdout(sys.stderr):
        Seq2SeqTrainer(model, arguments, collator, dataset, processing_class=tokenizer).train()
    return []
