// From the state that the server gives to the error that says "do not run".
import * as errors from "./errors.js";

const STOPS = new Map(
  Object.entries({
    pending: errors.StillOpen,
    approved: errors.StillOpen, // Its turn has not come.
    rejected: errors.Rejected,
    answered: errors.Rejected,
    not_answered: errors.NotAnswered,
    abandoned: errors.NotAnswered,
    revoked: errors.Revoked,
    lapsed: errors.Lapsed,
    superseded: errors.Superseded,
    running: errors.RunningElsewhere,
    outcome_unknown: errors.OutcomeUnknown,
    done: errors.AlreadyDone,
    failed: errors.FailedEarlier,
  }),
);
const SPENT = ["running", "outcome_unknown", "done", "failed"];

export function doNotRun({ state, message, action }) {
  return STOPS.has(state) ? new (STOPS.get(state))(message, action) : notUnderstood(state, action);
}

export function notUnderstood(state, action) {
  const message = `The server says ${JSON.stringify(state)}, which this version of askonce does not understand.`;
  return new errors.NotUnderstood(`${message} Upgrade the older of the two.`, action);
}

/** A bare id does not say whose question is meant, once a merge may have replaced its content. */
export function requireOneAsker(action) {
  if (action.occurrence_count === 1 || action.content_version === 1) return action;
  const message = `Several requests have asked through ${action.id}, and it no longer asks what it first asked.`;
  throw new errors.ApiError(`${message} Pass the Action that you mean.`, "ACTION_CHANGED");
}

/** A person answered the closed Action, not with a no, and that stands. It may have been acted on. */
export function requireYes(action) {
  const state = (SPENT.includes(action.state) ? action.verdict : action.state) ?? "pending";
  if (state === "approved" || (state === "answered" && !action.approval_option_id)) return;
  if (state === "pending") throw notUnderstood(action.status, action);
  const what = state === "answered" ? `answered ${action.resolution_option_id}` : state.replace("_", " ");
  const reason = action.withdrawal ? action.withdrawal.reason : action.resolution_reason;
  throw doNotRun({ state, message: `Not approved: ${action.id} is ${what}${reason ? `: ${reason}` : "."}`, action });
}

/** Whoever sets the variable relies on a check that this client cannot make. */
export function requireNoReviewerKeys() {
  if (globalThis.process?.env?.ASKONCE_REVIEWER_KEYS === undefined) return;
  throw new errors.AskonceError(
    "ASKONCE_REVIEWER_KEYS is set, and the JavaScript client cannot check reviewers' signatures. " +
      "Run this work under `askonce gate`, which can.",
  );
}
