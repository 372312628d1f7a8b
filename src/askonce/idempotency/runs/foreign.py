"""Recognises other libraries' objects without importing them: one can exist only if its module is loaded."""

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


def http_status(error: BaseException | None) -> int:
    """The status that a web framework would answer this error with, if it is one of theirs. Otherwise 0."""
    for name, attribute in _STATUS_ATTRIBUTES.items():
        if is_a(error, name):
            return int(getattr(error, attribute) or 0)
    return next((status for name, status in _FIXED_STATUSES.items() if is_a(error, name)), 0)
