"""Web pages and Markdown, and the conversion of HTML to text that Word files use too."""

import codecs
import io
import re
import unicodedata
import warnings
from contextlib import suppress
from dataclasses import replace
from html import escape
from typing import Any

from sumtool.data.files import File, Rows
from sumtool.errors import InputError

_BLOCK_TAGS = frozenset(
    """address article blockquote br caption dd details div dl dt figcaption figure h1 h2 h3 h4 h5
    h6 header hr li main ol p pre section summary table td th tr ul""".split()  # noqa: SIM905
)
# A longer row is taken for page layout, and keeps its paragraphs.
_MAX_TABLE_ROW_CHARACTERS = 1000
_MAX_INLINE_TOKENS = 100
_MIN_PROSE_CHARACTERS = 150
# The end of a line of at least five words, or of a sentence of a script without spaces.
_SENTENCE = re.compile(r"(?:(?: \S+){4}[.!?]|。)[\"'”’)]*$")
_MAX_SEARCHED_CHARACTERS = 100_000
# What a reader does not see or what was struck out, and the links to and from footnotes.
_NON_TEXT_XPATH = """
    //head | //script | //style | //template | //noscript | //svg | //del | //s | //strike
    | //body//*[@hidden or contains(translate(@style, ' ', ''), 'display:none')]
    | //sup[a[contains(@href, '#')]] | //a[starts-with(@href, '#') and (.='↑' or .='¶')]
"""
_NAVIGATION_XPATH = """
    //nav | //button | //select | //dialog | //footer[not(ancestor::blockquote)]
    | //*[@role='navigation' or @role='banner' or @role='contentinfo' or @role='dialog']
    | //header[not(ancestor::article or ancestor::main or .//h1)]
    | //body//*[@id='comments' or @class='comments' or @id='sidebar' or @class='sidebar']
"""
_LANDMARK_XPATH = "//article[not(ancestor::article)] | //main[not(.//article)] | //*[@role='main']"
# A paragraph of an article with text outside links, unless it is marked as something else.
_ARTICLE_PARAGRAPH_XPATH = """
    //article[not(ancestor::article)]//*[self::p or self::div[not(.//p or .//div)]]
    [text()[normalize-space()]]
    [not(ancestor-or-self::*[ancestor::article][
        self::aside or self::form or self::article or contains(@class, 'comment')
        or contains(@class, 'cookie') or contains(@class, 'newsletter')
    ])]
"""
# Without its closing tag, each of these would hide or garble the rest of a document.
_RAW_TEXT_TAG = re.compile(
    r"<(script|style|title|textarea|template|noscript|iframe|noframes|svg|head)(?![\w-])",
    re.IGNORECASE,
)
_CLOSING_TAG = re.compile(r"</([a-zA-Z]+)\s*>")
_DECLARED_CHARSET = re.compile(rb"<meta[^>]{1,200}charset\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+)[ \t]*\n(?=[\w-]+ ?[:=]).*?\n\1[ \t]*$", re.S | re.M)
# Terminal colour codes, control characters, soft hyphens and zero-width spaces.
_INVISIBLE_CHARACTER = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u200b\ufeff]"
)
_LIGATURE = re.compile(r"[\ufb00-\ufb06]")


def read_html(file: File) -> Rows:
    """Yield the main text of a web page, without its navigation, comments and other boilerplate."""
    with warnings.catch_warnings(action="ignore"):  # urllib3 warns that it lacks SOCKS support.
        import trafilatura

    page = parse_html(_decode_page(file), file)
    for element in page.xpath(_NAVIGATION_XPATH):
        element.drop_tree()
    lines = _extract_lines(page)
    # trafilatura can drop real paragraphs, so prose is always kept within the page's landmarks.
    landmarks = page.xpath(_LANDMARK_XPATH)
    inner_lines = [line for root in landmarks for line in _extract_lines(root)] or lines
    kept_lines = {line for line in inner_lines if len(line) >= _MIN_PROSE_CHARACTERS}
    for paragraph in page.xpath(_ARTICLE_PARAGRAPH_XPATH):
        kept_lines.update(filter(_SENTENCE.search, _extract_lines(paragraph)))
    kept_lines.update(line for title in page.iter("h1") for line in _extract_lines(title))
    if article := trafilatura.extract(page, favor_recall=True, include_comments=False):
        # It keeps the lines of a long page, but may join those of a short one.
        article_lines = set(map(_squash_text, article.split("\n")))
        opening = _squash_text(article[:_MAX_SEARCHED_CHARACTERS])
        lines = [
            line
            for line, key in zip(lines, map(_squash_text, lines), strict=True)
            if line in kept_lines or key in article_lines or key in opening
        ]
    text = "\n".join(lines)
    yield build_document_row(file, text, "If scripts build the page, save it from a browser.")


def read_markdown(file: File) -> Rows:
    """Yield the text of a Markdown file, without its markup and front matter."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.add_render_rule("html_inline", _render_inline_tag)
    parser.block.ruler.at(
        "html_block", _parse_html_block, {"alt": ["paragraph", "reference", "blockquote"]}
    )
    markup = parser.render(_FRONT_MATTER.sub("", file.read_text()))
    yield build_document_row(file, extract_text(parse_html(markup, file)))


def parse_html(markup: str, file: File) -> Any:
    """Return the lxml tree of `markup`, which was read from `file`, without invisible content."""
    from lxml import html

    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    markup = _INVISIBLE_CHARACTER.sub("", markup)
    # A browser also shows what follows the closing tags.
    markup = re.sub(r"(?i)</(body|html)\s*>", "", markup) + "<p></p>"
    tree = html.document_fromstring(markup.encode(errors="replace"), parser)
    for error in parser.error_log.filter_from_fatals():
        raise InputError(f"{file.name}: the markup cannot be parsed ({error.message.strip()})")
    for element in tree.xpath(_NON_TEXT_XPATH):
        element.drop_tree()
    for element in tree.iter("sup"):
        if re.fullmatch(r"[-−]?\d+", element.text or ""):  # 10^6 must not become 106.
            element.text = f"^{element.text}"
    return tree


def extract_text(root: Any) -> str:
    """Return the text under `root`, with a line for each paragraph, list item or table row."""
    from lxml import etree

    parts: list[str] = []
    preformatted_depth = 0
    walker = etree.iterwalk(root, events=("start", "end"))
    for event, element in walker:
        is_start = event == "start"
        if element.tag == "pre":
            preformatted_depth += 1 if is_start else -1
        if element.tag in _BLOCK_TAGS:
            parts.append("\n")
        text = (element.text if is_start else element is not root and element.tail) or ""
        if is_start and element.tag == "tr" and element.find(".//tr") is None:
            row = " | ".join(map(extract_text, element))
            if len(row) <= _MAX_TABLE_ROW_CHARACTERS:
                text = row if row.strip("| \n") else ""
                walker.skip_subtree()
        parts.append(text if preformatted_depth else re.sub(r"\s+", " ", text))
    return "".join(parts)


def build_document_row(file: File, text: str, hint: str = "") -> tuple[str, dict[str, str]]:
    """Return the location and the row of a document, with its characters and spacing normalized.

    Args:
        file: The document's file.
        text: Its text, with a line for each paragraph.
        hint: A sentence to append to the error for a document without text.
    """
    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = unicodedata.normalize("NFC", _INVISIBLE_CHARACTER.sub("", text))
    source = "\n".join(_split_lines(text))
    if not source and hint:
        raise InputError(f"{file.name}: the file contains no text. {hint}")
    return file.name, {"id": file.document_id, "source": source}


def _parse_html_block(state: Any, start_line: int, end_line: int, silent: bool) -> bool:
    """A line that opens an element of raw text starts a paragraph if the element never ends."""
    from markdown_it.rules_block import html_block

    start = state.bMarks[start_line] + state.tShift[start_line]
    if tag := _RAW_TEXT_TAG.match(state.src, start):
        if "closing_tag_offsets" not in state.env:
            matches = _CLOSING_TAG.finditer(state.src)
            state.env["closing_tag_offsets"] = {m[1].lower(): m.start() for m in matches}
        if state.env["closing_tag_offsets"].get(tag[1].lower(), -1) < start:
            return False
    return html_block(state, start_line, end_line, silent)


def _render_inline_tag(_renderer: Any, tokens: list[Any], index: int, *_: Any) -> str:
    """A tag that its paragraph never closes is text. As markup, <script> would hide the rest."""
    tag = tokens[index].content
    name = re.match(r"<(?!(?:br|img|wbr)\b)([\w-]+)", tag, re.IGNORECASE)
    is_unclosed = name and all(
        token.content != f"</{name[1]}>" for token in tokens[index : index + _MAX_INLINE_TOKENS]
    )
    return escape(tag) if is_unclosed else tag


def _split_lines(text: str) -> list[str]:
    return list(filter(None, (" ".join(line.split()) for line in text.split("\n"))))


def _extract_lines(root: Any) -> list[str]:
    return _split_lines(extract_text(root))


def _squash_text(text: str) -> str:
    """Keep only letters and digits, since trafilatura has its own spacing and markers."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", text))


def _decode_page(file: File) -> str:
    """A page that is not in the encoding of `file` is read in the one that it declares."""
    content = file.read_bytes()
    try:
        return replace(file, stream=io.BytesIO(content)).read_text()
    except InputError as error:
        if declared := _DECLARED_CHARSET.search(content):
            with suppress(LookupError, UnicodeError):
                encoding = codecs.lookup(declared[1].decode()).name
                # The HTML standard reads these two labels as Windows-1252.
                return content.decode("cp1252" if encoding in ("iso8859-1", "ascii") else encoding)
        raise error
