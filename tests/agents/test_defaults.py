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
        ("author", {"default": "me"}, True),
        ("url", {"default": "https://example.com:8443/@me"}, True),
        ("login", {"format": "password", "default": "hunter2"}, False),
        ("login", {"anyOf": [{"writeOnly": True}, {"type": "null"}], "default": "hunter2"}, False),
        ("credentials", {"default": {"user": "shop", "pw": "hunter2"}}, False),
        ("api_keys", {"default": ["sk-1"]}, False),
        ("auth", {"default": ["shop", "hunter2"]}, False),
        ("db_passwd", {"default": "hunter2"}, False),
        ("signing_key", {"default": "k"}, False),
        ("headers", {"default": {"Cookie": "session=1"}}, False),
        ("database", {"default": "postgresql://shop:hunter2@db/shop"}, False),
        ("url", {"default": "https://example.com/?api_key=1&page=2"}, False),
        ("database", {"default": "host=db password=hunter2"}, False),
        ("header", {"default": "Bearer 1"}, False),
        ("unit", {"default": "token"}, True),
        ("paths", {"maxItems": 1, "default": ["a", "b"]}, False),
        ("owner", {"required": ["id"], "default": {}}, False),
        ("code", {"maxLength": 2, "default": "none"}, False),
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


def chain(link, length):
    """Definitions of which each is `link(a reference to the next)`."""
    links = {str(n): link({"$ref": f"#/$defs/{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): FORCE | {"required": ["id"]}}}


@pytest.mark.parametrize(
    "schema",
    [
        chain(lambda next: fields(a=next | {"default": {}}, b=next | {"default": {}}), 30),
        chain(lambda next: {"anyOf": [next, next | {"title": "Other"}]}, 40),
        chain(lambda next: next, 2000),
    ],
)
def test_a_schema_that_explodes_gives_no_defaults_and_says_so(schema):
    arguments, [left_out] = completed(schema, {"id": 1})
    assert (arguments, "too intricate" in left_out) == ({"id": 1}, True)


def test_a_schema_that_repeats_itself_is_no_explosion():
    assert completed(chain(lambda next: {"allOf": [next, next]}, 40), {}) == (FORCED, [])


def test_a_deep_value_of_a_recursive_union_is_no_explosion():
    either = {"anyOf": [{"$ref": "#/$defs/all"}, {"$ref": "#/$defs/any"}]}
    kinds = {name: fields(of=dict(either), force={"default": True}) for name in ("all", "any")}
    given, full = {}, FORCED
    for _ in range(28):
        given, full = {"of": given}, {"of": full} | FORCED
    assert completed(either | {"$defs": kinds}, given).arguments == full


def test_nor_is_a_call_of_the_largest_size():
    rows = [{"id": n} for n in range(20_000)]
    full = completed(fields(rows={"items": FORCE}), {"rows": rows}).arguments
    assert full == {"rows": [row | FORCED for row in rows]}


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
