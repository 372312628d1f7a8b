"""Rewriting a valid condition so that it fails where plain CEL could be fooled or be kept busy.

To CEL, `"100" == 100` is simply false, and would slip past a rule, whereas `"100" < 100` fails. So each
`==`, `!=` and `in` over values of unknown type goes through `<`. No result changes, except into a failure.

All of this reads a condition in which each string has been replaced by its number, in quotes.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

#: A function that is false once the rules have had their time.
IN_TIME = "in_time_"
#: A method of strings: `contains`, in linear time.
HOLDS = "holds_"
#: A method of strings: itself, or a failure if it is longer than that.
AT_MOST = "at_most_"

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_RELATIONS = {"==", "!=", "in", "<", "<=", ">", ">="}
_SEPARATORS = {"&&", "||", "?", ":", ","}
_TOKEN = re.compile(r"([][(){}?:,]|&&|\|\||[=!<>]=|[<>]|\bin\b)")
_KINDS = (r'"\d+"', r"-?\d[\d.]*(?:e-?\d+)?u?", "true|false")
_LITERAL = "|".join(_KINDS)
_LITERALS = rf"\[\s*(?:(?:{_LITERAL}|null)\s*(?:,\s*|(?=])))*]"
_ALIKE = [re.compile(rf"\[\s*({kind})(?:\s*,\s*(?:{kind}))*[\s,]*]") for kind in _KINDS]
# Shapes whose type the asker cannot choose. A function fails on what it does not take.
_TYPED = re.compile(
    rf"{_LITERAL}|title|decision_class|priority|now|subject|.*\w(?<!dyn)(?<!map)(?<!filter)\s*\(\)", re.DOTALL
)
LOOP = r"\.(?:all|exists|exists_one|map|filter)\s*"
_OPEN_CONTAINS = re.compile(r'\.contains\s*\((?!\s*"\d+"\s*\))')


class _Operand(NamedTuple):
    text: str = ""
    #: The same, with its brackets emptied.
    shape: str = ""

    def __and__(self, more: "_Operand") -> "_Operand":
        return _Operand(self.text + more.text, self.shape + more.shape)

    @property
    def is_typed(self) -> bool:
        return bool(_TYPED.fullmatch(self.shape.strip()))


def guarded(condition: str) -> str:
    return _rewritten(iter(_TOKEN.split(_OPEN_CONTAINS.sub(f".{HOLDS}(", condition))))


def _rewritten(tokens: Iterator[str]) -> str:
    """Up to the bracket that closes what has been opened. Only `&&`, `||` and `?:` bind less than `==`."""
    done, left, relation, right = "", _Operand(), "", _Operand()
    for token in tokens:
        if token in _CLOSERS.values():
            break
        if token in _CLOSERS:
            inner = _rewritten(tokens)
            if re.search(f"{LOOP}$", right.shape):
                name, _, body = inner.partition(",")
                inner = f"{name}, {_timed(body)}"
            right &= _Operand(token + inner + _CLOSERS[token], token + _CLOSERS[token])
        elif token in _RELATIONS:
            compared = _Operand(_compared(left, relation, right), "compared()")
            left, relation, right = compared if relation else right, token, _Operand()
        elif token in _SEPARATORS:
            done += _compared(left, relation, right) + token
            left, relation, right = _Operand(), "", _Operand()
        else:
            right &= _Operand(token, token)
    return done + _compared(left, relation, right)


def _timed(body: str) -> str:
    """CEL counts a loop's turns, but each may compile a pattern again, or search a long text."""
    return f"!{IN_TIME}() ? dyn(1 / 0) : {body}"


def _compared(left: _Operand, relation: str, right: _Operand) -> str:
    one, other = left.text.strip(), right.text.strip()
    plain = f"{one} {relation} {other}" if relation else other
    if relation not in ("==", "!=", "in") or "null" in (one, other) or (left.is_typed and right.is_typed):
        return plain
    if relation != "in":
        if re.fullmatch(_LITERAL, one):
            one, other = other, one
        return _equal(one, other) if relation == "==" else f"(!{_equal(one, other)})"
    if not re.fullmatch(_LITERALS, other):
        return f"({plain} || ({other}).exists(each_, {_timed(_equal(f'dyn({one})', 'each_'))}))"
    # A list of several types says which of them are meant.
    alike = next(filter(None, (kind.fullmatch(other) for kind in _ALIKE)), None)
    return f"({plain} || {_equal(one, alike[1])})" if alike and not left.is_typed else plain


def _equal(one: str, other: str) -> str:
    """It fails unless they are of one type. Numbers of all kinds have one order."""
    if re.fullmatch(_LITERAL, other):
        return f"({one} <= {other} && {one} >= {other})"
    is_alike = f"type(dyn({one})) == type(dyn({other})) || dyn({one}) < dyn({other})"
    return f"({is_alike} ? {one} == {other} : {one} == {other})"
