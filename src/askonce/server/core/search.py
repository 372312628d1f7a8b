"""Text as it is searched: without case or accents, so that `muller` finds "Müller"."""

import re
from unicodedata import normalize

_MAX_BYTES = 1000  # This fits a PostgreSQL index entry.
# Only the accents of Latin, Greek and Cyrillic. In other scripts a mark makes another letter.
_ACCENTS = re.compile("[\u0300-\u036f]")
# Letters whose accent Unicode does not take apart, and the quotes that phones type.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
    | {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
)


def searchable(text: str) -> str:
    """What is stored has been through this, so a change to it needs a migration."""
    if text.isascii():
        return text[:_MAX_BYTES].lower()
    bare = _ACCENTS.sub("", normalize("NFKD", normalize("NFKD", text).casefold()))
    return normalize("NFC", bare.translate(_PLAIN)).encode()[:_MAX_BYTES].decode(errors="ignore")
