import json

from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.agents.calls import ToolCall, question
from askonce.protocol.decoding import convert
from askonce.protocol.requests import CreateAction

NAMES = st.sampled_from(["command", "path", "content", "old_string", "new_string", "edits", "patch", "n"])
TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")) | st.just("a.b " * 300)
VALUES = st.recursive(
    st.none() | st.integers(0, 9) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner),
    max_leaves=5,
)


@settings(max_examples=60)
@given(st.dictionaries(NAMES, VALUES), st.lists(NAMES, max_size=2))
def test_any_arguments_make_a_valid_question_whatever_their_order(arguments, editable):
    title, fields = question(ToolCall("tool", arguments, [1], "c" * 300), editable)
    assert convert({"title": title, **fields}, CreateAction).subject == arguments
    reordered = json.loads(json.dumps(arguments, sort_keys=True))
    assert question(ToolCall("tool", reordered, [1], "c" * 300), editable) == (title, fields)


def test_a_title_leaves_out_what_looks_secret():
    title, _ = question(ToolCall("sign_in", {"user": "ann", "password": "hunter2", "api_key": "k"}, [1]), ())
    assert title == 'sign_in: user="ann"'
