"""A comparison gives what it says for values of one type, and fails for values of two."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from askonce.server.features.actions.rulebook.conditions import Conditions, compile_condition
from tests.server.features.rulebooks.test_shortcuts import FACTS

values = st.sampled_from([1, 1.0, 2, "1", "2", True, False, [1], [], {"k": 1}])
#: Each says that `a` is `b`.
EQUALITIES = [
    Conditions([compile_condition(text)])
    for text in [
        "subject.a == subject.b",
        '!((subject.a) != subject["b"])',
        "subject.a in [subject.b]",
        "[subject.a].exists(x, x in [subject.b].filter(y, true)) == true",
        "(has(.subject.a) ? .subject.a : 0) == [subject.b][size([1]) - 1]",
        '{"k": subject.a == subject.b}.k in [true]',
    ]
]


def result(conditions, **subject):
    for _, doubt in conditions.not_false(FACTS | {"subject": subject}):
        return "doubt" if doubt else True
    return False


@seed(14)
@settings(max_examples=100, deadline=None, database=None)
@given(values, values)
def test_every_way_to_compare_is_strict(a, b):
    is_alike = type(a) is type(b) or {type(a), type(b)} == {int, float}
    assert {result(one, a=a, b=b) for one in EQUALITIES} == {a == b if is_alike else "doubt"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("subject.n != null && subject.none == null", True),
        ('type(subject.n) == int && "n" in subject && !("x" in subject.map)', True),
        ('subject.n in ["a", 2, null]', False),
        ('subject.n == 0x1 && subject.list == ["a"] && subject.list != []', True),
        ('subject.list.map(x, x != "b", x + "!")[0] == "a!"', True),
        ('"a" in subject.list && !("b" in subject.list)', True),
        ("subject.n == 1 in [true] // a == b", True),
        ("subject.list == title", "doubt"),
        (f"subject.n in [{'1000000, ' * 40}subject.n]", True),
    ],
)
def test_the_rest_means_what_it_did(text, expected):
    conditions = Conditions([compile_condition(text)])
    assert result(conditions, n=1, none=None, map={"k": 1}, list=["a"]) == expected
