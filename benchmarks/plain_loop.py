"""Reward training steps as they are usually written with Transformers.

They are the peers in the benchmark of reward training, and the tests' oracle for our gradients.
"""

import torch
from transformers import GenerationConfig

_IGNORED_LABEL = -100


def generate(model, inputs, start_ids, eos_token_id, max_new_tokens, sample, **search):
    """Return each output's tokens after `start_ids`, up to and including the end token."""
    sampling = {"do_sample": True, "top_k": 0} if sample else {"do_sample": False}
    model.generation_config = GenerationConfig(
        decoder_start_token_id=start_ids[0],
        eos_token_id=eos_token_id,
        pad_token_id=model.config.pad_token_id,
    )
    prefix = torch.tensor([start_ids] * len(inputs["input_ids"]), device=model.device)
    token_ids = model.generate(
        **inputs, decoder_input_ids=prefix, max_new_tokens=max_new_tokens, **sampling, **search
    )
    rows = token_ids[:, len(start_ids) :].tolist()
    return [row[: row.index(eos_token_id) + 1] if eos_token_id in row else row for row in rows]


def compute_log_probs(model, inputs, start_ids, outputs):
    """Return the summed log-probability of each of `outputs`, one for each row of `inputs`."""
    width, pad_id = max(map(len, outputs)), model.config.pad_token_id
    forced_labels = [_IGNORED_LABEL] * (len(start_ids) - 1)
    input_ids = [
        (start_ids + row + [pad_id] * width)[: len(forced_labels) + width] for row in outputs
    ]
    labels = [forced_labels + row + [_IGNORED_LABEL] * (width - len(row)) for row in outputs]
    input_ids, labels = (torch.tensor(rows, device=model.device) for rows in (input_ids, labels))
    logits = model(**inputs, decoder_input_ids=input_ids, use_cache=False).logits
    losses = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), labels.flatten(), reduction="none"
    )
    return -losses.view_as(labels).sum(1)


def compute_self_critical_loss(
    model, inputs, settings, references, reward, mle_weight, samples=None, precision="float32"
):
    """`reward` maps a batch's outputs to their rewards. `samples` replaces the random draw."""
    start_ids = settings.decoder_start_ids
    bounds = start_ids, settings.eos_token_id, settings.max_summary_tokens
    with _autocast(model, precision):
        samples = samples or generate(model, inputs, *bounds, sample=True)
        greedy = generate(model, inputs, *bounds, sample=False)
    with _autocast(model, precision):
        log_probs = compute_log_probs(model, inputs, start_ids, samples)
        mle_losses = -compute_log_probs(model, inputs, start_ids, references)
    advantages = log_probs.new_tensor(reward(samples)) - log_probs.new_tensor(reward(greedy))
    return ((1 - mle_weight) * -advantages * log_probs + mle_weight * mle_losses).mean()


def compute_ranking_loss(model, inputs, settings, references, reward, mle_weight, precision):
    """Rank four beams and two samples of each record by reward, as sumtool's default does."""
    start_ids = settings.decoder_start_ids
    bounds = start_ids, settings.eos_token_id, settings.max_summary_tokens
    constraints = {
        "min_new_tokens": settings.min_summary_tokens,
        "no_repeat_ngram_size": settings.no_repeat_ngram,
    }
    beam_search = {"num_beams": 4, "num_return_sequences": 4, "early_stopping": True}
    sampling = {"num_return_sequences": 2, "temperature": 0.7}
    with _autocast(model, precision):
        beams = generate(model, inputs, *bounds, sample=False, **beam_search, **constraints)
        samples = generate(model, inputs, *bounds, sample=True, **sampling, **constraints)
    columns = [beams[index::4] for index in range(4)] + [samples[index::2] for index in range(2)]
    outputs = [output for column in (*columns, references) for output in column]
    with _autocast(model, precision):  # each source is encoded once for its seven outputs
        states = model.get_encoder()(**inputs)[0]
        repeated = {
            "encoder_outputs": (states.repeat(7, 1, 1),),
            "attention_mask": inputs["attention_mask"].repeat(7, 1),
        }
        log_probs = compute_log_probs(model, repeated, start_ids, outputs).view(7, -1)
    rewards = log_probs.new_tensor([reward(column) for column in columns])
    scores = log_probs[:6] / log_probs.new_tensor([list(map(len, column)) for column in columns])
    ranking_loss = ((scores - scores.mean(0)) - (rewards - rewards.mean(0))).square().mean()
    return (1 - mle_weight) * ranking_loss - mle_weight * log_probs[6].mean()


def build_rouge_l_reward(tokenizer, records, scorer):
    """Return a function from one output for each of `records` to their ROUGE-L by `scorer`."""

    def compute_rewards(outputs):
        pairs = zip(records, tokenizer.batch_decode(outputs, skip_special_tokens=True), strict=True)
        return [
            scorer.score(record["reference"], text)["rougeL"].fmeasure for record, text in pairs
        ]

    return compute_rewards


def _autocast(model, precision):
    return torch.autocast(model.device.type, torch.bfloat16, precision == "bfloat16")
