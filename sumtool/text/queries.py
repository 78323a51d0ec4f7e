"""Parsing a topic as people write it: a phrase, a list of phrases, a question or a request."""

import re
from dataclasses import dataclass
from typing import Self

from sumtool.text.retrieval import tokenize_terms
from sumtool.text.segmentation import tokenize_stems

_PHRASE_SEPARATOR = re.compile(r"[,;\n，；、]")
_REQUEST = re.compile(
    r"\?|\b(summar(y|i[sz]e)|overview|gist|tl;?dr|(main|key) (points|ideas|findings|takeaways))\b"
    r"|^\s*(what|who|when|where|why|how|which|tell|describe|explain|give|list|please)\b",
    re.IGNORECASE,
)
# In a request, these words state the task and not its subject.
_TASK_STEMS = frozenset(
    tokenize_stems(
        "summarize summarise summary overview gist tldr tl dr discuss discussion say said think "
        "thought talk mention describe explain tell give list please regarding concerning main key "
        "points whole"
    )
)
# A request that has no other words asks about the whole document.
_DOCUMENT_STEMS = frozenset(
    tokenize_stems(
        "document text article report paper file page transcript meeting story book bill entire "
        "overall general brief briefly short content ideas findings takeaways topics"
    )
)
# Some of those words also denote people: "What did Bill say?", "What does the general think?"
_PERSON = re.compile(
    r"\b(?:(?:did|does|about) (?:Bill|Page)|[Tt]he [Gg]eneral (?:say|said|think|thought))\b"
)


@dataclass(frozen=True)
class Query:
    """A parsed topic.

    Attributes:
        terms: The distinct stems to search for. A request for a general summary has none.
        phrases: The items of a list, or else the whole topic.
    """

    terms: list[str]
    phrases: list[str]

    @classmethod
    def parse(cls, topic: str) -> Self:
        """Parse `topic`, which may be empty."""
        terms = list(dict.fromkeys(tokenize_terms(topic)))
        if _REQUEST.search(topic):
            terms = [term for term in terms if term not in _TASK_STEMS]
            is_general = _DOCUMENT_STEMS.issuperset(terms) and not _PERSON.search(topic)
            return cls([] if is_general else terms, [topic])
        return cls(terms, list(filter(None, map(str.strip, _PHRASE_SEPARATOR.split(topic)))))
