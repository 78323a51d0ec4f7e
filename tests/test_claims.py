"""Claims, numbers, names and language, which need no model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sumtool import score_records
from sumtool.text.claims import extract_claims
from sumtool.text.evidence import is_copied_sentence, select_chunks, select_compact_evidence
from sumtool.text.hypotheses import match_number_spelling
from sumtool.text.language import is_english
from sumtool.text.numbers import find_numbers

FIRST, SECOND = "The port reopened on Friday.", "Repairs cost $12 million."
SOURCE = (
    "Storms closed the harbor in May. The port reopened on Friday, said Ines Okafor. "
    "Repairs cost $12 million. She thanked the twenty-five divers."
)


@pytest.mark.parametrize(
    "template",
    [
        "{} {}",
        "{}\r\n{}\r\n",
        "1. {}\n2. {}",
        "1) {} 2) {}",
        "• {}\n• {}",
        "* {}\n    + {}",
        "> {}\n> {}",
        "<t> {} </t> <t> {} </t>",
        "<pad> {}<n>{}</s>",
        "```markdown\n# Port News\n{} {}\n```",
        "Port News\n=====\n{}\n\n---\n{}",
        "Summary: {} {} (9 words)",
        "Here is a short summary: {} {}",
        "Sure! Here's the summary within 40 words:\n\n{} {}\n\nI hope this helps!",
        "Certainly.\n\n## Key Takeaways\n- **Status:** {}\n- **Total Cost**: {}",
        "**Port News**\n{}\n**Cost:** {}\nLet me know if you need more detail.",
        "Key points:\n1. **Status** - {}\n2. __{}__\n\nWould you like a longer version?",
        "| Facts |\n|---|\n| {} |\n| {} |",
    ],
)
def test_formatting_is_not_a_claim(template):
    summary = template.format(FIRST, SECOND)
    claims = extract_claims(summary)
    assert [claim.text for claim in claims] == [FIRST, SECOND]
    assert [summary[claim.start : claim.end] for claim in claims] == [FIRST, SECOND]


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("# Port reopens", ["Port reopens"]),
        ("# The port sank.\nIt is shut.", ["The port sank.", "It is shut."]),
        ("**Ines Okafor** resigned.", ["Ines Okafor resigned."]),
        ("If you need a permit, call the port.", ["If you need a permit, call the port."]),
        ("The port has three new rules:", ["The port has three new rules:"]),
        ("The port of\nthe city shut.", ["The port of the city shut."]),
        ("the port shut\nit reopened", ["the port shut", "it reopened"]),
        ("See [the port](http://example.com/9) &amp; go.", ["See the port & go."]),
        ("Sure! Here is a summary:", []),
    ],
)
def test_statements_are_claims_in_any_format(summary, expected):
    assert [claim.text for claim in extract_claims(summary)] == expected


@pytest.mark.parametrize(
    "summary",
    [
        "**The council approved\nthe budget.** It costs $5m.",
        "*The council approved\n**the budget**.* It costs $5m.",
        "Here is a summary of how the council approved the budget. It costs $5m.",
    ],
)
def test_statement_in_emphasis_or_in_an_introduction_is_a_claim(summary):
    first, second = (claim.text for claim in extract_claims(summary))
    assert first.endswith("council approved the budget.")
    assert second == "It costs $5m."


@pytest.mark.parametrize(
    ("heading", "is_claim"),
    [
        ("Mayor Arrested for Fraud", True),
        ("A $5 million loss", True),
        ("Profits Are Down", True),
        ("When it rained, the port closed.", True),
        ("Lindqvist Kills 12 People", True),
        ("Police Shot Two Men", True),
        ("He takes bribes", True),
        ("Mayor Resigns", True),
        ("Quarterly Earnings Summary", False),
        ("IT Infrastructure", False),
        ("Key Findings and Next Steps", False),
        ("Main Causes of the Delay", False),
        ("Current Status Update", False),
        ("Lessons Learned", False),
        ("Impact of Proposed Changes", False),
        ("What Is Next", False),
    ],
)
def test_heading_that_states_something_is_a_claim(heading, is_claim):
    claims = extract_claims(f"**{heading}**\n\n{FIRST}")
    assert [claim.text for claim in claims] == [heading] * is_claim + [FIRST]


def test_label_is_the_subject_of_a_fragment():
    (claim,) = extract_claims("- **Repairs:** $12 million")
    assert (claim.subject, claim.text, claim.start) == ("Repairs", "$12 million", 15)


MARKDOWN_PIECES = [*"*_#>|`[]()\\\n\r\0 ", "**", "- ", "1. ", "\n\n", "<n>", "&lt;", "Ab.", "é: "]


@given(st.lists(st.sampled_from(MARKDOWN_PIECES), max_size=25).map("".join))
def test_offsets_are_inside_any_summary(summary):
    assert all(0 <= claim.start <= claim.end <= len(summary) for claim in extract_claims(summary))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$50m, $50 million, 50,000,000, fifty million or 0.05bn", [50_000_000] * 5),
        ("two hundred and five thousand", [205_000]),
        ("a five-year term, the 5th, the fifth, 5.0%", [5] * 4),
        ("twenty-one, twenty one, the twenty-first", [21] * 3),
        ("half a million, two dozen, a thousand", [500_000, 24, 1000]),
        ("$5 million two years ago", [5_000_000, 2]),
        ("two thousand and three thousand, one hundred and two hundred", [2000, 3000, 100, 200]),
        ("one two, ten and six", [1, 2, 10, 6]),
        ("in 2019, 300 left at 10:30", [2019, 300, "10:30"]),
    ],
)
def test_numbers_are_parsed_to_values(text, expected):
    assert [number.values[0] for number in find_numbers(text)] == expected


def test_numbers_take_the_spelling_of_the_source():
    claim = "25 divers earned $12,000,000, not $12bn, on the 25th."
    expected = "twenty-five divers earned $12 million, not $12bn, on the 25th."
    assert match_number_spelling(claim, SOURCE) == expected


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("Repairs cost $12,000,000 and took 25 divers.", 100),
        ("Repairs cost twelve million dollars.", 100),
        ("Repairs cost $12 billion.", 0),
        ("Repairs cost $12.", 0),
        ("One of them didn't amputate anything.", 100),
        ("## Key Takeaways\n1. **Total Cost:** Repairs cost $12m.", 100),
        ("The port reopened, said Ines Lindqvist.", 50),
        ("The port reopened, said ines lindqvist.", 50),
        ("the port reopened, said ines lindqvist.", 50),
        ("THE PORT REOPENED, SAID INES LINDQVIST.", 50),
        ("Lindqvist spoke.", 0),
    ],
)
def test_support_compares_values_and_ignores_case(prediction, expected):
    (record,) = score_records([{"source": SOURCE, "prediction": prediction}], metrics=["support"])
    assert record["scores"].get("support", 100) == expected


def test_words_of_another_language_are_not_names():
    row = {"source": "Le port de la ville est fermé pour une semaine à Brest."}
    (record,) = score_records([row | {"prediction": "Fermeture du bassin à Brest."}])
    assert record["scores"]["support"] == 100


def test_only_a_whole_sentence_with_its_antecedent_is_a_copy():
    assert is_copied_sentence("repairs cost $ 12 million", SOURCE)
    assert not is_copied_sentence("The port reopened on Friday.", SOURCE)
    assert not is_copied_sentence("Repairs cost $1.2 million.", SOURCE)
    assert is_copied_sentence("She thanked the twenty-five divers.", SOURCE, SECOND)
    assert not is_copied_sentence("She thanked the twenty-five divers.", SOURCE, "Ana Ruiz spoke.")


def test_evidence_is_compact_and_includes_an_antecedent():
    source = "Farmers talked about their harvest. " * 500 + SOURCE
    assert select_compact_evidence("Storms closed the harbor.", source) == SOURCE[:32]
    assert select_compact_evidence("She thanked the twenty-five", source).startswith(SECOND)
    chunks = select_chunks("Storms closed the harbor.", source, 100)
    assert (len(chunks), chunks[0]) == (3, SOURCE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SOURCE, True),
        ("Rain.", True),
        ("Pt 67 y/o male. Chest pain, dyspnea. BP 150/90. Plan: aspirin, heparin drip. " * 5, True),
        ("José Mourinho left Málaga on Monday.", True),
        ("Edwin van der Sar joins Ajax", True),
        ("Der Hafen ist seit Freitag wieder geöffnet, sagte die Stadt.", False),
        ("El puerto de la ciudad abrió el viernes.", False),
        ("Satama avattiin perjantaina myrskyn jälkeen, kertoi kaupunki tänään.", False),
        ("Порт снова открылся в пятницу.", False),
        ("港口于周五重新开放。", False),
    ],
)
def test_language_detection(text, expected):
    assert is_english(text) == expected
