"""Each kind of question takes the answers that fit it, and names what is wrong with the others."""

import pytest

from tests.support.server import data, message, refusal

CHOICES = [{"id": letter, "label": letter.upper()} for letter in "abc"]
FORM = [
    {"type": "text", "id": "name", "label": "Name"},
    {"type": "rating", "id": "risk", "label": "Risk", "required": False},
]

# (question, answers that fit, {answer that does not: part of the message})
CASES = [
    (
        {"type": "boolean"},
        [True, False],
        [(1, "true or false"), ("true", "true or false"), (None, "true or")],
    ),
    ({"type": "single_choice", "options": CHOICES}, ["a"], [("A", "one of: a, b, c"), (["a"], "one of")]),
    (
        {"type": "multi_choice", "options": CHOICES, "min_selections": 1, "max_selections": 2},
        [["a"], ["c", "a"]],
        [
            ([], "at least 1"),
            (["a", "b", "c"], "at most 2"),
            (["a", "a"], "twice"),
            ("a", "list"),
            ([{}], "one of"),
        ],
    ),
    (
        {"type": "text", "min_length": 2, "max_length": 3},
        ["é😀"],
        [("a", "at least 2"), ("abcd", "at most 3"), (12, "text")],
    ),
    (
        {"type": "integer", "min": 1, "max": 9, "step": 2},
        [1, 9],
        [(2, "steps of 2 from 1"), (11, "at most 9"), (1.5, "whole"), (True, "a number"), ("3", "a number")],
    ),
    ({"type": "integer"}, [0, -(2**53 - 1)], [(10**30, "at most")]),
    ({"type": "number", "min": 0, "step": 0.1}, [0, 0.3, 7], [(0.25, "steps of 0.1"), (-0.1, "at least 0")]),
    ({"type": "rating"}, [1, 5], [(0, "at least 1"), (6, "at most 5")]),
    (
        {"type": "form", "fields": FORM},
        [{"name": "x"}, {"name": "x", "risk": 2}],
        [
            ({}, "name: is required"),
            ({"name": " "}, "required"),
            ({"name": "x", "risk": 9}, "risk: must be at most"),
            ({"name": "x", "typo": 1}, "typo: is not a field"),
        ],
    ),
]


def response(kind, value):
    return {"type": kind, "values" if kind == "form" else "value": value}


@pytest.mark.parametrize(("question", "fitting", "unfitting"), CASES, ids=[case[0]["type"] for case in CASES])
def test_answers(source, person, question, fitting, unfitting):
    kind, interaction = question["type"], question | {"label": "Well?"}
    action = source.ask(interaction=interaction)
    for value, problem in unfitting:
        refused = person.decide(action, response=response(kind, value))
        assert refusal(refused) == (422, "VALIDATION_ERROR")
        assert problem in message(refused)
    other_kind = "text" if kind != "text" else "boolean"
    assert "response.type" in message(person.decide(action, response=response(other_kind, "a")))
    for value in fitting:
        decided = data(person.decide(source.ask(interaction=interaction), response=response(kind, value)))
        assert repr(decided["response"]) == repr(response(kind, value))
        assert decided["resolution_option_id"] == (value if kind == "single_choice" else None)


def test_options_and_a_single_choice_are_two_spellings_of_one_question(source):
    styled = [option | {"style": "default"} for option in CHOICES]
    by_options = source.ask(title="Which?", options=CHOICES)
    by_interaction = source.ask(
        title="Which?", interaction={"type": "single_choice", "label": "Which?", "options": CHOICES}
    )
    assert by_options["interaction"]["options"] == by_interaction["options"] == styled
    assert by_options["content_fingerprint"] == by_interaction["content_fingerprint"]


def test_an_option_and_a_response_that_disagree_are_refused(source, person):
    assert "differs" in message(
        person.decide(source.ask(), "approve", response=response("single_choice", "reject"))
    )


@pytest.mark.parametrize(
    ("question", "problem"),
    [
        ({"type": "integer", "min": 5, "max": 1}, "min (5) is above max (1)"),
        ({"type": "multi_choice", "options": CHOICES, "min_selections": 4}, "the number of options"),
        ({"type": "single_choice", "options": CHOICES * 2}, "appears more than once"),
        ({"type": "form", "fields": FORM * 2}, "appears more than once"),
        ({"type": "number", "step": 0}, "interaction.step"),
        ({"type": "slider"}, "interaction.type"),
    ],
)
def test_a_question_that_nobody_could_answer_is_refused(source, question, problem):
    assert problem in message(source.create(interaction=question | {"label": "Well?"}))
