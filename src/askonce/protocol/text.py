"""Showing an asker's text so that it cannot hide or rearrange what a reviewer reads."""

import re
import unicodedata

# Controls (terminal escapes among them) and the marks that reorder text. Tab and newline stay.
_DECEPTIVE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200f\u2028-\u202e\u2066-\u2069\U000e0000-\U000e007f]|\r(?!\n)"
)
_BEYOND_PLAIN = re.compile("[^\n -~]")
# Letters and marks by category, but drawn as nothing: fillers, joiners, variation selectors, blank Braille.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def defuse(text: str) -> str:
    """For prose: spell out control and direction-override characters. Emoji and scripts are left whole."""
    return _DECEPTIVE.sub(lambda found: _spelled(found[0]), text)


def reveal(text: str) -> str:
    """For a subject or command: spell out every character that cannot be seen, except space and newline."""
    return _BEYOND_PLAIN.sub(lambda found: _spelled(found[0]) if _is_invisible(found[0]) else found[0], text)


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character)[0] in "CZ" or bool(_BLANK.match(character))


def _spelled(character: str) -> str:
    return f"<U+{ord(character):04X}>"
