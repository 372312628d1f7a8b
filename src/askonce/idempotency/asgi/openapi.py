"""Shows the `Idempotency-Key` header in the documentation that FastAPI generates."""

from typing import Any

from askonce.idempotency.asgi.starlette import StarletteRoutes, routed_app
from askonce.idempotency.http.settings import HTTPSettings
from askonce.idempotency.rules.keys import MAX_KEY_LENGTH
from askonce.idempotency.runs.foreign import is_a

_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A new UUID for each operation. A retry with the same one gets the first response.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}
_METHODS = {"get", "head", "post", "put", "patch", "delete", "options", "trace"}


def document(app: Any, settings: HTTPSettings, prefix: str = "") -> None:
    """Add the header to the schemas of `app` and of the applications mounted in it."""
    if (app := routed_app(app)) is None:
        return
    for path, mounted in StarletteRoutes(app, entered_by=app).mounts():
        document(mounted, settings, prefix + path)
    if not is_a(app, "fastapi.FastAPI"):
        return
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema: dict[str, Any] = generate()
        table = StarletteRoutes(app, entered_by=app)
        for path, operations in schema.get("paths", {}).items():
            for method in _METHODS.intersection(operations):
                verb = method.upper()
                marker = settings.patterns.over(table.by_template(verb, path), verb, prefix + path)
                if marker.covers(verb) and not (marker.key_source or settings.key_source):
                    _add_header(operations[method], required=not marker.optional)
        return schema

    app.openapi = openapi


def _add_header(operation: dict[str, Any], *, required: bool) -> None:
    parameters = operation.setdefault("parameters", [])
    for parameter in parameters:
        if parameter.get("in") == "header" and parameter["name"].lower() == "idempotency-key":
            parameter["required"] = required or parameter.get("required", False)
            return
    parameters.append(_HEADER | {"required": required})
