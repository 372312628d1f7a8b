"""Drives wrk against a loopback port and counts only the answers that are correct.

load = Load("POST", "/v1/things", {"Idempotency-Key": "{n}"}, b'{"name": "{n}"}', status=201)
print(run(load, port=8000, connections=64, seconds=3))
"""

import json
import re
import secrets
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_SCRIPT = """
local sent, threads = 0, {}
-- Chains by their subject, and those whose next request is still to be sent.
local chains, ready = {}, {}
correct, wrong, example = 0, 0, ""

function setup(thread) table.insert(threads, thread) end

math.randomseed(tonumber(SEED))
local function uuid()
  local function r(bits) return math.random(0, 2 ^ bits - 1) end
  return string.format("%04x%04x-%04x-4%03x-a%03x-%06x%06x", r(16), r(16), r(16), r(12), r(12), r(24), r(24))
end

function request()
  local chain = table.remove(ready)
  local step, words = STEPS[chain and chain.step or 1], chain and chain.words or {}
  sent = sent + 1
  local turn = sent % math.max(#step.values, 1) + 1
  words.n, words.m, words.random = step.values[turn] or uuid(), step.second_values[turn], uuid()
  local function fill(text) return (text:gsub("{([%l_]+)}", words)) end
  local headers = {}
  for name, value in pairs(step.headers) do headers[name] = fill(value) end
  local body = step.body_varies ~= "" and fill(step.body) or step.body
  return wrk.format(step.method, fill(step.path), headers, body ~= "" and body or nil)
end

function response(status, headers, body)
  local subject = #STEPS > 1 and body:match("act_%x+") or ""
  local chain = chains[subject] or {step = 1, words = {}}
  local step, names = STEPS[chain.step], {}
  chains[subject] = nil
  for name in pairs(headers) do names[name:lower()] = true end
  if not (step.statuses[tostring(status)] and body:find(step.contains, 1, true)
    and (step.with == "" or names[step.with]) and not names[step.without]) then
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 200):gsub("[^ -~]", "?")
  elseif chain.step == #STEPS then
    correct = correct + 1
  else
    for _, name in ipairs(step.keeps) do chain.words[name] = body:match('"' .. name .. '":"(.-)"') end
    chain.step, chains[subject] = chain.step + 1, chain
    table.insert(ready, chain)
  end
end

function done(summary, latency)
  local thread, errors = threads[1], summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  io.write(string.format("\\nRESULT [%d, %d, %d, %d, %d] %s\\n", thread:get("correct"),
    thread:get("wrong") + failed, summary.duration, latency:percentile(50), latency:percentile(99),
    thread:get("example")))
end
"""


@dataclass(frozen=True)
class Load:
    """A request and its correct answer.

    `{n}` in the path, a header or the body becomes a random UUID or, if `values` are given, each of them in
    turn. `{m}` then becomes the matching one of `second_values`. `{random}` is always a random UUID.
    """

    method: str
    path: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    values: Sequence[str] = ()
    status: int | Sequence[int] = 200
    contains: str = ""
    with_header: str = ""
    without_header: str = ""
    second_values: Sequence[str] = ()
    #: Requests that follow a correct answer, one after another. The whole chain counts as one.
    #: Each answer names the Action that it is about.
    then: Sequence["Load"] = ()
    #: Fields of the answer, which later requests of the chain use as `{name}`.
    keeps: Sequence[str] = ()


@dataclass(frozen=True)
class Result:
    """`rate` is correct answers a second. The latencies are over all answers."""

    rate: float
    median_ms: float
    p99_ms: float
    correct: int
    wrong: int
    wrong_example: str = ""

    def __str__(self) -> str:
        faults = f", {self.wrong} wrong ({self.wrong_example})" if self.wrong else ""
        return f"{self.rate:,.0f}/s, median {self.median_ms:.2f} ms, p99 {self.p99_ms:.2f} ms{faults}"


def run(load: Load, *, port: int, connections: int, seconds: int) -> Result:
    if not shutil.which("wrk"):
        raise SystemExit("The benchmark needs wrk: apt-get install wrk")
    constants = {"STEPS": [_step(one) for one in (load, *load.then)], "SEED": str(secrets.randbits(48))}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "load.lua")
        script.write_text("".join(f"local {name} = {_lua(v)}\n" for name, v in constants.items()) + _SCRIPT)
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"--script={script}"]
        output = subprocess.check_output(["wrk", *options, f"http://127.0.0.1:{port}"], text=True)
    numbers, _, example = output.rpartition("RESULT ")[2].partition("] ")
    correct, wrong, duration_us, median_us, p99_us = json.loads(numbers + "]")
    rate = correct / duration_us * 1e6
    return Result(rate, median_us / 1000, p99_us / 1000, correct, wrong, example.strip())


def interleaved(
    runs: Mapping[str, tuple[Load, int]], *, connections: int, seconds: int, rounds: int
) -> dict[str, Result]:
    """Each of `{name: (load, port)}` in turn, round after round, so that drift falls on all alike."""
    results: dict[str, list[Result]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, (load, port) in runs.items():
            results[name].append(run(load, port=port, connections=connections, seconds=seconds))
    return {name: median(measured) for name, measured in results.items()}


def median(rounds: Sequence[Result]) -> Result:
    """The median of each figure over several rounds, with their counts added up."""
    return Result(
        statistics.median(result.rate for result in rounds),
        statistics.median(result.median_ms for result in rounds),
        statistics.median(result.p99_ms for result in rounds),
        sum(result.correct for result in rounds),
        sum(result.wrong for result in rounds),
        max(result.wrong_example for result in rounds),
    )


def _step(load: Load) -> dict[str, Any]:
    statuses = [load.status] if isinstance(load.status, int) else load.status
    return {
        "method": load.method,
        "path": load.path,
        "headers": load.headers,
        "body": load.body,
        "body_varies": "yes" if re.search(rb"\{[a-z_]+\}", load.body) else "",
        "values": load.values,
        "second_values": load.second_values,
        "statuses": {str(status): "" for status in statuses},
        "contains": load.contains,
        "with": load.with_header.lower(),
        "without": load.without_header.lower(),
        "keeps": load.keeps,
    }


def _lua(value: str | bytes | Mapping[str, Any] | Sequence[Any]) -> str:
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return '"' + "".join([f"\\{byte:03}" for byte in value]) + '"'
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"[{_lua(name)}] = {_lua(item)}" for name, item in value.items()) + "}"
    return "{" + ", ".join(map(_lua, value)) + "}"
