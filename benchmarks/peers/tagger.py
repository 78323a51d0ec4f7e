"""spaCy's tagger alone, in one process for each core: a lower bound for any TopicRank."""

import json
import os
from pathlib import Path

import spacy


def run(job):
    texts = [json.loads(line)["source"] for line in Path(job.path).read_bytes().splitlines()]
    tagger = spacy.load(job.pipeline, exclude=["parser", "ner", "lemmatizer"])
    yield sum(map(len, tagger.pipe(texts, batch_size=8, n_process=len(os.sched_getaffinity(0)))))
