"""Input is stored exactly as sent, or refused with its cause."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.server import data, message, new_person, new_source, refusal

CONTEXT = [
    {
        "type": "key_value",
        "title": "Facts",
        "items": {"z": None, "a": 10**30, "ok": True, "text": "x", "n": 0.5},
    },
    *(
        {"type": kind, "content": "+ a\r\n\t- b", "language": "text"}
        for kind in ("code", "diff", "logs", "command")
    ),
    {"type": "json", "value": {"a": [None, {"b": None}]}},
    {"type": "json", "value": None},
    {"type": "metrics", "items": [{"label": "p99", "value": 1.5, "unit": "s"}]},
    {"type": "links", "items": [{"label": "Run", "url": "https://ci.example.com/1"}]},
]
DECISION_CONTEXT = {
    "reason": "r",
    "proposed_change": "c",
    "risk_level": "high",
    "reversibility": "reversible",
    "affected_scope": ["eu"],
    "rollback_plan": "p",
}


def nested(depth):
    return b'{"title": "T", "subject": ' + b'{"a":' * (depth - 1) + b"1" + b"}" * depth


def options(count):
    return [{"id": str(number), "label": "L"} for number in range(count)]


BAD = {
    "no title": ({}, "title: is required"),
    "blank title": ({"title": " \n"}, "title: is blank"),
    "long title": ({"title": "x" * 501}, "title: must be at most 500 characters"),
    "long description": ({"title": "T", "description": "x" * 100_001}, "description"),
    "long dedupe key": ({"title": "T", "dedupe_key": "x" * 256}, "dedupe_key"),
    "an alert's dedupe key": ({"title": "T", "dedupe_key": "alertmanager:x"}, "kept for alerts"),
    "many options": ({"title": "T", "options": options(51)}, "options"),
    "two questions": (
        {"title": "T", "options": options(1), "interaction": {"type": "text", "label": "L"}},
        "not both",
    ),
    "unknown field": ({"title": "T", "colour": "r"}, "colour: is not a field"),
    "unknown inner field": ({"title": "T", "options": [{"id": "a", "label": "A", "x": 1}]}, "options[0].x"),
    "controls": ({"title": "T", "controls": [{"key": "k", "label": "K"}]}, "callback_url"),
    "script link": ({"title": "T", "open_url": "javascript:alert(1)"}, "open_url"),
    "NUL": ({"title": "a\x00b"}, "title: holds a NUL"),
    "NUL in a key": ({"title": "T", "metadata": {"a": {"\x00": 1}}}, "metadata.a: holds a NUL"),
    "lone surrogate": ({"title": "T", "subject": {"a": ["\ud800"]}}, "subject.a[0]: holds half"),
    "lone surrogate twice as a key": (rb'{"\ud800": 1, "\ud800": 2}', "more than once"),
    "NaN": (b'{"title": "T", "subject": {"a": NaN}}', "NaN is not a JSON number"),
    "overflow": (b'{"title": "T", "subject": {"a": 1e999}}', "would be rounded"),
    "long decimal": (b'{"title": "T", "subject": {"a": 0.12345678901234567890123}}', "would be rounded"),
    "huge integer": (b'{"title": "T", "subject": {"a": %s}}' % (b"9" * 5000), "digits"),
    "101 digits": ({"title": "T", "metadata": {"n": -(10**100)}}, "metadata.n: has more than 100 digits"),
    "large subject": ({"title": "T", "subject": {"a": "x" * 256 * 1024}}, "subject: is over 256 KiB"),
    "repeated key": (
        b'{"title": "T", "subject": {"cents": 1, "cents": 9999}}',
        "'cents' appears more than once",
    ),
    "too deep": (nested(33), "32 levels"),
    "far too deep": (b"[" * 200_000, "32 levels"),
    "not JSON": (b"title=T", "not usable JSON"),
    "not UTF-8": (b'{"title": "caf\xe9"}', "utf-8"),
    "not an object": (b"[]", "Expected `object`"),
}


def test_bad_input_is_refused_by_name_and_harms_no_neighbour(source):
    def send(body):
        return source.post("/v1/actions", body), source.create()

    with ThreadPoolExecutor(8) as pool:
        results = pool.map(send, [body for body, _ in BAD.values()])
    for (name, (_, cause)), (bad, good) in zip(BAD.items(), results, strict=True):
        assert refusal(bad) == (422, "VALIDATION_ERROR"), name
        assert cause in message(bad), name
        data(good, 201)
    assert len(data(source.get("/v1/source/actions"))) == len(BAD)


def test_input_at_the_limits_is_kept_whole(source):
    fields = {"title": "😀" * 500, "description": "é" * 50_000 + "x" * 50_000, "dedupe_key": "😀" * 255}
    action = source.read(source.ask(**fields, options=options(50)))
    assert {name: action[name] for name in fields} == fields
    data(source.post("/v1/actions", nested(32)), 201)


def test_the_most_reviewers_and_the_longest_title_fit_the_indexes(server, source):
    incompressible = "".join(map(chr, random.Random(1).sample(range(0x20000, 0x2A000), 500)))
    assignee, *reviewers = (new_person(server).id for _ in range(51))
    action = source.ask(title=incompressible, reviewer_user_ids=reviewers, assignee_user_id=assignee)
    assert data(source.get("/v1/source/actions", search=incompressible[:9]))[0]["id"] == action["id"]


def test_context_comes_back_as_sent(source):
    action = source.read(source.ask(context=CONTEXT, decision_context=DECISION_CONTEXT))
    assert (action["context"], action["decision_context"]) == (CONTEXT, DECISION_CONTEXT)
    assert list(action["context"][0]["items"]) == list(CONTEXT[0]["items"])


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_512_kib_is_refused(source, chunked):
    def send(size):
        body = b'{"title": "T"}'.ljust(size)
        return source.request("POST", "/v1/actions", content=iter([body]) if chunked else body)

    data(send(512 * 1024), 201)
    assert refusal(send(512 * 1024 + 1)) == (413, "PAYLOAD_TOO_LARGE")


def test_nul_in_a_path_or_query_is_refused(source):
    assert refusal(source.request("GET", "/v1/source/actions/a%00b"))[0] == 422
    assert refusal(source.get("/v1/source/actions", search="a\x00"))[0] == 422


TEXT = st.text(st.characters(exclude_characters="\x00", codec="utf-8"))
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**40), 10**40)
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def test_any_subject_is_stored_verbatim(server):
    source = new_source(server)

    @settings(max_examples=60)
    @given(st.dictionaries(TEXT, JSON, max_size=3))
    def check(subject):
        assert json.dumps(source.read(source.ask(subject=subject))["subject"]) == json.dumps(subject)

    check()


def test_the_embedded_server_has_the_limits_of_a_real_one(source):
    answer = source.request("GET", "/v1/whoami", headers={"X-Large": "x" * 40_000})
    assert refusal(answer) == (431, "PAYLOAD_TOO_LARGE")
