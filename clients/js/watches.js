// The methods are described in watches.d.ts.
import { ApiError, AskonceError } from "./errors.js";
import { call } from "./http.js";

const ALL = "/v1/source/watches";
const PAGE_SIZE = 800;
const OUTPUT_LENGTH = 10 * 1024;

export class Watches {
  #endpoint;

  constructor(endpoint) {
    this.#endpoint = endpoint;
  }

  async create(input, { key, signal } = {}) {
    return call(this.#endpoint, "POST", ALL, { body: input, key, signal });
  }

  async list({ signal } = {}) {
    const found = [];
    for (;;) {
      const query = { limit: PAGE_SIZE, cursor: found.at(-1)?.name };
      const page = await call(this.#endpoint, "GET", ALL, { query, signal, isList: true });
      found.push(...page);
      if (page.length < PAGE_SIZE) return found;
    }
  }

  get = (watch, options) => this.#call("GET", watch, "", options);
  history = (watch, options) => this.#call("GET", watch, "/history", options);
  update = (watch, changes, options) => this.#call("PATCH", watch, "", options, changes);
  pause = (watch, options) => this.#call("POST", watch, "/pause", options);
  resume = (watch, options) => this.#call("POST", watch, "/resume", options);
  skip = (watch, options) => this.#call("POST", watch, "/skip", options);
  rotateToken = (watch, options) => this.#call("POST", watch, "/token/rotate", options);
  archive = async (watch, options) => void (await this.#call("DELETE", watch, "", options));

  async heartbeat(input, { signal } = {}) {
    return heartbeat(this.#endpoint, input, signal);
  }

  async run(name, settings, work) {
    const report = { name, settings, run_key: crypto.randomUUID() };
    const hasty = { ...this.#endpoint, timeout: 3, retry: { ...this.#endpoint.retry, attempts: 2, maxSeconds: 1 } };
    const patient = { ...hasty, retry: { ...hasty.retry, attempts: Infinity, maxSeconds: Infinity } };
    const start = { ...report, signal: "start" };
    const resending = new AbortController();
    await heartbeat(hasty, start).catch(() => {
      // Beside the work it outlasts an outage, or a long run would count as missed.
      heartbeat(patient, start, resending.signal).catch(() => {}); // The end meets the same, and warns.
    });
    let result;
    try {
      result = await work();
    } catch (error) {
      resending.abort();
      await this.#end({ ...report, signal: "fail", output: String(error?.stack ?? error) });
      throw error;
    }
    resending.abort();
    await this.#end({ ...report, signal: "success" });
    return result;
  }

  async #end(report) {
    try {
      await heartbeat(this.#endpoint, report);
    } catch (error) {
      if (!(error instanceof AskonceError)) throw error;
      console.warn(`askonce: this run of ${report.name} was not reported as it is. ${error.message}`);
      // Nobody reads a scheduled job's warnings, so an incident says that it is not being watched.
      if (error.code === "VALIDATION_ERROR" && report.settings) {
        const output = `${report.output ?? ""}\nThe settings of the Watch were refused. ${error.message}`.trim();
        await this.#end({ ...report, settings: undefined, signal: "fail", output });
      }
    }
  }

  async #call(method, watch, step, { signal } = {}, body = undefined) {
    let id = watch?.id ?? String(watch).trim();
    if (!/^wat_[0-9a-f]{30}$/.test(id)) {
      const [named] = await call(this.#endpoint, "GET", ALL, { query: { name: id }, signal, isList: true });
      if (!named) throw new ApiError(`This Source has no Watch named ${JSON.stringify(id)}.`, "NOT_FOUND");
      id = named.id;
    }
    return call(this.#endpoint, method, `${ALL}/${id}${step}`, { body, signal, isList: step === "/history" });
  }
}

function heartbeat(endpoint, { settings, output = "", ...rest }, signal) {
  // A scheduler keeps the machine's time.
  if (settings?.cron_expression || settings?.on_calendar) {
    rest.machine_timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  }
  output = output.slice(-OUTPUT_LENGTH).toWellFormed().replaceAll("\0", "\ufffd");
  return call(endpoint, "POST", "/v1/source/heartbeats", { body: { ...rest, settings, output }, signal });
}
