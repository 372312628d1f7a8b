import type { ContextRequest, Control, ControlRequest, UnavailableCode } from "./conversation.js";
import type { Runs } from "./runs.js";
import type { Watches } from "./watches.js";

export type * from "./runs.js";
export type * from "./watches.js";

export type { ContextRequest, Control, ControlRequest, UnavailableCode };
export type Json = string | number | boolean | null | Json[] | { [name: string]: Json };
export type JsonObject = { [name: string]: Json };
export type Priority = "low" | "normal" | "high" | "urgent";
export type OutcomeStatus = "success" | "failed";
/** What people said. */
export type Verdict = "pending" | "approved" | "rejected" | "answered" | "not_answered";
/** Where the work stands now. */
export type State = Verdict | Withdrawal["cause"] | "abandoned" | "running" | "outcome_unknown" | "done" | "failed";

export interface Option {
  id: string;
  label: string;
  style?: "default" | "primary" | "destructive";
  sort_order?: number;
}

export type Field = { label: string } & (
  | { type: "boolean"; true_label?: string; false_label?: string }
  | { type: "single_choice"; options: Option[] }
  | { type: "multi_choice"; options: Option[]; min_selections?: number; max_selections?: number }
  | { type: "text"; placeholder?: string; multiline?: boolean; min_length?: number; max_length?: number }
  | { type: "integer" | "number"; min?: number; max?: number; step?: number; unit?: string }
  | { type: "rating"; min?: number; max?: number; low_label?: string; high_label?: string }
);
export type Interaction =
  | Field
  | { type: "form"; label: string; fields: (Field & { id: string; required?: boolean })[] };

export type Answer =
  | { type: "boolean"; value: boolean }
  | { type: "single_choice" | "text"; value: string }
  | { type: "multi_choice"; value: string[] }
  | { type: "integer" | "number" | "rating"; value: number }
  | { type: "form"; values: JsonObject };

export type ContextBlock = { title?: string } & (
  | { type: "key_value"; items: Record<string, string | number | boolean | null> }
  | { type: "code" | "diff" | "logs" | "command"; content: string; language?: string }
  | { type: "attachment"; digest: string; size: number; language?: string }
  | { type: "json"; value: Json }
  | { type: "metrics"; items: { label: string; value: string | number; unit?: string }[] }
  | { type: "links"; items: { label: string; url: string }[] }
);

export interface ApprovalPolicy {
  mode: "any" | "all" | "quorum";
  required_approvals?: number;
  approval_option_id?: string;
  rejection_option_id?: string;
  allow_source_override?: boolean;
}

export interface ActionInput {
  title: string;
  description?: string;
  priority?: Priority;
  options?: Option[];
  interaction?: Interaction;
  /** The exact thing to be done. It is shown verbatim and signed into the receipt. */
  subject?: JsonObject;
  context?: ContextBlock[];
  /** Only an answer that is signed with a passkey counts. */
  require_passkey?: boolean;
  decision_class?: string;
  decision_context?: JsonObject;
  open_url?: string;
  metadata?: JsonObject;
  dedupe_key?: string;
  /** A Run's id, or your own id for it. Under the latter, it is started if need be. */
  run_id?: string;
  callback_url?: string;
  controls?: Control[];
  /** How reviewers' questions arrive. Default: "poll". */
  context_request_mode?: "poll" | "callback" | "unsupported";
  expires_at?: string | Date;
  /** Seconds. Unlike a computed `expires_at`, it is the same when the program runs again. */
  expires_in?: number;
  on_expire?: { type: "return_expired" } | { type: "resolve"; response: Answer; reason?: string };
  visibility?: "workspace" | "restricted";
  assignee_email?: string;
  assignee_user_id?: string;
  reviewer_emails?: string[];
  reviewer_user_ids?: string[];
  approval_policy?: ApprovalPolicy;
  requested_by?: string | string[];
  /** The option that means yes, if it is not `approve`. */
  approval_option_id?: string;
  /** Seconds for which an approval may wait to be used. Default: 7 days. */
  valid_for?: number;
  /** The fields of the subject that a reviewer may change before approving. */
  editable?: string[];
}

export interface GateInput extends ActionInput {
  /** Of the gates that share a `dedupe_key`, the one with the higher number is the later. */
  sequence?: number;
}

export interface Actor {
  type: "user" | "source" | "system";
  id: string | null;
  name: string | null;
}

export interface OutcomeDetails {
  duration_ms?: number | null;
  rollback?: boolean;
  reason_code?: string | null;
  note?: string;
}

export interface Outcome extends Required<OutcomeDetails> {
  id: string;
  action_id: string;
  status: OutcomeStatus;
  reported_by: Actor;
  created_at: string;
}

export interface Withdrawal {
  cause: "revoked" | "lapsed" | "superseded";
  by: Actor;
  reason: string | null;
  superseded_by: string | null;
  created_at: string;
}

/** A later server may add fields, and values to any of these unions. */
export interface Action {
  id: string;
  status: "open" | "resolved" | "cancelled" | "expired";
  verdict: Verdict;
  state: State;
  source_id: string;
  source_name: string;
  environment: "live" | "test";
  action_version: number;
  fingerprint: string;
  content_fingerprint: string;
  content_version: number;
  occurrence_count: number;
  title: string;
  description: string;
  priority: Priority;
  options: Option[];
  interaction: Interaction | null;
  /** With a reviewer's changes, if there is an `amendment`. */
  subject: JsonObject | null;
  editable: string[];
  amendment: { by: Actor; original: JsonObject } | null;
  ruling: { version: number; then: "approve" | "reject" | "ask"; rule: string | null; notes: string[] } | null;
  context: ContextBlock[];
  approval_policy: ApprovalPolicy | null;
  approval_option_id: string | null;
  gate: { key: string; attempt?: number } | null;
  dedupe_key: string | null;
  sequence: number | null;
  metadata: JsonObject;
  response: Answer | null;
  resolution_option_id: string | null;
  resolution_reason: string | null;
  resolved_by_type: Actor["type"] | null;
  closed_by: Actor | null;
  receipt: string | null;
  valid_until: string | null;
  withdrawal: Withdrawal | null;
  outcome: Outcome | null;
  disputing_outcome: Outcome | null;
  controls: Control[];
  control_requests: ControlRequest[];
  /** What reviewers have asked and the Source has not answered. */
  pending_questions: ContextRequest[];
  on_it: Actor | null;
  created_at: string;
  updated_at: string;
  expires_at: string | null;
  resolved_at: string | null;
  closed_at: string | null;
  review_url: string;
}

export interface GateStatus {
  key: string;
  attempt: number;
  state: State;
  /** The state in a sentence or two, with what to do about it. */
  message: string;
  /** The earlier Action with the same dedupe key that must end first. */
  waiting_behind: string | null;
  downstream_key: string;
  /** Null if its question was replaced, was never put, or is past retention. */
  action: Action | null;
}

export interface Approval<Subject = JsonObject> {
  readonly action: Action;
  /** What the reviewer approved, with any changes that they made. */
  readonly subject: Subject;
  /** For the idempotency key of the API that does the work: the same for every attempt. */
  readonly downstreamKey: string;
  /** Set during the work, these are recorded with the outcome. */
  note?: string;
  reasonCode?: string;
  rollback?: boolean;
  /** Set during the work, this records no outcome and hands the approval back, for a later run to claim. */
  isReleased?: boolean;
  /** After the work: what the server recorded. Null if it was aborted, or the report failed. */
  readonly outcome: Outcome | null;
}

/** Every duration is in seconds. */
export interface ClientOptions {
  /** Default: ASKONCE_URL. */
  url?: string;
  /** A Source key. Default: ASKONCE_KEY. */
  key?: string;
  /** For one try. Default: 15. */
  timeout?: number;
  retry?: { attempts?: number; maxSeconds?: number; firstPause?: number; maxPause?: number };
}
export interface CallOptions {
  signal?: AbortSignal;
}
export interface CreateOptions extends CallOptions {
  /** Seconds to remember the key: 24 hours by default, 90 days at most. */
  keyTtl?: number;
}
export interface WaitOptions extends CallOptions {
  /** Seconds. By default, until the Action closes. */
  timeout?: number;
  /** Called once with each question that a reviewer asks. Text that it returns is sent as the reply. */
  onQuestion?: (question: ContextRequest) => string | void | Promise<string | void>;
}
export interface AskOptions extends CreateOptions, WaitOptions {
  /** Called before the wait: the place to show `review_url`. */
  onAsked?: (action: Action) => unknown;
}
export interface RequestOptions extends WaitOptions {
  /** The next number asks afresh, if the attempt before failed or can never run. Default: 1. */
  attempt?: number;
  /** Accept a test key, which can approve its own questions. */
  allowTest?: boolean;
}
export interface GateOptions extends RequestOptions {
  /** Called whenever the gate is found waiting, for people or for its turn: the place to show its `message`. */
  onWait?: (status: GateStatus) => unknown;
  /** How long a worker may be silent before its outcome is unknown. Default: 60. */
  leaseSeconds?: number;
  /** Errors that mean "paused, and safe to start again". They hand the approval back. */
  releaseOn?: ErrorClass | ErrorClass[];
}
type ErrorClass = abstract new (...args: never[]) => unknown;

export class Client {
  constructor(options?: ClientOptions);
  readonly watches: Watches;
  readonly runs: Runs;
  /** Runs `work` once for this key, after a person approves, and resolves to its result. Otherwise throws `DoNotRun`. */
  gate<Result, Subject extends JsonObject = JsonObject>(
    input: GateInput & { subject?: Subject },
    key: string,
    work: (approval: Approval<Subject>) => Result | Promise<Result>,
    options?: GateOptions,
  ): Promise<Result>;
  /** Asks what `gate` would, with no waiting. Nothing is spent. */
  request(input: GateInput, key: string, options?: RequestOptions): Promise<GateStatus>;
  /** How a gate stands, by default in the attempt that got furthest. */
  status(key: string, options?: CallOptions & { attempt?: number }): Promise<GateStatus>;
  /** The context block for a text of up to 32 MiB, which is uploaded if it would take over `room` bytes. */
  show(
    content: string | Uint8Array,
    options?: CallOptions & { title?: string; kind?: "code" | "diff" | "logs" | "command"; language?: string; room?: number },
  ): Promise<ContextBlock>;
  /** Takes back an approval that no worker has claimed. */
  revoke(action: Action | string, options?: CallOptions & { reason?: string; key?: string }): Promise<Action>;
  /** Opens an Action. The same `key` and input again gives the first response; without one, a key is made. */
  create(input: ActionInput, key?: string, options?: CreateOptions): Promise<Action & { idempotent_replay: boolean }>;
  get(action: Action | string, options?: CallOptions): Promise<Action>;
  /** The Action once it is closed, however it closed. Throws `Superseded`, or `StillOpen` at the timeout. */
  wait(action: Action | string, options?: WaitOptions): Promise<Action>;
  /** Creates and waits. Resolves only if a person answered, and not with a no; otherwise throws `DoNotRun`. */
  ask<Subject extends JsonObject>(
    input: ActionInput & { subject: Subject },
    key?: string,
    options?: AskOptions,
  ): Promise<Omit<Action, "subject"> & { response: Answer; subject: Subject }>;
  ask(input: ActionInput, key?: string, options?: AskOptions): Promise<Action & { response: Answer }>;
  /** Given an Action, cancels only if its content is still the same. */
  cancel(action: Action | string, options?: CallOptions & { reason?: string; key?: string }): Promise<Action>;
  /** Answers a reviewer's question or, given an Action, its oldest. With `unavailable`, the text says why not. */
  reply(
    to: ContextRequest | Action | string,
    text: string,
    options?: CallOptions & { unavailable?: UnavailableCode; key?: string },
  ): Promise<Action>;
  /** Says how a press of a control is going, or how it ended. The first ending is final. */
  reportControl(
    controlRequestId: string,
    status: "running" | "succeeded" | "failed",
    options?: CallOptions & { message?: string; reasonCode?: string },
  ): Promise<ControlRequest>;
  /** Records what came of a resolved Action. The first outcome is final. */
  outcome(action: Action, status: OutcomeStatus, details?: OutcomeDetails, options?: CallOptions): Promise<Outcome>;
}

export class AskonceError extends Error {}
export class ApiError extends AskonceError {
  code: string;
  details: JsonObject;
}
export class Unavailable extends ApiError {
  idempotencyKey?: string;
}
export class Unreadable extends Unavailable {}
export class DoNotRun extends AskonceError {
  action: Action | null;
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
