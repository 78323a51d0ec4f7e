"""Reward training with the plain loop and a fused optimizer. Yields each step's seconds."""

import time

import torch
from rouge_score_rs.rouge_scorer import RougeScorer
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks import plain_loop

BATCH_SIZE = 8


def run(job):
    torch.backends.cuda.enable_cudnn_sdp(False)  # as sumtool does
    tokenizer = AutoTokenizer.from_pretrained(job.model)
    model = AutoModelForSeq2SeqLM.from_pretrained(job.model).to(job.device).eval()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, weight_decay=0, fused=True)
    compute_loss = getattr(plain_loop, f"compute_{job.algorithm}_loss")
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    for start in range(0, len(job.records), BATCH_SIZE):
        start_time, batch = time.perf_counter(), job.records[start : start + BATCH_SIZE]
        inputs = tokenizer.pad({"input_ids": [r["prompt"] for r in batch]}, return_tensors="pt")
        reward = plain_loop.build_rouge_l_reward(tokenizer, batch, scorer)
        targets = [record["target"] for record in batch]
        compute_loss(
            model, inputs.to(job.device), job, targets, reward, 0.0016, precision=job.precision
        ).backward()
        float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True))
        optimizer.step()
        optimizer.zero_grad()
        yield time.perf_counter() - start_time
    model.save_pretrained(job.out)
