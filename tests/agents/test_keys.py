import pytest

from askonce.agents import NotRun, ToolCall, ToolGate

KEYS = {"refund": "refund-{order}"}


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
