export class AskonceError extends Error {
  name = this.constructor.name;
}

/** The server refused the request. `code` says why. */
export class ApiError extends AskonceError {
  constructor(message, code, details = {}) {
    super(message);
    this.code = code;
    this.details = details;
  }
}

/** No usable answer, even after retries. A write may have happened: repeat it with `idempotencyKey`. */
export class Unavailable extends ApiError {
  constructor(message, idempotencyKey, retryAfter = 0) {
    super(message, "UNAVAILABLE");
    this.idempotencyKey = idempotencyKey;
    this.retryAfter = retryAfter;
  }
}

/** Something answered, with the HTTP status in `details`, but not as an askonce server does. */
export class Unreadable extends Unavailable {
  constructor(message, idempotencyKey, status) {
    super(message, idempotencyKey);
    this.details = { status };
  }
}

/** The answer, or the lack of one, does not clear the work. */
export class DoNotRun extends AskonceError {
  constructor(message, action) {
    super(message);
    this.action = action;
  }
}

export class AlreadyDone extends DoNotRun {}
export class Rejected extends DoNotRun {}
export class Superseded extends DoNotRun {}
export class NotAnswered extends DoNotRun {}
export class StillOpen extends NotAnswered {}
export class Revoked extends NotAnswered {}
export class Lapsed extends NotAnswered {}
export class RunningElsewhere extends DoNotRun {}
export class OutcomeUnknown extends DoNotRun {}
export class FailedEarlier extends DoNotRun {}
export class NotUnderstood extends DoNotRun {}
