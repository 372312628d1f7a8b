"""Error codes, and the one exception that carries them from a rule to a caller."""

from enum import StrEnum
from typing import Any, Self

from msgspec import Struct


class Code(StrEnum):
    """Stable names for what went wrong, each with its HTTP status."""

    status: int

    def __new__(cls, name: str, status: int = 500) -> Self:
        code = str.__new__(cls, name)
        code._value_ = name
        code.status = status
        return code

    INVALID_IDEMPOTENCY_KEY = "INVALID_IDEMPOTENCY_KEY", 400
    IDEMPOTENCY_KEY_REQUIRED = "IDEMPOTENCY_KEY_REQUIRED", 400
    UNAUTHORIZED = "UNAUTHORIZED", 401
    FORBIDDEN = "FORBIDDEN", 403
    PASSKEY_REQUIRED = "PASSKEY_REQUIRED", 403
    NOT_FOUND = "NOT_FOUND", 404
    METHOD_NOT_ALLOWED = "METHOD_NOT_ALLOWED", 405
    IDEMPOTENCY_KEY_REUSED = "IDEMPOTENCY_KEY_REUSED", 409
    ACTION_CHANGED = "ACTION_CHANGED", 409
    ACTION_NOT_OPEN = "ACTION_NOT_OPEN", 409
    ALREADY_VOTED = "ALREADY_VOTED", 409
    NOT_APPROVED = "NOT_APPROVED", 409
    ALREADY_CLAIMED = "ALREADY_CLAIMED", 409
    LINE_BUSY = "LINE_BUSY", 409
    ATTEMPT_REFUSED = "ATTEMPT_REFUSED", 409
    OUTCOME_CONFLICT = "OUTCOME_CONFLICT", 409
    INVALID_STATE = "INVALID_STATE", 409
    ALREADY_EXISTS = "ALREADY_EXISTS", 409
    PAYLOAD_TOO_LARGE = "PAYLOAD_TOO_LARGE", 413
    VALIDATION_ERROR = "VALIDATION_ERROR", 422
    RATE_LIMITED = "RATE_LIMITED", 429
    INTERNAL_ERROR = "INTERNAL_ERROR", 500
    UNAVAILABLE = "UNAVAILABLE", 503


class Error(Struct, omit_defaults=True):
    code: str
    message: str
    details: dict[str, Any] | None = None


class ErrorBody(Struct):
    error: Error


class Refusal(Exception):
    """A request that is turned down and changes nothing. The message names the cause and what to do."""

    def __init__(self, code: Code, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details

    def body(self) -> ErrorBody:
        return ErrorBody(Error(self.code.value, self.message, self.details or None))


def invalid(field: str, problem: str) -> Refusal:
    return Refusal(Code.VALIDATION_ERROR, f"{field}: {problem}", field=field)
