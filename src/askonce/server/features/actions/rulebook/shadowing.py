"""Finding a rule that can never be reached, because an earlier one takes all that it would.

It never finds one wrongly, and knows only the usual ways: a rule that asks all that an earlier one does and
more, a narrower range of a number, or a class that an earlier rule takes whole.
"""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from askonce.server.features.actions.rulebook import conditions
from askonce.server.features.actions.rules.rulings import Rule

_BOUND = re.compile(r"([\w.]+)([<>]=?|==)(-?\d+(?:\.\d+)?)")
_CLASS = re.compile(r'decision_class=="([\w .:/-]*)"')
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


class _Read(NamedTuple):
    rule: Rule
    condition: conditions.Condition
    #: What `&&` joins.
    tests: frozenset[str]


def first_unreachable(
    rules: Sequence[Rule], written: Sequence[str], compiled: Sequence[conditions.Condition]
) -> tuple[int, Rule] | None:
    """Its number, and the rule in its way."""
    read = [_Read(*one) for one in zip(rules, compiled, map(_tests, written), strict=True)]
    for number, later in enumerate(read):
        its_class = next(filter(None, map(_CLASS.fullmatch, later.tests)), None)
        known = {"decision_class": its_class[1]} if its_class else {}
        for earlier in read[:number]:
            # What is over a limit goes on to the later rules that ask.
            if not (earlier.rule.limit and later.rule.then == "ask") and _takes_all(earlier, later, known):
                return number, earlier.rule
    return None


def _takes_all(earlier: _Read, later: _Read, known: dict[str, str]) -> bool:
    if all(any(_implies(given, test) for given in later.tests) for test in earlier.tests):
        return True
    return not earlier.condition.fields and conditions.holds_whatever_else(earlier.condition, **known)


def _implies(given: str, test: str) -> bool:
    if given == test:
        return True
    one, other = _BOUND.fullmatch(given), _BOUND.fullmatch(test)
    if not (one and other and one[1] == other[1] and one[2][0] in ("=", other[2][0])):
        return False
    return bool(_ORDER[other[2]](float(one[3]), float(other[3])))


def _tests(text: str) -> frozenset[str]:
    bare, strings = conditions.without_strings(text)
    strings = [re.sub(r"^'([^'\"\\]*)'$", r'"\1"', one) for one in strings]
    parts = conditions.split(re.sub(r"(?<!\w)\s+|\s+(?!\w)", "", bare), "&&")
    return frozenset(conditions.with_strings(part, strings) for part in parts)
