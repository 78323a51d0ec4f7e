"""Hashes of text. Run directories and checkpoints store them, so their values must not change."""

import hashlib
import re
import unicodedata

_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


def hash_text(text: str) -> int:
    """Return a 63-bit hash of `text` that ignores whitespace and case."""
    normalized = "".join(text.split()).lower().encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(normalized, digest_size=8).digest()) >> 1


def fingerprint_document(text: str) -> int:
    """Return a 63-bit hash of `text` that also ignores punctuation and Unicode normal form.

    Two sources with the same fingerprint count as one document when splits are assigned.
    """
    normalized = unicodedata.normalize("NFKC", text).casefold()
    return hash_text(_NON_ALPHANUMERIC.sub("", normalized) or normalized)
