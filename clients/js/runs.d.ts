import type { CallOptions, JsonObject } from "./index.js";

export interface RunInput {
  /** Your own id for the task. */
  external_id: string;
  agent_name: string;
  title: string;
  task_id?: string;
  status?: "queued" | "running";
  stage?: string;
  checkpoint?: string;
  stall_after_seconds?: number;
  metadata?: JsonObject;
}

export interface Progress {
  stage?: string;
  checkpoint?: string;
  /** A Run that is waiting does not stall. */
  status?: "running" | "waiting";
}

export type RunEnding = "succeeded" | "failed" | "cancelled";

export interface Run {
  id: string;
  external_id: string;
  title: string;
  status: "queued" | "running" | "waiting" | RunEnding;
  stage: string | null;
  checkpoint: string | null;
  stalled: boolean;
  stall_action_id: string | null;
  action_count: number;
  waiting_action_count: number;
  page_url: string;
  [field: string]: unknown;
}

/** Where a method takes a Run, it also takes its id or its `external_id`. */
export interface Runs {
  /** The same input again gives the Run as it now stands. */
  start(input: RunInput, options?: CallOptions): Promise<Run>;
  get(run: Run | string, options?: CallOptions): Promise<Run>;
  /** Newest first. For the next page, pass the last Run as `before`. */
  list(options?: CallOptions & { limit?: number; before?: Run }): Promise<Run[]>;
  progress(run: Run | string, progress: Progress, options?: CallOptions): Promise<Run>;
  complete(run: Run | string, status?: RunEnding, options?: CallOptions & { reasonCode?: string }): Promise<Run>;
}
