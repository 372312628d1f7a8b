import type { CallOptions } from "./index.js";

/** The schedule is one of the first three. What is left out stays as it is. */
export interface WatchSettings {
  interval_seconds?: number;
  cron_expression?: string;
  on_calendar?: string;
  schedule_type?: "interval" | "cron" | "on_calendar" | "none";
  timezone?: string;
  grace_seconds?: number;
  max_runtime_seconds?: number;
  priority?: "low" | "normal" | "high" | "urgent";
  runbook_url?: string;
  signal_method?: "post" | "any";
}

export interface Heartbeat {
  name: string;
  signal?: "start" | "success" | "fail";
  exit_status?: number;
  output?: string;
  /** The same in a run's start and its end. */
  run_key?: string;
  settings?: WatchSettings;
}

export interface Watch {
  id: string;
  name: string;
  status: "new" | "healthy" | "down" | "paused";
  derived_status: Watch["status"] | "late" | "running";
  /** Given only by `create` and `rotateToken`. */
  heartbeat_url: string | null;
  page_url: string;
  incident_action_id: string | null;
  incident_kind: "missed" | "failed" | "timeout" | null;
  last_success_at: string | null;
  next_expected_at: string | null;
  [field: string]: unknown;
}

export interface WatchRun {
  number: number;
  result: "started" | "success" | "missed" | "failed" | "timeout";
  at: string;
  duration_ms: number | null;
  exit_status: number | null;
  output: string;
}

/** Where a method takes a Watch, it also takes its id or its name. */
export interface Watches {
  /** Runs `work`, and reports its start and its end. The Watch is made if need be. It runs even if the server is away. */
  run<Result>(name: string, settings: WatchSettings, work: () => Result | Promise<Result>): Promise<Result>;
  /** Sends one signal. The Watch is made if need be. */
  heartbeat(input: Heartbeat, options?: CallOptions): Promise<Watch>;
  create(input: WatchSettings & { name: string }, options?: CallOptions & { key?: string }): Promise<Watch>;
  list(options?: CallOptions): Promise<Watch[]>;
  get(watch: Watch | string, options?: CallOptions): Promise<Watch>;
  /** Its last hundred runs, newest first. */
  history(watch: Watch | string, options?: CallOptions): Promise<WatchRun[]>;
  update(watch: Watch | string, changes: WatchSettings & { name?: string }, options?: CallOptions): Promise<Watch>;
  pause(watch: Watch | string, options?: CallOptions): Promise<Watch>;
  resume(watch: Watch | string, options?: CallOptions): Promise<Watch>;
  /** Closes its incident, and expects the next run. */
  skip(watch: Watch | string, options?: CallOptions): Promise<Watch>;
  rotateToken(watch: Watch | string, options?: CallOptions): Promise<Watch>;
  archive(watch: Watch | string, options?: CallOptions): Promise<void>;
}
