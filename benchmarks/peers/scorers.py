"""The usual scripts around rouge-score and bert-score. Each yields its mean F1."""

import json
from pathlib import Path
from statistics import fmean


def compute_rouge(references, predictions):
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"], use_stemmer=True)
    # The text is tokenized, so its sentences need no splitter.
    lines = ([text.replace(" . ", " .\n") for text in side] for side in (references, predictions))
    return fmean(scorer.score(*pair)["rouge1"].fmeasure for pair in zip(*lines, strict=True))


def compute_bertscore(references, predictions):
    from bert_score import score

    _, _, f1 = score(predictions, references, model_type="FacebookAI/roberta-large", num_layers=17)
    return f1.mean().item()


def run(job):
    rows = list(map(json.loads, Path(job.path).read_bytes().splitlines()))
    sides = ([row[field] for row in rows] for field in ("reference", "prediction"))
    yield 100 * {"rouge": compute_rouge, "bertscore": compute_bertscore}[job.metric](*sides)
