"""Why the layer did not run something. Over HTTP a refusal is a problem document; a function raises it."""

from typing import ClassVar

from askonce.idempotency.rules.failures import Failure
from askonce.idempotency.rules.records import KeyOutcome


class IdempotencyError(Exception):
    """The root of the layer's errors."""


class RefusedError(IdempotencyError):
    """The handler or function did not run this time."""

    outcome: ClassVar[KeyOutcome]
    status: ClassVar[int]
    advice: ClassVar[str]
    #: Seconds after which the same request is worth sending again.
    retry_after: ClassVar[int | None] = None

    def __init__(self, detail: str | None = None) -> None:
        super().__init__(detail or self.advice)

    @property
    def code(self) -> str:
        return f"idempotency_{self.outcome}"


class KeyRequiredError(RefusedError):
    outcome, status = KeyOutcome.KEY_REQUIRED, 400
    advice = "Send an Idempotency-Key header: a new UUID for each operation, the same one on each retry."


class KeyInvalidError(RefusedError):
    outcome, status = KeyOutcome.KEY_INVALID, 400
    advice = "An idempotency key is 1 to 255 printable characters."


class ScopeRequiredError(RefusedError):
    outcome, status = KeyOutcome.SCOPE_REQUIRED, 401
    advice = (
        "The caller could not be identified, and an idempotency key belongs to one caller. Authenticate. "
        "(If this route is for anonymous callers, as a login is, its API must mark it key_optional.)"
    )


class RequestIncompleteError(RefusedError):
    outcome, status = KeyOutcome.REQUEST_INCOMPLETE, 400
    advice = "The request's body ended early. Send it again with the same key."


class RequestTooLargeError(RefusedError):
    outcome, status = KeyOutcome.REQUEST_TOO_LARGE, 413
    advice = "The request's body is too large."


class InProgressError(RefusedError):
    outcome, status, retry_after = KeyOutcome.IN_PROGRESS, 409, 1
    advice = "The first request with this idempotency key is still running. Retry with the same key."


class KeyReusedError(RefusedError):
    outcome, status = KeyOutcome.KEY_REUSED, 422
    advice = "This idempotency key was used for a different request. A new operation needs a new key."


class OutcomeUnknownError(RefusedError):
    outcome, status = KeyOutcome.OUTCOME_UNKNOWN, 409
    advice = (
        "It may have taken effect. Find out whether it did before sending it under a new key, "
        "or have an operator settle this one."
    )
    #: The first run's `status` and the type of its `error`, as far as they are known.
    failure = Failure()

    @classmethod
    def after(cls, failure: Failure) -> "OutcomeUnknownError":
        signs = [f"status {failure.status}" if failure.status else "", failure.error]
        how = "failed with " + " and ".join(filter(None, signs)) if any(signs) else "was interrupted"
        error = cls(f"The first request with this idempotency key {how}. {cls.advice}")
        error.failure = failure
        return error


class NotReplayableError(RefusedError):
    outcome, status = KeyOutcome.NOT_REPLAYABLE, 409
    advice = (
        "The first request with this idempotency key took effect, but its result was not kept. "
        "Do not send it again."
    )


class StoreUnavailableError(RefusedError):
    outcome, status, retry_after = KeyOutcome.STORE_UNAVAILABLE, 503, 1
    advice = "The idempotency store is unavailable, so nothing was run. Retry with the same key."


class FailedAfterEffectError(RefusedError):
    """What a retry is replayed after an exception that followed `irreversible()` and made no response."""

    outcome, status = KeyOutcome.REPLAYED, 500
    advice = "The first request with this idempotency key failed after taking effect. Do not send it again."

    @property
    def code(self) -> str:
        return "idempotency_failed_after_effect"


class ReplayedFailureError(IdempotencyError):
    """The first call failed after doing something irreversible. The message is that failure's."""


class TransactionError(IdempotencyError):
    """Transactional mode could not tie the result to the work. Let it roll the transaction back."""


class SetupError(IdempotencyError):
    """The layer cannot keep its promise as it is set up. The message gives the fix."""
