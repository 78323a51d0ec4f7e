import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from sumtool.metrics import lcs, rouge
from sumtool.metrics.base import MetricOptions
from sumtool.metrics.rouge import VARIANTS, Rouge
from sumtool.records import Record
from sumtool.utils.devices import DeviceConfig
from tests import tiny
from tests.cli import run_cli

ORACLE = RougeScorer(VARIANTS, use_stemmer=True)
ENGLISH = [
    {"reference": a["highlights"], "prediction": a["article"][:200]} for a in tiny.load_articles()
]

words = st.sampled_from(
    [
        "the",
        "roads",
        "road",
        "closed",
        "closing",
        "Zoë",
        "café's",
        "U.S.",
        "3.5",
        "1,000",
        "dying",
        "skies",
        "well-known",
        "a",
    ]
)
lines = st.lists(st.lists(words, min_size=1, max_size=9).map(" ".join), min_size=2, max_size=4)
summaries = lines.map("\n".join)


def score_pair(reference, prediction, *flags, other_rows=()):
    rows = [*other_rows, {"reference": reference, "prediction": prediction}]
    return run_cli("score", "--per-record", *flags, stdin=rows).lines[-1]["scores"]


@given(st.lists(summaries, min_size=1, max_size=3), summaries)
def test_english_equals_rouge_score(references, prediction):
    metric = Rouge(MetricOptions(), DeviceConfig(), [Record(row) for row in ENGLISH[:3]])
    results = metric([Record({"reference": references, "prediction": prediction})])
    for variant, expected in ORACLE.score_multi(references, prediction).items():
        assert (
            tuple(results[variant + side].values[0] for side in ("_precision", "_recall", ""))
            == expected
        )


@pytest.mark.parametrize("separator", [" ", "\n", "<n>", " <n> "])
def test_lsum_splits_sentences_with_or_without_line_breaks(separator):
    scores = score_pair(
        "Rain fell hard. Roads were shut.", f"Roads were shut.{separator}Rain fell hard."
    )
    assert (scores["rouge1"], scores["rougeL"], scores["rougeLsum"]) == (100, 50, 100)


@pytest.mark.parametrize("other_rows", [(), ENGLISH], ids=["alone", "among English"])
@pytest.mark.parametrize(
    ("reference", "prediction", "expected"),
    [
        ("Мост закрыт", "Мост закрыт", 100),
        ("Мост закрыт в 2020", "Цены выросли в 2020", 50),
        ("大桥关闭", "大桥开放", 50),
        ("पुल बंद", "पुल खुला", 50),
    ],
)
def test_other_scripts_get_a_matching_tokenizer(other_rows, reference, prediction, expected):
    assert score_pair(reference, prediction, other_rows=other_rows)["rouge1"] == expected


def test_english_title_does_not_hide_the_other_words_of_a_reference():
    title = "The Lord of the Rings: The War of the Rohirrim"
    assert score_pair(f"Вышел трейлер фильма {title}", title)["rouge1"] < 90


def test_german_record_does_not_change_the_scores_of_an_english_one():
    pair = "The bridges were closed after the storms.", "A bridge closes after a storm."
    german = {"reference": "Die Brücke über den Fluß ist für Züge zu", "prediction": "Brücke"}
    assert score_pair(*pair, other_rows=[german]) == score_pair(*pair)


@pytest.mark.parametrize(
    ("rows", "flags", "expected"),
    [
        ([*ENGLISH, {"reference": "Zoë’s café", "prediction": "Zoë"}], [], "tok=ascii,stem=porter"),
        ([{"reference": "Die Brücke ist zu", "prediction": "Brücke"}], [], "tok=unicode,stem=no"),
        ([{"reference": "大桥关闭", "prediction": "大桥"}], [], "tok=characters"),
        (ENGLISH, ["--tokenizer", "unicode"], "tok=unicode"),
        (ENGLISH, ["--no-stem"], "tok=ascii,stem=no"),
    ],
)
def test_signature_names_tokenizer(rows, flags, expected):
    assert expected in run_cli("score", *flags, stdin=rows).line["signature"]


def test_stemming_is_the_default():
    assert score_pair("roads closed", "road closing")["rouge1"] == 100
    assert score_pair("roads closed", "road closing", "--no-stem")["rouge1"] == 0


def test_precision_and_recall_on_request():
    assert "rouge1_recall" not in score_pair("a b c d", "a b")
    scores = score_pair("a b c d", "a b", "--precision-recall")
    assert (scores["rouge1_precision"], scores["rouge1_recall"]) == (100, 50)


@given(summaries, summaries)
def test_bit_vector_lsum_equals_rouge_score(reference, prediction):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rouge, "_MAX_NATIVE_LSUM_SIZE", 0)
        patch.setattr(lcs, "_CHECKPOINT_INTERVAL", 3)
        metric = Rouge(MetricOptions(tokenizer="ascii"), DeviceConfig(), [])
        pairs = [(reference, prediction), (f"!\n{reference}\n?", prediction), ("!", prediction)]
        assert list(metric.score_pairs(pairs)) == [ORACLE.score(*pair) for pair in pairs]
