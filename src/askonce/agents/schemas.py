"""What a tool's JSON Schema shows to be amiss before anybody is asked. Pure."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

Schema = Mapping[str, Any]

#: Every whole number up to this one is.
EXACT_IN_A_FLOAT = 2**53

# The keywords that can admit an argument which `properties` does not list. Even as `{}`, which admits any.
_OPENINGS = (
    *("additionalProperties", "unevaluatedProperties", "patternProperties", "dependentSchemas"),
    *("allOf", "anyOf", "oneOf", "if", "$ref"),
)


def lacking(schema: Schema, arguments: Collection[str]) -> list[str]:
    """The arguments without which the call can only fail.

    A strict schema requires every argument, so one that has a default, or may be null, is not counted.
    """
    required, listed = schema.get("required"), properties(schema)
    return [
        name
        for name in (required if isinstance(required, list) else ())
        if isinstance(name, str) and name not in arguments and not _may_be_left_out(listed.get(name))
    ]


def not_taken(tool: str, schema: Schema, arguments: Collection[str]) -> str | None:
    """Names the arguments that the tool would drop, if any. A rule or a reviewer must not go by those."""
    listed, is_open = (
        schema.get("properties"),
        any(schema.get(word) not in (None, False) for word in _OPENINGS),
    )
    if is_open or not isinstance(listed, dict):
        return None
    if surplus := [name for name in arguments if name not in listed]:
        return f"{tool} does not take: {', '.join(surplus)}. It takes: {', '.join(listed) or 'nothing'}."
    return None


def unknown_tools(option: str, named: Collection[str], tools: Collection[str]) -> Iterator[str]:
    for tool in named:
        if tool not in tools:
            yield f"`{option}` names the tool {tool!r}, but the tools are: {', '.join(sorted(tools))}."


def unknown_arguments(
    option: str, named: Mapping[str, Collection[str]], schemas: Mapping[str, Schema]
) -> Iterator[str]:
    for tool, names in named.items():
        if mistake := not_taken(tool, schemas.get(tool, {}), names):
            yield f"In `{option}`: {mistake}"


def near_misses(
    editable: Mapping[str, Collection[str]], tool: str, arguments: Collection[str]
) -> Iterator[str]:
    """With no schema, a name that is absent may only be unused. One that is nearly present is a typo."""
    from difflib import get_close_matches  # The hook starts afresh for each call.

    names = editable.get(tool)
    wanted, present = (editable, [tool]) if names is None else (names, arguments)
    unwanted = {one.casefold(): one for one in present if one not in wanted}
    for name in wanted:
        if name not in present:
            for near in get_close_matches(name.casefold(), unwanted, n=1, cutoff=0.85):
                yield f"`editable` names {name!r}. Did you mean {unwanted[near]!r}?"


def properties(schema: Schema) -> Schema:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _may_be_left_out(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    kind, choices = schema.get("type"), schema.get("anyOf")
    return (
        "default" in schema
        or "null" in (kind if isinstance(kind, list) else [kind])
        or any(map(_may_be_left_out, choices if isinstance(choices, list) else ()))
    )
