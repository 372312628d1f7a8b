"""The quick checks of JSON refuse exactly what the walk that names the place does."""

import json
from typing import Any

from hypothesis import example, given
from hypothesis import strategies as st

from askonce.protocol.decoding import convert, decode_body
from askonce.protocol.errors import Refusal

_TEXT = st.sampled_from(["", "a", "é", "\x00", "\ud800"])
_VALUES = st.recursive(
    st.booleans() | st.sampled_from([0, 1.5, 10**100 - 1, -(10**100)]) | _TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(_TEXT, inner),
    max_leaves=5,
)


def outcome(field, value):
    try:
        return convert({field: value}, dict[str, Any])[field]
    except Refusal as refusal:
        return refusal.message.removeprefix(field)


@given(value=_VALUES, depth=st.sampled_from([0, 29, 30, 31, 32]))
def test_a_free_form_field_is_judged_like_any_other(value, depth):
    for _ in range(depth):
        value = [value]
    assert outcome("metadata", value) == outcome("other", value)


@given(value=_VALUES | st.none(), depth=st.sampled_from([0, 30, 31, 32]))
@example(value=10**100, depth=0)
@example(value=1, depth=30)
@example(value=1, depth=31)
@example(value="\udfff", depth=0)
@example(value={"a": None}, depth=0)
def test_a_body_is_judged_like_its_value(value, depth):
    for _ in range(depth):
        value = [value]
    try:
        found = decode_body(json.dumps({"other": [value]}).encode(), dict[str, Any])["other"]
    except Refusal as refusal:
        found = refusal.message.removeprefix("other")
    assert found == outcome("other", [value])
