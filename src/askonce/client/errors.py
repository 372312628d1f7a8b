"""Everything that the SDK raises.

`ApiError` is a request that was refused or got no answer. `DoNotRun` is an answer that does not clear the
work. Neither ever means "go ahead".
"""

from typing import Any

from askonce.protocol.errors import Code
from askonce.protocol.responses import Action


class AskonceError(Exception):
    def __str__(self) -> str:
        return str(self.args[0])


class ConfigurationError(AskonceError):
    """The URL, the key or a file of reviewers' keys is missing, malformed, or of the wrong kind."""


class InvalidReceipt(AskonceError):
    """The receipt is not genuine, or not for the decision that the caller requires."""


class InvalidWebhook(AskonceError):
    """The request was not signed with this secret in the last five minutes."""


class ApiError(AskonceError):
    """`code` is the server's error code, and `details` what came with it."""

    def __init__(self, message: str, code: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message, code)
        self.code = code
        self.details = details or {}


class Unavailable(ApiError):
    """No usable answer, even after retries. A write may have happened: repeat it with `idempotency_key`."""

    idempotency_key: str | None = None
    #: The seconds for which the server asked to be left alone.
    retry_after: float = 0


class Unreadable(Unavailable):
    """Something answered, with the HTTP status in `details`, but not as an askonce server does."""


class Unauthorized(ApiError):
    """The key is unknown or revoked."""


class Forbidden(ApiError):
    """This caller may not do that."""


class NotFound(ApiError):
    """There is no such Action in this Source and environment."""


class ValidationError(ApiError):
    """The request is malformed or too large. The message names the field."""


class IdempotencyKeyReused(ApiError):
    """The key was used before, for a different request."""


class ActionChanged(ApiError):
    """The Action is no longer the one that the caller saw."""


class ActionNotOpen(ApiError):
    """The Action is already resolved, cancelled or expired."""


class AlreadyVoted(ApiError):
    """This person's vote is already counted."""


class NotApproved(ApiError):
    """People have not approved this content."""


class AlreadyClaimed(ApiError):
    """Another worker took the execution, or it has an outcome."""


class LineBusy(ApiError):
    """An earlier gate with the same dedupe key is running, or its outcome is unknown."""


class AttemptRefused(ApiError):
    """A gate's `attempt=N`, when attempt N - 1 was never made or could still run."""


class OutcomeConflict(ApiError):
    """A different outcome is already recorded."""


class InvalidState(ApiError):
    """The Action is not at the stage that this request needs."""


class DoNotRun(AskonceError):
    """The work is not cleared to run here and now.

    `action` is None for a gate whose question was replaced, was never put, or is past retention.
    """

    def __init__(self, message: str, action: Action | None) -> None:
        super().__init__(message, action)
        self.action = action


class AlreadyDone(DoNotRun):
    """An earlier run did the work."""


class Rejected(DoNotRun):
    """A person said no, or chose another option than the one that clears the work."""


class Superseded(DoNotRun):
    """Another request replaced the question, or later work with its dedupe key has taken its place."""


class NotAnswered(DoNotRun):
    """No person's answer stands: the Action expired, was cancelled, or was closed by a machine."""


class StillOpen(NotAnswered):
    """The wait timed out, for an answer or for an earlier gate's end. A later run carries on."""


class Revoked(NotAnswered):
    """The approval was taken back before anybody acted on it."""


class Lapsed(NotAnswered):
    """The approval was not used in time, or its approvers no longer count."""


class RunningElsewhere(DoNotRun):
    """Another worker holds the execution."""


class OutcomeUnknown(DoNotRun):
    """A worker took the execution and went silent. A person has to record what happened."""


class FailedEarlier(DoNotRun):
    """An earlier run failed. The next `attempt` asks afresh."""


class NotProven(DoNotRun):
    """The server says that the work is approved, and the reviewers' signatures do not bear that out."""


class NotUnderstood(DoNotRun):
    """The Action is in a state, or asks a kind of question, that only a later version of the SDK knows."""


_BY_STATUS: dict[int, type[ApiError]] = {
    400: ValidationError,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    413: ValidationError,
    422: ValidationError,
}
_BY_CODE: dict[str, type[ApiError]] = {
    Code.IDEMPOTENCY_KEY_REUSED: IdempotencyKeyReused,
    Code.ACTION_CHANGED: ActionChanged,
    Code.ACTION_NOT_OPEN: ActionNotOpen,
    Code.ALREADY_VOTED: AlreadyVoted,
    Code.NOT_APPROVED: NotApproved,
    Code.ALREADY_CLAIMED: AlreadyClaimed,
    Code.LINE_BUSY: LineBusy,
    Code.ATTEMPT_REFUSED: AttemptRefused,
    Code.OUTCOME_CONFLICT: OutcomeConflict,
    Code.INVALID_STATE: InvalidState,
}


def api_error(code: Code, message: str, details: dict[str, Any] | None = None) -> ApiError:
    return refusal(code.status, code.value, message, details)


def refusal(status: int, code: str, message: str, details: dict[str, Any] | None) -> ApiError:
    """The HTTP status gives a class even to a code that this version does not know."""
    by_status = Unavailable if is_passing(status) else _BY_STATUS.get(status, ApiError)
    return _BY_CODE.get(code, by_status)(message, code, details)


def is_passing(status: int) -> bool:
    """Whether an HTTP status says that the server is busy or away for now."""
    return status == 429 or status >= 500


def invalid(message: str) -> ApiError:
    return api_error(Code.VALIDATION_ERROR, message)
