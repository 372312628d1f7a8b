/** A button beside the answer. It calls `callback_url` or opens `url`, and decides nothing. */
export interface Control {
  key: string;
  label: string;
  kind?: "callback" | "link";
  url?: string | null;
  destructive?: boolean;
  expires_at?: string | Date | null;
}

/** One press of a control. */
export interface ControlRequest {
  id: string;
  action_id: string;
  control_key: string;
  control_label: string;
  requested_by_name: string | null;
  requested_at: string;
  status: "requested" | "delivered" | "running" | "succeeded" | "failed" | "expired" | "cancelled";
  result_message: string | null;
  result_reason_code: string | null;
  completed_at: string | null;
}

export type UnavailableCode = "not_available" | "cannot_access" | "not_applicable" | "sensitive" | "unknown";

/** A reviewer's question to the Source. */
export interface ContextRequest {
  id: string;
  action_id: string;
  number: number;
  question: string;
  requested_fields: string[];
  requested_by_name: string | null;
  requested_at: string;
  status: "pending" | "provided" | "unavailable";
}
