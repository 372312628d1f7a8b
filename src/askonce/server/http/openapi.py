"""The OpenAPI 3.1 document, generated from the route table and the types that serve requests."""

import inspect
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, get_args, get_origin

import msgspec
from starlette.responses import Response
from starlette.routing import request_response
from starlette.types import ASGIApp

from askonce.idempotency.rules import MAX_KEY_LENGTH, KeyPolicy
from askonce.protocol.errors import Code, ErrorBody
from askonce.protocol.fields import MAX_KEY_TTL_SECONDS, JsonObject
from askonce.protocol.responses import Page
from askonce.server.core.callers import Role
from askonce.server.core.replies import Reply
from askonce.server.core.version import VERSION
from askonce.server.http.route import Route

_REFERENCE = "#/components/schemas/{name}"
_DONE = {"description": "Done."}
_TEXT_BODY = {"required": False, "content": {"text/plain": {"schema": {"type": "string"}}}}
_REPLAY_FLAG = {"properties": {"idempotent_replay": {"type": "boolean"}}, "required": ["idempotent_replay"]}


def endpoint(routes: Sequence[Route]) -> ASGIApp:
    encoded = cache(lambda: msgspec.json.encode(document(routes)))
    return request_response(lambda _: Response(encoded(), media_type="application/json"))


def document(routes: Sequence[Route]) -> JsonObject:
    kinds = list({kind: None for route in routes for kind in _described_types(route)} | {ErrorBody: None})
    schemas, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schema_of = dict(zip(kinds, schemas, strict=True))
    paths: dict[str, JsonObject] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema_of, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "askonce", "version": VERSION},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schema_of: dict[Any, JsonObject], components: JsonObject) -> JsonObject:
    summary, _, description = (inspect.getdoc(route.operation) or "").partition("\n\n")
    described: JsonObject = {
        "operationId": re.sub(r"\W+", "_", route.method.lower() + route.path.removeprefix("/v1")).strip("_"),
        "summary": summary,
        "description": description,
        "tags": [route.operation.__module__.removesuffix(".operations").rpartition(".")[2]],
        "parameters": _parameters(route, components),
        "responses": {
            **{
                str(status): _DONE if status == 204 else _success(route, schema_of)
                for status in route.statuses
            },
            **_errors(route, schema_of[ErrorBody]),
        },
    }
    if Role.NOBODY not in route.roles:
        callers = " or ".join(role for role in Role if role in route.roles)
        described["description"] = f"{description}\n\nNeeds {callers}.".strip()
        described["security"] = [{"bearer": []}]
    if (body := route.types.get("body")) is bytes:
        described["requestBody"] = _TEXT_BODY
    elif body:
        is_required = any(field.required for field in msgspec.structs.fields(body))
        described["requestBody"] = {"required": is_required, **_json(schema_of[body])}
    return described


def _parameters(route: Route, components: JsonObject) -> list[JsonObject]:
    def parameter(name: str, place: str, schema: JsonObject, required: bool) -> JsonObject:
        return {"name": name, "in": place, "required": required, "schema": schema}

    found = [parameter(name, "path", {"type": "string"}, True) for name in re.findall(r"{(\w+)}", route.path)]
    if query := route.types.get("query"):
        schema = components[query.__name__]
        for name, field in schema["properties"].items():
            # A query string has no null: a parameter is given or it is not.
            given = next(option for option in field.get("anyOf", [field]) if option.get("type") != "null")
            found.append(parameter(name, "query", given, name in schema.get("required", ())))
    if route.key_policy is not KeyPolicy.IGNORED:
        key = {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH}
        ttl = {"type": "integer", "minimum": 0, "maximum": MAX_KEY_TTL_SECONDS}
        found.append(parameter("Idempotency-Key", "header", key, route.key_policy is KeyPolicy.REQUIRED))
        found.append(parameter("Idempotency-Key-TTL", "header", ttl, False))
    return found


def _success(route: Route, schema_of: dict[Any, JsonObject]) -> JsonObject:
    returned = route.types["return"]
    if _is_download(returned):
        return {"description": "A file.", "content": {"*/*": {}}}
    schema = schema_of[_payload(returned)]
    if get_origin(returned) is Reply:
        schema = {"allOf": [schema, _REPLAY_FLAG]}
    if route.wrapped and get_origin(returned) is not Page:
        schema = {"type": "object", "properties": {"data": schema}, "required": ["data"]}
    return {"description": "Success.", **_json(schema)}


def _errors(route: Route, schema: JsonObject) -> JsonObject:
    statuses = {404, 422, 503}
    if Role.NOBODY not in route.roles:
        statuses |= {400, 401, 403}
    if route.method != "GET":
        statuses |= {400, 409, 413, 429}
    return {
        str(status): {
            "description": ", ".join(code for code in Code if code.status == status),
            **_json(schema),
        }
        for status in sorted(statuses)
    }


def _described_types(route: Route) -> list[Any]:
    kinds = [route.types[name] for name in ("body", "query") if route.types.get(name, bytes) is not bytes]
    return kinds if _is_download(route.types["return"]) else [*kinds, _payload(route.types["return"])]


def _payload(returned: Any) -> Any:
    return get_args(returned)[0] if get_origin(returned) is Reply else returned


def _is_download(returned: Any) -> bool:
    return inspect.isclass(returned) and issubclass(returned, Response)


def _json(schema: JsonObject) -> JsonObject:
    return {"content": {"application/json": {"schema": schema}}}
