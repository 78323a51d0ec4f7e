"""Comparisons with other tools on real text, which is not distributable and is in $SUMTOOL_DATA."""

import pytest
from rouge_score.rouge_scorer import RougeScorer

from sumtool.data.inputs import Input, InputOptions
from sumtool.metrics.rouge import VARIANTS
from sumtool.text.segmentation import split_summary_sentences
from tests.cli import run_cli


def test_simcls_outputs_have_the_expected_rouge(real_data):
    line = run_cli("score", real_data / "expected/simcls-cnndm.jsonl.gz").line
    assert [line[name] for name in VARIANTS[:3]] == pytest.approx(
        [46.401, 22.084, 31.456], abs=1e-3
    )
    assert line["rougeLsum"] == pytest.approx(43.306, abs=0.1)


def test_per_record_rouge_matches_rouge_score(real_data):
    oracle = RougeScorer(VARIANTS, use_stemmer=True)
    for record in run_cli("score", real_data / "expected/realsumm.jsonl.gz", "--per-record").lines[
        ::5
    ]:
        texts = (
            "\n".join(split_summary_sentences(record[side])) for side in ("reference", "prediction")
        )
        expected = {name: 100 * score.fmeasure for name, score in oracle.score(*texts).items()}
        assert {name: record["scores"][name] for name in VARIANTS} == pytest.approx(
            expected, abs=1e-9
        )


def test_keyphrases_match_pke(real_data, spacy_pipeline):
    from sumtool.data.topicrank import TopicRank

    expected = {
        r["id"]: r["keyphrases"] for r in Input(real_data / "expected/pke-topicrank.jsonl.gz")
    }
    extractor = TopicRank(spacy_pipeline)
    articles = Input(real_data / "cnndm", InputOptions(split="test", limit=100))
    assert (
        sum(extractor.extract_keyphrases(a["source"]) == expected[a["id"]] for a in articles) >= 99
    )


@pytest.mark.parametrize(
    ("name", "count", "fields"),
    [
        ("cnndm.csv", 40, set()),
        ("stories", 20, set()),
        ("newts.csv", 1200, {"topic", "negative", "doc_id"}),
        ("wikihow.jsonl.gz", 250, set()),
        ("billsum.jsonl", 100, set()),
        ("qmsum.jsonl.gz", 41, {"topic"}),
    ],
)
def test_every_sample_loads(real_data, name, count, fields):
    records = list(Input(real_data / "samples" / name))
    assert len({record["id"] for record in records}) == len(records) == count
    assert all(record[field] for record in records for field in {"source", "reference"} | fields)
