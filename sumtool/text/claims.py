"""Extraction of the sentences of a summary that state something, without their formatting."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from sumtool.text.markup import mask_markup
from sumtool.text.segmentation import split_sentences

# Text without any of these is not parsed, which is 20 times faster.
_MARKDOWN_SYNTAX = re.compile(r"[*_#`>\[|~&\\]|^[ \t]*(?:[-+=]|\d+[.)]\s)", re.MULTILINE)
# Chat models enclose a whole answer in a code fence, and use bullets that Markdown lacks.
_FENCE = re.compile(r"^ *(?:```|~~~)[\w-]* *$", re.MULTILINE)
_BULLET = re.compile(r"^( *)[•◦▪‣●·–—](?= )", re.MULTILINE)
_TOKEN = re.compile(r"\w+|\S")
_WORD_CHARACTER = re.compile(r"[^\W_]")
_LABEL_SEPARATOR = re.compile(r"\s*(?::|[-–—]\s)\s*")
# A longer heading or label is a statement.
_MAX_HEADING_WORDS, _MAX_LABEL_WORDS = 12, 5
# So is one with an amount, a pronoun as its subject, or a verb: "Mayor Arrested in May". The listed
# verbs are common in headlines, and are rarely nouns.
_HEADLINE_VERBS = (
    "accuses|admits|agrees|announces|approves|becomes|buys|confirms|denies|dies|fails|gets"
    "|gives|kills|loses|makes|opens|quits|rejects|resigns|says|sells|steals|sues|takes|warns"
    "|broke|fell|gave|said|shot|sold|stole|told|took|won"
)
_HEADING_STATEMENT = re.compile(
    r"[$£€¥₹]\d|\d%|^\W*(?:he|she|they|we|(?-i:[Ii]t)) \w|(?<=\w )(?<!and )(?<!the )(?<!of )"
    r"(?<!on )(?:(?:is|are|was|were|has|have|had|will|[a-z]{2,30}[a-df-z]ed) \w"
    rf"|(?:{_HEADLINE_VERBS})\b)",
    re.IGNORECASE,
)
_QUESTION_HEADING = re.compile(r"\W*(?:what|why|how|who|when|where)\b", re.IGNORECASE)
# After a label, a shorter text is a fragment whose subject is the label.
_MIN_SENTENCE_WORDS = 4

_GREETING = (
    r"(?:sure(?: thing)?|certainly|of course|absolutely|ok(?:ay)?|alright|no problem|got it"
    r"|(?:hello|hi|hey)(?: there)?|(?:great|good) question|thanks|thank you|(?:best )?regards)"
)
_SUMMARY_NOUN = (
    r"(?:summary|overview|recap|rundown|breakdown|synopsis|tl;?dr|takeaways?|highlights"
    r"|(?:key|main|bullet) (?:points|facts|ideas))"
)
_INTRODUCTION = (
    rf"(?:{_GREETING}[,!] )?(?:here|below|the following|this)(?:['’]s| is| are) "
    rf"(?:[\w,-]+ ){{0,5}}{_SUMMARY_NOUN}\b"
)
_NON_CLAIM = re.compile(
    rf"""(?:{_GREETING}|\(?\d\d?|\(?word count: \d+(?: words)?|\(\d+ words
    |{_INTRODUCTION}(?!.*\b(?:how|why)\b)[^:]{{0,100}}
    |(?:{_GREETING}[,!] )?(?:i(?:['’]d| would|['’]m| am)(?: be)? )?(?:happy|glad) to
        (?: help| summari[sz]e).{{0,60}}
    |(?:i )?hope (?:this|that)(?: summary)? (?:help|(?:is|was) (?:help|use)ful).{{0,80}}
    |(?:if you.{{0,80}})?(?:please |just )?(?:let me know|feel free to (?:ask|reach|let)).{{0,100}}
    |(?:would you like|do you want me|is there anything else).{{0,100}}\?
    |(?:thanks|thank you) for (?:reading|asking|sharing).{{0,40}}
    )[\W_]*""".replace("\n        ", "").replace("\n    ", ""),
    re.IGNORECASE,
)
_NON_CLAIM_PREFIX = re.compile(
    rf"(?:{_INTRODUCTION}[^:]{{0,100}}:|(?:\w+ )?{_SUMMARY_NOUN}:|\(?\d\d?\)|\(?[a-z]\))\s+",
    re.IGNORECASE,
)


class Claim(NamedTuple):
    """A sentence of a summary.

    Attributes:
        text: The sentence without formatting.
        start: The offset of its first character in the summary.
        end: The offset after its last character.
        subject: The bold label before a sentence fragment, as in `**Budget:** $5 million`.
    """

    text: str
    start: int
    end: int
    subject: str = ""


class _Block(NamedTuple):
    """The plain text of a paragraph, list item, table row or heading that starts at `offset`."""

    text: str
    offset: int
    label: str = ""
    is_heading: bool = False


def extract_claims(summary: str) -> list[Claim]:
    """Return the sentences of `summary`, which may be Markdown.

    Headings, list markers, bold labels, greetings and sign-offs are omitted. A summary that has
    only headings is a headline, and its headings are returned.
    """
    text = mask_markup(summary).replace("\r", " ")
    text = _BULLET.sub(r"\1-", text)
    if _MARKDOWN_SYNTAX.search(text):
        blocks = list(_parse_blocks(_FENCE.sub(lambda match: " " * len(match[0]), text)))
    else:
        blocks = [_Block(text, 0)]
    body = [block for block in blocks if not block.is_heading]
    return [claim for block in body or blocks for claim in _split_block(block, text)]


@cache
def _build_parser() -> Any:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "reference"])


def _parse_blocks(text: str) -> Iterator[_Block]:
    line_offsets = list(accumulate((len(line) + 1 for line in text.split("\n")), initial=0))
    tokens = _build_parser().parse(text)
    cells: list[str] = []
    for index, token in enumerate(tokens):
        if token.type == "fence":
            yield _Block(token.content, line_offsets[token.map[0]])
        elif token.type == "tr_open":
            row_offset, cells = line_offsets[token.map[0]], []
        elif token.type == "tr_close":
            yield _Block(", ".join(filter(None, cells)), row_offset)
        elif token.type == "inline" and (parent := tokens[index - 1].tag) == "td":
            cells.append(_join_text(token.children))
        elif token.type == "inline" and parent != "th":
            line_index = token.map[0]
            for line, children in _split_labelled_lines(token.content, token.children):
                offset = line_offsets[line_index]
                offset = max(offset, text.find(line.strip(), offset, line_offsets[line_index + 1]))
                yield _build_block(children, offset, is_heading=parent != "p")
                line_index += sum(child.type.endswith("break") for child in children)


def _split_labelled_lines(content: str, children: Sequence[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Split a paragraph around each line that starts in bold. Yield each part's first line too."""
    lines, line_index = content.split("\n"), 0
    part: list[Any] = []
    for child in (child for child in children if child.type != "text" or child.content):
        is_line_start = bool(part) and part[-1].type.endswith("break") and not part[-1].level
        if is_line_start and "strong_open" in (child.type, part[0].type):
            yield lines[line_index], part
            line_index += sum(token.type.endswith("break") for token in part)
            part = []
        part.append(child)
    if part:
        yield lines[line_index], part


def _build_block(children: list[Any], offset: int, is_heading: bool) -> _Block:
    text = _join_text(children)
    if children[0].type in ("strong_open", "em_open"):
        closing_index = next(i for i, child in enumerate(children) if i and child.level == 0)
        label = _join_text(children[:closing_index]).rstrip(": ")
        separator = _LABEL_SEPARATOR.match(text, len(label))
        if not text[len(label) :].strip(": \n"):
            is_heading = True
        elif separator and len(label.split()) <= _MAX_LABEL_WORDS:
            return _Block(text[separator.end() :], offset + separator.end(), label)
    is_statement = (
        text.rstrip().endswith(".")
        or len(text.split()) > _MAX_HEADING_WORDS
        or (_HEADING_STATEMENT.search(text) and not _QUESTION_HEADING.match(text))
    )
    return _Block(text, offset, is_heading=is_heading and not is_statement)


def _join_text(children: Sequence[Any]) -> str:
    return "".join("\n" if child.type.endswith("break") else child.content for child in children)


def _split_block(block: _Block, summary: str) -> Iterator[Claim]:
    # Without capitals, a wrapped line cannot be told from a new sentence.
    parts = block.text.split("\n") if block.text.islower() else [block.text]
    end, label = block.offset, block.label
    for sentence in (sentence for part in parts for sentence in split_sentences(part)):
        if prefix := _NON_CLAIM_PREFIX.match(sentence):
            end, sentence = locate_sentence(prefix[0], summary, end)[1], sentence[prefix.end() :]
        start, end = locate_sentence(sentence, summary, end)
        if _is_claim(sentence):
            is_fragment = bool(label) and (
                not sentence[0].isupper() or len(sentence.split()) < _MIN_SENTENCE_WORDS
            )
            yield Claim(sentence, start, end, label if is_fragment else "")
        label = ""


def _is_claim(sentence: str) -> bool:
    is_label = sentence.endswith(":") and len(sentence.split()) < _MIN_SENTENCE_WORDS
    return bool(_WORD_CHARACTER.search(sentence)) and not (
        is_label or _NON_CLAIM.fullmatch(sentence)
    )


def locate_sentence(sentence: str, summary: str, offset: int) -> tuple[int, int]:
    """Return the span of `summary` from `offset` on that holds the tokens of `sentence`."""
    start = summary.find(sentence[:1], offset)
    if start >= 0 and summary.startswith(sentence, start):
        return start, start + len(sentence)
    starts = []
    for token in _TOKEN.findall(sentence):
        # A token that was written as an HTML entity is not found. The limit allows for a URL.
        if (start := summary.find(token, offset, offset + len(token) + 500)) >= 0:
            starts.append(start)
            offset = start + len(token)
    return min(starts, default=offset), offset
