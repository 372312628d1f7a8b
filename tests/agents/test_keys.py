import pytest

from askonce.agents import NotRun, ToolCall, ToolGate

KEYS = {"refund": "refund-{order}"}
AMOUNT_OR_FULL = {"anyOf": [{"type": "number"}, {"type": "string"}, {"type": "string", "const": "full"}]}


@pytest.mark.parametrize("template", ["refund", "", "{}", "{0}", "{order:d}", "{order!r}", "{order[id]}"])
def test_a_template_must_name_arguments_plainly(client, template):
    with pytest.raises(ValueError, match="must name arguments"):
        ToolGate(client, keys={"refund": template})


def test_no_reviewer_can_edit_what_a_key_is_made_of(client):
    with pytest.raises(ValueError, match="`order` is in the key of refund"):
        ToolGate(client, keys=KEYS, editable={"refund": ["cents", "order"]})


@pytest.mark.parametrize("arguments", [{}, {"order": None}, {"order": ""}, {"order": "A7 "}, {"order": [7]}])
def test_a_call_that_does_not_name_its_work_is_not_asked_about(client, box, arguments):
    gate = ToolGate(client, keys=KEYS, pause_after=0)
    with pytest.raises(NotRun, match="known by order"), gate.run(ToolCall("refund", arguments, [1])):
        pass
    assert box.actions() == []


def test_conversations_join_one_question_whatever_else_they_say_of_the_call(client):
    gate, schema = ToolGate(client, keys=KEYS, pause_after=0), {"properties": {"order": {"default": 7}}}
    first = gate.check(ToolCall("refund", {}, [1], "a", {"Folder": "/a"}, "First.", schema))
    second = gate.check(ToolCall("refund", {"order": 7}, [2], "b", {"Folder": "/b"}, "Second.", schema))
    assert first.action.id == second.action.id


def refund_of(order, shape):
    return ToolCall("refund", {"order": order}, [1], schema={"properties": {"order": shape}})


@pytest.mark.parametrize(
    ("shape", "spellings", "in_key"),
    [
        (
            {"format": "date-time"},
            ["2030-12-31T13:00:00+01:00", "2030-12-31 12:00:00.0"],
            "2030-12-31T12:00:00Z",
        ),
        ({"format": "time"}, ["00:30:00+01:00", "23:30:00.000"], "23:30:00Z"),
        ({"format": "duration"}, ["PT1H", "PT60M"], "PT3600S"),
        (
            {"format": "email"},
            ["Ann@Bücher.example", "ann@xn--bcher-kva.example"],
            "ann@xn--bcher-kva.example",
        ),
        ({"format": "ipv6"}, ["2001:DB8:0::1", "2001:db8::1"], "2001:db8::1"),
        ({"format": "path"}, ["a//b/", "./a/b"], "a/b"),
        ({"type": ["integer", "string"]}, [700, "0700", "+700"], "700"),
        ({"type": ["integer", "string"]}, ["1.10"], "1.10"),
        ({"type": ["integer", "string"]}, ["12e4567"], "12e4567"),
        (AMOUNT_OR_FULL, [700, "700.00", "7e2"], "700"),
        (AMOUNT_OR_FULL, ["full"], "full"),
        ({"type": ["integer", "string"]}, ["A-7"], "A-7"),
        ({"type": ["integer", "string"]}, ["1" * 40], "1" * 40),
        ({"type": "integer", "format": "int64"}, [7], "7"),
        ({"type": "string"}, ["07"], "07"),
    ],
)
def test_a_value_has_one_spelling_in_a_key(client, box, shape, spellings, in_key):
    for spelling in spellings:
        ToolGate(client, keys=KEYS, pause_after=0).check(refund_of(spelling, shape))
    assert [action.gate.key for action in box.actions()] == [f"refund-{in_key}"]


def test_a_key_cannot_hold_text_whose_spellings_are_unknown(client):
    with pytest.raises(ValueError, match="order of refund has the format 'uri'"):
        ToolGate(client, keys=KEYS, pause_after=0).check(refund_of("http://a.example", {"format": "uri"}))
