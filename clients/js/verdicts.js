// What a closed Action means for the caller who asked it, by the same rules as the Python SDK.
import { NotAnswered, NotUnderstood, Rejected } from "./errors.js";

const QUESTIONS = ["boolean", "single_choice", "multi_choice", "text", "integer", "number", "rating", "form"];

/** A person answered, and not with a no. Otherwise it throws `DoNotRun`. */
export function requireYes(action) {
  requireUnderstood(action);
  if (action.status !== "resolved" || action.resolved_by_type !== "user") {
    throw new NotAnswered(`${action.id} is ${action.status}, with no person's answer.`, action);
  }
  if (!isGoAhead(action)) {
    const because = action.resolution_reason ? `: ${action.resolution_reason}` : ".";
    throw new Rejected(`Not approved by ${action.closed_by?.name ?? "the reviewer"}${because}`, action);
  }
}

function requireUnderstood(action) {
  for (const [what, value, known] of [
    ["status", action.status, ["open", "resolved", "cancelled", "expired"]],
    ["decider", action.resolved_by_type, ["user", "source", "system"]],
    ["question", action.interaction?.type, QUESTIONS],
    ["answer", action.response?.type, QUESTIONS],
    ["vote", action.approval_progress?.state, ["pending", "approved", "rejected", "overridden", "expired", "cancelled"]],
    ["execution", action.execution?.state, ["running", "outcome_unknown", "finished"]],
    ["outcome", action.outcome?.status, ["success", "failed"]],
  ]) {
    if (value == null || known.includes(value)) continue;
    const found = `The ${what} of ${action.id} is ${JSON.stringify(value)}`;
    const advice = `Upgrade it, or see ${action.review_url}`;
    throw new NotUnderstood(`${found}, which this version of askonce does not understand. ${advice}`, action);
  }
}

/** Where one option is the approval, no other is. A plain choice has no wrong answer but a refusal. */
function isGoAhead({ interaction, approval_policy: policy, response }) {
  if (interaction.type === "boolean") return response.value === true;
  if (interaction.type !== "single_choice") return true;
  if (response.value === policy?.rejection_option_id) return false;
  const approval = policy?.approval_option_id ?? "approve";
  if (interaction.options.some((option) => option.id === approval)) return response.value === approval;
  return !["reject", "no", "deny"].includes(response.value.toLowerCase());
}
