"""The HTML report, tested in a headless browser."""

import base64
import gzip
import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

import sumtool as api
from sumtool.reporting import examples
from sumtool.reporting.highlighting import highlight_summary
from tests.cli import format_jsonl, run_cli

INJECTION = "</script><img src=x onerror=document.title='injected'> {{7*7}} $x^$"
SOURCE = "Heavy rain shut the old bridge on Monday. Ana Ruiz said so."
OUTPUTS = [  # topic, split, reference, the first system, the second
    ("rain", "test", "Rain shut the bridge.", "Nothing happened.", "Rain shut the bridge."),
    ("mayor", "test", "Ana Ruiz spoke.", "Ana Ruiz spoke.", "A man, Bo Lind, spoke."),
    (INJECTION, "validation", INJECTION, INJECTION, INJECTION),
    *[(f"filler {n}", "test", "It rained.", "It rained.", "It rained.") for n in range(30)],
]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory, pretrained_run):
    report_directory = tmp_path_factory.mktemp("report")
    api.irl(pretrained_run.line["path"], out=report_directory / "_<b>$x^$", max_steps=3)
    for system, column in (("plain", 3), (INJECTION, 4)):
        records = [
            {
                "id": n,
                "topic": row[0],
                "split": row[1],
                "reference": row[2],
                "source": SOURCE + INJECTION,
            }
            | {"negative": "Other news.", "prediction": row[column], "system": system}
            for n, row in enumerate(OUTPUTS)
        ]
        (report_directory / f"{column}.jsonl").write_text(format_jsonl(records))
    inputs = [pretrained_run.line["path"], "_<b>$x^$", "3.jsonl", "4.jsonl"]
    assert (
        run_cli("report", *inputs, "-o", "report.html", "--plots=plots", cwd=report_directory).lines
        == []
    )
    return report_directory


@pytest.fixture
def page(browser, report_directory):
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text))
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or errors.append(r.url)
    )
    page.goto((report_directory / "report.html").as_uri())
    expect(page.locator("#status")).to_have_text("33 of 33 records")
    yield page
    assert errors == []
    page.close()


def get_topics(page):
    return page.locator("article h3").all_inner_texts()


def test_page_shows_plots_and_paired_scores(page):
    assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth > 0)") == [True] * 4
    assert "p=" in page.locator("#scores").inner_text()
    assert len(get_topics(page)) == 20
    page.click("#more")
    assert len(get_topics(page)) == 33
    expect(page.locator("#more")).to_be_hidden()


def test_examples_can_be_filtered_and_sorted(page):
    for order, first in (("win", "rain"), ("loss", "mayor"), ("lowest", "mayor")):
        page.select_option("[name=order]", order)
        assert get_topics(page)[0] == first
    page.select_option("[name=order]", "")
    page.check("[name=differs]")
    assert get_topics(page) == ["rain", "mayor"]
    page.check("[name=unsupported]")
    assert get_topics(page) == ["mayor"]
    assert page.locator("article .unsupported").all_inner_texts() == ["Bo", "Lind"]
    page.select_option("[name=system]", "plain")
    assert get_topics(page) == []
    page.uncheck("[name=unsupported]")
    page.fill("[name=search]", "NOTHING rain")
    assert get_topics(page) == ["rain"]
    assert page.locator("article .copied").all_inner_texts() == ["Rain shut the"] * 2
    expect(page.locator("#status")).to_have_text("1 of 33 records")


def test_input_text_is_escaped(page):
    page.select_option("[name=split]", "validation")
    assert get_topics(page) == [INJECTION]
    assert INJECTION in page.locator("#scores").inner_text()
    assert "_<b>$x^$" in page.locator("#runs").inner_text()
    assert (page.title(), page.locator("img").count()) == ("sumtool report", 4)


def test_plots_are_saved_as_svg_and_pdf(report_directory, pretrained_run):
    names = {"weights", "features", "training", "validation"}
    assert {path.stem for path in (report_directory / "plots").iterdir()} == names
    texts = {
        text.strip()
        for text in ElementTree.parse(report_directory / "plots/validation.svg")
        .getroot()
        .itertext()
    }
    assert texts >= {"_<b>$x^$", "warm", "the references", "novelty"}
    api.report(pretrained_run.line["path"], plots="pdf", plot_format="pdf")
    assert Path("pdf/training.pdf").read_bytes().startswith(b"%PDF")


def test_unfinished_run_is_reported(pretrained_run):
    shutil.copytree(
        pretrained_run.line["path"],
        "live",
        ignore=shutil.ignore_patterns("checkpoints", "run.json"),
    )
    os.truncate("live/log.jsonl", Path("live/log.jsonl").read_bytes().index(b'{"step":4,') + 9)
    assert "3, not finished" in api.report("live")
    Path("live/log.jsonl").unlink()
    assert "0, not finished" in api.report("live")


def test_page_omits_parent_directories_and_overwrites_no_input(pretrained_run, report_directory):
    shutil.copytree(pretrained_run.line["path"], "copy/warm")
    html = api.report([pretrained_run.line["path"], "copy/warm"])
    assert "<th>copy/warm</th>" in html
    assert str(report_directory.parent) not in html
    run_cli("report", "3.jsonl", "-o", "./3.jsonl", cwd=report_directory).assert_error(
        "is also an input"
    )


def test_no_sources_omits_source_texts(browser):
    records = [{"source": SOURCE, "prediction": "Rain."}]
    for sources in (True, False):
        Path("a.html").write_text(api.report(records, sources=sources), "utf-8")
        page = browser.new_page()
        page.goto(Path("a.html").resolve().as_uri())
        expect(page.locator("#status")).to_have_text("1 of 1 records")
        assert ("old bridge" in page.locator("article").text_content()) == sources


@given(
    st.lists(st.sampled_from([*SOURCE.split(), "3.5", "Мост", "Bo", "😀", "é_", "\n"]), max_size=20)
)
def test_highlighting_preserves_every_character(tokens):
    summary = " ".join(tokens)
    assert "".join(text for text, _ in highlight_summary(summary, SOURCE + " 3")) == summary


def test_highlighting_removes_markup_and_keeps_unknown_tokens():
    segments = highlight_summary("<pad> Rain shut the <unk> bridge.<n>It fell.</s>", SOURCE)
    assert segments == [("Rain shut the", "copied"), (" <unk> bridge.\nIt fell.", "")]


def test_long_sources_are_truncated_equally_and_highlighted_whole(monkeypatch):
    monkeypatch.setattr(examples, "_MAX_SOURCE_CHARACTERS", 100)
    sources = ["Short.", *(f"{index} {SOURCE * 3} The very end." for index in range(9))]
    html = api.report([{"source": source, "prediction": "the very end"} for source in sources])
    data = read_page_data(html)
    assert data["sources"] == ["Short.", *(f"{text[:10]}… [truncated]" for text in sources[1:])]
    assert data["examples"][1]["outputs"]["0"]["text"] == [["the very end", "copied"]]


@pytest.fixture
def scored_records(checker_model):
    """Scored records, in which one sentence of the second is made unsupported."""
    rows = [
        {"id": topic, "topic": topic, "source": f"{SOURCE} {INJECTION}", "prediction": prediction}
        for topic, prediction in (
            ("true", "Ana Ruiz said so."),
            ("false", "<pad> 😀 Ana Ruiz said so.<n>A man, Bo, shut the old bridge."),
        )
    ]
    records = list(
        api.score_records(rows, metrics=["consistency"], consistency_model=checker_model)
    )
    first, second = records[1]["sentences"]
    first |= {"supported": True}
    second |= {"supported": False, "probability": 0.07, "evidence": INJECTION}
    records[1]["scores"]["min_consistency"] = 7
    return records


def test_stored_verdicts_are_marked_filtered_and_sorted(browser, scored_records):
    Path("a.html").write_text(api.report(scored_records), "utf-8")
    page = browser.new_page()
    page.goto(Path("a.html").resolve().as_uri())
    expect(page.locator("#status")).to_have_text("2 of 2 records")
    page.select_option("[name=order]", "flagged")
    assert get_topics(page) == ["false", "true"]
    page.check("[name=flagged]")
    assert get_topics(page) == ["false"]
    sentence = "A man, Bo, shut the old bridge."
    assert "".join(page.locator("article .flagged").all_inner_texts()) == sentence
    assert page.locator(".verdict summary").inner_text() == f"Unsupported (7%): {sentence}"
    assert page.locator(".verdict blockquote").inner_text() == INJECTION


def read_page_data(html):
    return json.loads(gzip.decompress(base64.b64decode(re.search(r'stream">(.*?)<', html)[1])))


def test_no_sources_omits_evidence(scored_records):
    output = read_page_data(api.report(scored_records, sources=False))["examples"][1]["outputs"][
        "0"
    ]
    assert [sentence["evidence"] for sentence in output["flagged"]] == [""]


@pytest.mark.parametrize(
    "change", [{"prediction": "Rain."}, {"source": "Rain."}, {"sentences": [1]}, {"scores": "1"}]
)
def test_outdated_scores_are_not_reused(scored_records, change):
    scored_records[0] |= change
    assert "consistency" not in read_page_data(api.report(scored_records))["metrics"]


def test_scores_of_another_protocol_are_recomputed(scored_records, checker_model):
    flags = {"metrics": ["consistency"], "consistency_model": checker_model}
    for protocol, is_reused in (("auto", True), ("nli", False)):
        data = read_page_data(api.report(scored_records, consistency_protocol=protocol, **flags))
        assert (data["examples"][1]["outputs"]["0"]["scores"]["min_consistency"] == 7) == is_reused


def test_systems_of_one_input_are_matched_by_their_texts():
    rows = [
        {"system": system, "source": source, "prediction": f"{system}: {source}"}
        for system, sources in (("a", ["Cats sleep.", "Stocks fell."]), ("b", ["Stocks fell."]))
        for source in sources
    ]
    examples = read_page_data(api.report(rows))["examples"]
    assert [list(example["outputs"]) for example in examples] == [["0"], ["0", "1"]]


def test_page_omits_the_directories_of_inputs_and_models(scored_records, checker_model):
    paths = [Path(name, "test.jsonl").absolute() for name in ("mle", "irl")]
    for path in paths:
        path.parent.mkdir()
        path.write_text("".join(json.dumps(record) + "\n" for record in scored_records))
    page = api.report(paths)
    assert "irl/test.jsonl" in page
    assert f"consistency:{Path(checker_model).name}," in page
    assert str(Path.cwd().parent) not in page
