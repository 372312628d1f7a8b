// Reviewers' questions, and a Source's replies.
import { ApiError } from "./errors.js";
import { call } from "./http.js";

export function reply(endpoint, actionId, text, { questionId, unavailable, key, signal }) {
  const [route, said] = unavailable
    ? ["context-request/unavailable", { reason: text, reason_code: unavailable }]
    : ["replies", { text }];
  const body = { ...said, context_request_id: questionId };
  return call(endpoint, "POST", `/v1/source/actions/${actionId}/${route}`, { body, key, signal });
}

/** Hands each reviewer's question to a waiting caller once, and sends back what the caller returns. */
export class Listener {
  /** The number of the last question that was handed over. */
  seen = 0;
  #actionId;
  #onQuestion;
  #signal;

  constructor({ onQuestion = warn, signal }) {
    this.#onQuestion = onQuestion;
    this.#signal = signal;
  }

  async hear(patience, action) {
    // A gate that was abandoned asks again, with a new Action.
    if (action.id !== this.#actionId) [this.#actionId, this.seen] = [action.id, 0];
    for (const question of action.pending_questions ?? []) {
      if (question.number <= this.seen) continue;
      this.seen = question.number;
      const text = await this.#onQuestion(question);
      if (typeof text !== "string" || !text.trim()) continue;
      const how = { questionId: question.id, key: `reply-${question.id}`, signal: this.#signal };
      try {
        await patience.send((endpoint) => reply(endpoint, action.id, text, how));
      } catch (error) {
        // People can decide without it, so the wait goes on. A used key means that another waiter has answered.
        if (!(error instanceof ApiError)) throw error;
        if (error.code !== "IDEMPOTENCY_KEY_REUSED") console.warn(`The reply about ${action.id} was not sent. ${error.message}`);
      }
    }
  }
}

function warn({ requested_by_name, action_id, question }) {
  console.warn(`${requested_by_name} asks about ${action_id}: ${JSON.stringify(question)}. Answer with \`reply\`.`);
}
