from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.server.features.actions.rulebook.conditions import Conditions, compile_condition

FALSE = "subject.n == 0"
ODD = [
    "subject.n == 1",
    "subject.missing",
    "subject.n",
    "subject.text",
    "subject.text == 1",
    "[1].all(x, x == 1)",
]
COMPILED = {text: compile_condition(text) for text in [FALSE, *ODD]}
FACTS = {"title": "", "decision_class": "", "priority": "", "now": datetime.now(UTC)}


@settings(max_examples=40)
@given(st.integers(1, 65), st.dictionaries(st.integers(0, 64), st.sampled_from(ODD), min_size=1, max_size=6))
def test_conditions_evaluated_together_give_what_each_gives_alone(count, odd):
    conditions = [COMPILED[odd.get(number, FALSE)] for number in range(max(count, min(odd) + 1))]
    facts = FACTS | {"subject": {"n": 1, "text": "a"}}
    alone = [
        (number, doubt)
        for number, one in enumerate(conditions)
        if number in odd
        for _, doubt in Conditions([one]).not_false(facts)
    ]
    assert [number for number, _ in alone] == sorted(number for number in odd if number < len(conditions))
    assert list(Conditions(conditions).not_false(facts)) == alone
