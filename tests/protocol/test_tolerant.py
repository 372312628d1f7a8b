"""The clients' reader, on everything that an Action can hold, as a real server sends it."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce.cli.display import is_whole
from askonce.protocol.responses import Action
from askonce.protocol.tolerant import read, read_json
from tests.support import later
from tests.support.sandbox import embedded  # noqa: F401
from tests.support.server import OPTIONS, data, new_person, new_source

FIELDS = [
    {"type": "boolean", "true_label": "Go"},
    {"type": "single_choice", "options": [OPTIONS[0] | {"sort_order": 2}, OPTIONS[1]]},
    {"type": "multi_choice", "options": OPTIONS, "max_selections": 1},
    {"type": "text", "multiline": True},
    {"type": "integer", "min": 2},
    {"type": "number", "min": 0, "max": 1.0, "step": 0.1},
    {"type": "rating", "max": 10},
]
QUESTIONS = [{"label": "?", **field} for field in FIELDS]
FORM = {"type": "form", "label": "?", "fields": [{"id": one["type"], **one} for one in QUESTIONS]}
CONTENT = {
    "description": "Zürich 東京",
    "priority": "high",
    "subject": {"big": 10**40, "small": 1e-7, "whole": 2.0, "none": None},
    "context": [
        *({"type": kind, "content": "x"} for kind in ("code", "diff", "logs", "command")),
        {"type": "key_value", "items": {"a": 1, "b": 1.0, "c": True, "d": None}},
        {"type": "json", "value": None},
        {"type": "metrics", "items": [{"label": "p99", "value": 0.25, "unit": "s"}]},
        {"type": "links", "items": [{"label": "Run", "url": "https://ci.example.com"}]},
    ],
    "decision_context": {
        "reason": "r",
        "proposed_change": "c",
        "risk_level": "low",
        "reversibility": "unknown",
    },
    "requested_by": "Bot",
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "id"]), inner),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def answers(embedded):  # noqa: F811
    source, person = new_source(embedded), new_person(embedded)
    asked = [source.ask(interaction=question, **CONTENT) for question in (*QUESTIONS, FORM)]
    fallback = {"type": "resolve", "response": {"type": "single_choice", "value": "reject"}}
    asked.append(source.ask(expires_in=600, on_expire=fallback, assignee_email=person.email, subject={}))
    gate = source.ask(gate={"key": "k"}, reviewer_emails=[person.email], approval_policy={"mode": "all"})
    data(person.decide(gate, "approve"))
    data(source.claim(gate))
    data(source.report(gate, worker_id="worker-1"))
    return [source.read(action) for action in (*asked, gate)]


def places(value):
    """Each object or list within `value`, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_todays_answers_are_read_exactly_and_new_fields_are_dropped_at_every_depth(answers):
    for answer in answers:
        action = read(later.grown(answer), Action)
        assert action == msgspec.convert(answer, Action)
        assert msgspec.json.encode(action) == msgspec.json.encode(answer)
        assert is_whole(action)


def test_any_word_may_be_one_that_is_new(answers):
    for answer in json.loads(json.dumps(answers)):
        for holder, key in places(answer):
            if isinstance(word := holder[key], str) and not str(key).endswith("_at"):
                holder[key] = "brand_new"
                assert b"brand_new" in msgspec.json.encode(read(answer, Action)), key
                holder[key] = word


@given(choose=st.data(), value=JSON)
def test_any_other_change_is_read_or_refused_with_its_place(answers, choose, value):
    answer = json.loads(json.dumps(choose.draw(st.sampled_from(answers[-3:]))))
    holder, key = choose.draw(st.sampled_from(list(places(answer))))
    holder[key] = value
    try:
        found = read(answer, Action)
    except (ValueError, msgspec.DecodeError) as error:
        found = str(error)
    assert isinstance(found, Action) or found.startswith("`$.")


@pytest.mark.parametrize("body", [b"", b"\xff", b'"\xff"', b"[" * 100_000, b"{}"], ids=range(5))
def test_what_is_no_answer_is_refused(body):
    with pytest.raises((ValueError, msgspec.DecodeError)):
        read_json(body, Action)
