import math
from typing import Literal

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from askonce.agents.defaults import completed


def fields(**properties):
    return {"type": "object", "properties": properties}


FORCE, DRY = fields(force={"default": True}), fields(dry={"default": False})
FORCED = {"force": True}


@pytest.mark.parametrize(
    ("schema", "given", "full", "left_out"),
    [
        ({"$ref": "#/$defs/a~1b%20c"}, {}, FORCED, []),
        ({"$ref": "#/$defs/loop"}, {}, {}, []),
        ({"$ref": "#/$defs/absent"}, {}, {}, []),
        ({"$ref": "other.json#/$defs/a~1b%20c"}, {}, {}, []),
        ({"allOf": [FORCE, DRY]}, {}, {"force": True, "dry": False}, []),
        ({"anyOf": [FORCE, {"type": "null"}]}, {}, FORCED, []),
        ({"anyOf": [FORCE, {"type": "null"}]}, None, None, []),
        ({"oneOf": [FORCE | {"required": ["id"]}, DRY]}, {}, {"dry": False}, []),
        ({"anyOf": [FORCE, DRY]}, {}, {}, ["it.dry", "it.force"]),
        ({"anyOf": [FORCE, fields(force={"default": 1})]}, {}, {}, ["it.force"]),
        ({"anyOf": [FORCE, {"type": "object"}]}, {}, {}, ["it.force"]),
        ({"anyOf": [FORCE, FORCE | {"title": "Other"}]}, {}, FORCED, []),
        ({"additionalProperties": FORCE}, {"a": {}}, {"a": FORCED}, []),
        ({"prefixItems": [DRY], "items": FORCE}, [{}, {}], [{"dry": False}, FORCED], []),
        (FORCE, {"force": None}, {"force": None}, []),
        (FORCE, "text", "text", []),
        (fields(inner=FORCE | {"default": {}}), {}, {"inner": FORCED}, []),
        (fields(inner=FORCE), {}, {}, ["it.inner"]),
        (fields(next={"$ref": "#/properties/it", "default": {}}), {}, {"next": {}}, ["it.next.next"]),
        ({"properties": [], "anyOf": 1, "items": 2, "$ref": 3, "type": {}}, {"a": [{}]}, {"a": [{}]}, []),
    ],
)
def test_defaults_are_found_wherever_they_are_certain(schema, given, full, left_out):
    root = fields(it=schema) | {"$defs": {"a/b c": FORCE, "loop": {"$ref": "#/$defs/loop"}}}
    assert completed(root, {"it": given}) == ({"it": full}, left_out)


@pytest.mark.parametrize(
    ("name", "schema", "is_given"),
    [
        ("count", {"type": "integer", "minimum": 0, "default": 0}, True),
        ("count", {"type": ["number", "null"], "default": 1}, True),
        ("text", {"type": "string", "default": ""}, True),
        ("max_tokens", {"default": 9}, True),
        ("sort_key", {"default": "name"}, True),
        ("api_key", {"default": "sk-1"}, False),
        ("headers", {"default": {"Authorization": "Bearer 1"}}, False),
        ("count", {"type": "integer", "default": "all"}, False),
        ("count", {"minimum": 0, "default": -1}, False),
        ("seconds", {"type": "number", "default": math.inf}, False),
        ("mode", {"enum": ["a", "b"], "default": "c"}, False),
        ("email", {"format": "email", "default": ""}, False),
        ("separator", {"default": "\0"}, False),
        ("paths", {"minItems": 1, "default": []}, False),
        ("paths", {"items": {"type": "string"}, "default": [None]}, False),
    ],
)
def test_a_default_is_given_only_if_the_tool_and_the_record_can_take_it(name, schema, is_given):
    expected = ({name: schema["default"]}, []) if is_given else ({}, [name])
    assert completed(fields(**{name: schema}), {}) == expected


class Leaf(BaseModel):
    kind: Literal["leaf"]
    size: int = 1


class Tree(BaseModel):
    kind: Literal["tree"]
    size: int = 2
    first: Leaf = Leaf(kind="leaf", size=3)
    rest: "list[Leaf | Tree]" = []
    named: "dict[str, Tree | None]" = {}


def trees(inner):
    optional = {
        "size": st.integers(0, 9) | st.just("7"),
        "first": LEAVES,
        "rest": st.lists(LEAVES | inner, max_size=2),
        "named": st.dictionaries(st.sampled_from("ab"), st.none() | inner),
    }
    return st.fixed_dictionaries({"kind": st.just("tree")}, optional=optional)


LEAVES = st.fixed_dictionaries({"kind": st.just("leaf")}, optional={"size": st.integers(0, 9)})
SCHEMA = Tree.model_json_schema()


@seed(1)
@settings(max_examples=40, deadline=None, database=None)
@given(trees(trees(trees(st.nothing()))))
def test_a_completed_call_means_the_same_to_pydantic_and_leaves_it_nothing_to_add(arguments):
    before = repr(arguments)
    full, left_out = completed(SCHEMA, arguments)
    assert Tree(**full).model_dump(exclude_unset=True) == Tree(**arguments).model_dump()
    assert (left_out, repr(arguments)) == ([], before)
