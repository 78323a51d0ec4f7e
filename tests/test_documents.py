"""Reading PDF, Word, HTML and Markdown files, and several inputs at once."""

import gzip
import zipfile
from pathlib import Path

import pytest

import sumtool
from sumtool.text.segmentation import split_sentences
from tests.cli import format_jsonl, run_cli
from tests.document_files import ENCRYPTION_ENTRIES, build_docx, build_pdf, build_run

PARAGRAPHS = [
    "The council closed the old bridge on Monday, after engineers found cracks in two of its "
    "piers. Repairs will cost £4 million and take until the end of the year.",
    "Buses will use the ring road instead, which adds twenty minutes to the journey. The café "
    "beside the bridge expects to lose half of its customers.",
]
ARTICLE = "".join(f"<p>{text}</p>" for text in PARAGRAPHS)


def write_files(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_lines(name, content):
    write_files({name: content})
    (record,) = sumtool.load(name)
    return record["source"].split("\n")


def read_ids(source):
    return [record["id"] for record in sumtool.load(source)]


def test_pdf_paragraphs_lose_their_wrapping_hyphenation_and_running_lines():
    bodies = [
        [
            "1 Findings",
            "The management of the port reported a loss, and the new manage-",
            "ment blamed the weather, the long-term lease and the council of",
            "Dover. It asked for a review.",
            "The review found that the lease was sound, although every long-",
            "term contract of that kind has a cost, which the auditors have esti-",
        ],
        ["mated at £4 million.", "• Raise the fees", "• Sell the cranes"],
        ["The board agreed to both proposals."],
    ]
    pages = [["Annual report 2024", *body, f"Page {n} of 9"] for n, body in enumerate(bodies, 5)]
    assert read_lines("a.pdf", build_pdf(pages)) == [
        "1 Findings",
        "The management of the port reported a loss, and the new management blamed the weather, "
        "the long-term lease and the council of Dover. It asked for a review.",
        "The review found that the lease was sound, although every long-term contract of that "
        "kind has a cost, which the auditors have estimated at £4 million.",
        "• Raise the fees",
        "• Sell the cranes",
        "The board agreed to both proposals.",
    ]


def test_pdf_lines_that_are_the_whole_content_are_not_running_lines():
    assert read_lines("a.pdf", build_pdf([["Paid."]] * 3)) == ["Paid."] * 3


def test_scanned_pages_among_others_are_reported(capfd):
    assert read_lines("a.pdf", build_pdf([["The bridge is shut."], None])) == [
        "The bridge is shut."
    ]
    assert "left out 1 page with an image and no text (2)" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", build_pdf([None, None]), "a scan, with no text layer"),
        ("a.pdf", build_pdf([[]]), "contains no text"),
        ("a.pdf", build_pdf([["Secret"]], ENCRYPTION_ENTRIES), "encrypted"),
        ("a.pdf", build_pdf([["One"], ["Two"]])[:-10], "damaged"),
        ("a.pdf", b"<html>Not found</html>", "not a PDF"),
        ("a.pdf", b"", "not a PDF"),
        ("a.docx", build_docx("<w:p/>")[:-30], "damaged"),
        ("a.docx", build_docx("<w:p/>"), "contains no text"),
        ("a.docx", b"\xd0\xcf\x11\xe0" + bytes(99), "password-protected"),
        ("a.html", b"<div id=app></div><script>render()</script>", "save it from a browser"),
        ("a.html", "<p>café au lait</p>".encode("cp1252"), "--encoding"),
        ("a.doc", b"", "does not read .doc"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_document_names_the_file_and_the_cause(name, content, cause):
    with pytest.raises(sumtool.InputError, match=f"{name}.*{cause}"):
        read_lines(name, content)


def test_word_file_reads_as_with_its_changes_accepted():
    cells = [f"<w:tc><w:p>{build_run(text)}</w:p></w:tc>" for text in ("Item", "Cost", "Piers", 3)]
    body = f"""
        <w:p><w:pPr><w:pStyle w:val="TOC1"/></w:pPr>{build_run("Costs 2")}</w:p>
        <w:p>{build_run("The plan was ")}
          <w:del><w:r><w:delText>rejected</w:delText></w:r></w:del>
          <w:ins>{build_run("appro")}{build_run("ved.", "<w:b/>")}</w:ins>
          {build_run("Do not publish.", "<w:vanish/>")}{build_run("Old text.", "<w:strike/>")}
          <w:r><w:footnoteReference w:id="1"/></w:r></w:p>
        <w:tbl><w:tr>{"".join(cells[:2])}</w:tr><w:tr>{"".join(cells[2:])}</w:tr></w:tbl>
        <w:p>{build_run("10")}{build_run(6, '<w:vertAlign w:val="superscript"/>')}</w:p>"""
    assert read_lines("a.docx", build_docx(body, "By six votes.")) == [
        "The plan was approved.",
        "Item | Cost",
        "Piers | 3",
        "10^6",
        "By six votes.",
    ]


def test_web_page_loses_its_boilerplate():
    page = f"""<html><head><title>Town News</title><style>p {{}}</style></head><body>
        <nav><a href="/">Home</a></nav><div class="cookie-banner">We use cookies.</div>
        <article><h1>Bridge shut</h1>{ARTICLE}<p hidden>Draft</p>
        <p>It was built<sup><a href="#note">[1]</a></sup> in <b>1</b>890 &amp; never\nrepaired.</p>
        </article><aside><a href="/a">Most read</a></aside><footer>© Town News</footer>"""
    expected = ["Bridge shut", *PARAGRAPHS, "It was built in 1890 & never repaired."]
    assert read_lines("a.html", page) == expected


@pytest.mark.parametrize("class_name", ["share-price", "related-party", "social-impact"])
def test_sentence_of_an_article_is_kept_whatever_its_class(class_name):
    sentence = "The shares fell 40% after the fraud."
    page = f"""<article>{ARTICLE}<div class="{class_name}"><p>{sentence}</p></div>
        <div class="comment-list"><p>The mayor stole all of the money.</p></div>
        <div class="related"><p><a href="/a">Is the ferry safe to take?</a></p></div></article>"""
    assert read_lines("a.html", page) == [*PARAGRAPHS, sentence]


def test_short_web_page_keeps_its_structure():
    page = """<header><a href="/">Logo</a></header><main><h1>Results</h1><p>Sales rose.</p>
        <ul><li>North <b>up</b></li></ul><table><tr><td>A<td><tr><td>1<td><p>2</table></main>"""
    assert read_lines("a.html", page) == ["Results", "Sales rose.", "North up", "A |", "1 | 2"]


@pytest.mark.parametrize(
    ("declared", "actual"), [("iso-8859-1", "cp1252"), ("iso-8859-1", "utf-8"), ("utf-8", "utf-16")]
)
def test_web_page_encodings(declared, actual):
    page = f'<meta charset="{declared}">{ARTICLE}'
    assert read_lines("a.htm", page.encode(actual)) == PARAGRAPHS


def test_markdown_loses_its_markup_and_front_matter():
    text = (
        "---\ntitle: Notes\n---\n# Plan\n\nThe **bridge** in\n[Dover](https://example.org) is "
        "~~open~~ shut.\x1b<!-- check -->\n\n![map](a.png)\n\n- One\n- Two\n\n"
        "| Item | Note | Cost |\n|-|-|-|\n| Piers | | 3 |\n\n```\na = 1\nb = 2\n```\n"
    )
    assert read_lines("a.md", "\ufeff" + text.replace("\n", "\r\n")) == [
        *("Plan", "The bridge in Dover is shut.", "One", "Two"),
        *("Item | Note | Cost", "Piers | | 3", "a = 1", "b = 2"),
    ]


def test_unclosed_tag_in_markdown_is_text():
    text = "Avoid <script> and <s>, says <b>Ana</b>.<br>Use List<String>.\n\nThe end."
    expected = ["Avoid <script> and <s>, says Ana.", "Use List<String>.", "The end."]
    assert read_lines("a.md", text) == expected


def test_directory_of_documents_is_read_beside_a_spreadsheet_but_not_beside_records():
    write_files(
        {
            "reports/a.pdf": build_pdf([["One."]]),
            "reports/a.html": ARTICLE,
            "reports/a_files/frame.html": "<p>Advertisement</p>",
            "reports/training/b.md.gz": gzip.compress(b"Two."),
            "reports/c.txt": "Three.",
            "reports/README.md": "About",
            "reports/budget.csv": "item,cost\npiers,3\n",
        }
    )
    expected = ["a.html", "a.pdf", "c", "training/b.md"]
    with zipfile.ZipFile("reports.zip", "w") as archive:
        for path in sorted(Path("reports").rglob("*")):
            archive.write(path, path.relative_to("reports"))
    assert read_ids("reports") == read_ids("reports.zip") == expected
    write_files({"reports/data.jsonl": format_jsonl([{"id": "row", "text": "Four."}])})
    Path("reports/budget.csv").unlink()
    assert read_ids("reports") == ["row"]


def test_several_inputs_are_one_stream_with_distinct_ids():
    rows = format_jsonl([{"text": "Row."}])
    write_files({"x/a.md": "One.", "y/a.md": "Two.", "a.jsonl": rows, "b.jsonl": rows})
    assert read_ids(["x", Path("y/a.md"), "a.jsonl", "b.jsonl"]) == ["x/a.md", "y/a.md", "3", "4"]
    flags = ["--extractive", "lead-1", "-o", "y/a.md"]
    run_cli("decode", "x", "y/a.md", *flags).assert_error("is also an input")


def test_text_format_has_headings_and_no_control_sequences():
    write_files({"a.txt": "The \x1b[2J bridge \x9b is shut. It rained.", "b.md": "Buses run."})
    result = run_cli("decode", "a.txt", "b.md", "--extractive", "lead-1", "--format", "text")
    assert result.stdout == (
        "==> a <==\nThe \\x1b[2J bridge \\x9b is shut.\n\n==> b.md <==\nBuses run.\n"
    )


def test_plain_text_on_stdin_needs_its_flag():
    text = "The bridge is shut. It rained.\n"
    run_cli("decode", stdin=text).assert_error("--text")
    run_cli("decode", "--text", "--extractive", "lead-1", "-o", "summary.txt", stdin=text)
    assert Path("summary.txt").read_text() == "The bridge is shut.\n"


def test_sentences_are_split_by_the_rules_of_their_language():
    german = ["Am 3. Oktober ist der Tag der Deutschen Einheit.", "Er ist ein Feiertag."]
    english = ["The team finished the season ranked 3.", "Nobody was pleased with that."]
    for sentences in german, english:
        assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    "paths",
    [["train/a.txt", "test/a.txt"], ["train/a.md", "test/a.md"], ["news_test/a.txt"]],
)
def test_document_beside_split_directories_changes_no_record(paths):
    write_files({f"corpus/{path}": f"Text of {path}." for path in paths})
    expected = list(sumtool.load("corpus"))
    assert all("split" in record for record in expected)
    write_files({"corpus/CHANGELOG.md": "Changes.", "corpus/docs/paper.pdf": build_pdf([["One."]])})
    result = run_cli("load", "corpus")
    assert result.lines == expected
    assert "skipped 2 files" in result.stderr


@pytest.mark.parametrize("tag", ["script", "style", "title", "TEXTAREA"])
def test_markdown_line_that_starts_with_unclosed_tag_is_text(tag):
    text = f"Intro.\n\n<{tag}> tags are blocked.\n\n# Important *rest*."
    assert read_lines("a.md", text) == ["Intro.", f"<{tag}> tags are blocked.", "Important rest."]


def test_markdown_script_block_is_dropped():
    assert read_lines("a.md", "One.\n\n<script>\nrun()\n\n</script>\n\nTwo.") == ["One.", "Two."]
