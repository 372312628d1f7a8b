"""Recognises other libraries' objects without importing them: one can exist only if its module is loaded."""

import dataclasses
import sys
from typing import Any

# Only a framework's own errors count. A client library's 429 may come after the handler's own work.
_STATUS_ATTRIBUTES = {
    "starlette.exceptions.HTTPException": "status_code",
    "werkzeug.exceptions.HTTPException": "code",
    "litestar.exceptions.HTTPException": "status_code",
    "rest_framework.exceptions.APIException": "status_code",
    "ninja.errors.HttpError": "status_code",
}
_FIXED_STATUSES = {
    "django.http.Http404": 404,
    "django.core.exceptions.PermissionDenied": 403,
    "django.core.exceptions.BadRequest": 400,
}


def loaded(name: str) -> Any:
    """The object with this dotted name, or None."""
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)


def is_a(value: object, *classes: str) -> bool:
    return any(isinstance(value, kind) for kind in map(loaded, classes) if kind is not None)


def fields_of(value: Any) -> dict[str, Any]:
    """Of a dataclass, or an object of Pydantic, msgspec or attrs. Anything else has none."""
    if hasattr(value, "model_dump"):
        return dict(value) | dict(value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = list(getattr(type(value), "__struct_fields__", ()))
        names += [field.name for field in getattr(type(value), "__attrs_attrs__", ())]
    return {name: getattr(value, name) for name in names}


def http_status(error: BaseException | None) -> int:
    """The status that a web framework would answer this error with, if it is one of theirs. Otherwise 0."""
    for name, attribute in _STATUS_ATTRIBUTES.items():
        if is_a(error, name):
            return int(getattr(error, attribute) or 0)
    return next((status for name, status in _FIXED_STATUSES.items() if is_a(error, name)), 0)
