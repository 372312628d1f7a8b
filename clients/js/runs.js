// The methods are described in runs.d.ts.
import { ApiError } from "./errors.js";
import { call } from "./http.js";

const ALL = "/v1/source/runs";

export class Runs {
  #endpoint;

  constructor(endpoint) {
    this.#endpoint = endpoint;
  }

  async start(input, { signal } = {}) {
    return call(this.#endpoint, "POST", "/v1/runs", { body: input, signal });
  }

  async list({ limit, before, signal } = {}) {
    return call(this.#endpoint, "GET", ALL, { query: { limit, cursor: before?.id }, signal, isList: true });
  }

  get = (run, options) => this.#call("GET", run, "", options);
  progress = (run, progress, options) => this.#call("PATCH", run, "/progress", options, progress);
  complete = (run, status = "succeeded", { reasonCode, ...options } = {}) =>
    this.#call("POST", run, "/complete", options, { status, reason_code: reasonCode });

  async #call(method, run, step, { signal } = {}, body = undefined) {
    let id = run?.id ?? String(run);
    if (!/^run_[0-9a-f]{30}$/.test(id)) {
      const [named] = await call(this.#endpoint, "GET", ALL, { query: { external_id: id }, signal, isList: true });
      if (!named) throw new ApiError(`This Source has no Run ${JSON.stringify(id)}.`, "NOT_FOUND");
      id = named.id;
    }
    return call(this.#endpoint, method, `${ALL}/${id}${step}`, { body, signal });
  }
}
