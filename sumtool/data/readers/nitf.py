"""The New York Times Annotated Corpus (LDC2008T19): one NITF XML file for each article."""

import re
from pathlib import PurePath

from sumtool.data.files import File, ForeignFileError, Rows
from sumtool.errors import InputError, summarize_error

_LENGTH_MARKER = re.compile(r"\s*\([SML]\)")
_ILLUSTRATION = re.compile(r"(?:(?:photo|graph|chart|map|table|drawing)s?\W*)*", re.IGNORECASE)


def read_nitf(file: File) -> Rows:
    """Yield the article in `file`, with its abstract as the reference.

    Raises:
        ForeignFileError: If the file is another kind of XML.
    """
    from defusedxml import DefusedXmlException, ElementTree

    content = file.read_bytes()
    try:
        # Without NUL bytes, the tag is also found in UTF-16.
        is_candidate = b"<nitf" in content.replace(b"\0", b"")
        root = ElementTree.fromstring(content) if is_candidate else None
    except (ElementTree.ParseError, DefusedXmlException, LookupError, ValueError) as error:
        raise InputError(f"{file.name}: unusable XML ({summarize_error(error)})") from None
    if root is None or root.tag != "nitf":
        raise ForeignFileError(f"{file.name}: not NITF, the only XML format that sumtool reads")

    def find_paragraphs(path: str) -> list[str]:
        return [" ".join("".join(node.itertext()).split()) for node in root.findall(path)]

    abstract = _LENGTH_MARKER.sub("", ";".join(find_paragraphs("body/body.head/abstract/p")))
    sentences = [sentence.strip() for sentence in abstract.split(";")]
    row = {
        "id": PurePath(file.document_id).name,
        "source": "\n".join(find_paragraphs("body/body.content/block[@class='full_text']/p")),
        "reference": "\n".join(text for text in sentences if not _ILLUSTRATION.fullmatch(text)),
    }
    yield file.name, row
