"""What rules and the tool gate cost: creates under 50 rules, one call that a rule approves, and the hook."""

import json
import os
import statistics
import subprocess
import sys
import uuid
from collections import defaultdict

from askonce import Client
from askonce.agents import ToolCall, ToolGate
from bench import wrk
from bench.server.rig import Deployment, Rig
from bench.server.timing import elapsed_ms
from tests.support.rules import rule

RULES = 50
CALLS, COMMANDS = 300, 11
REFUND = {"decision_class": "refund", "subject": {"order": 1841, "cents": 2500}}
# The worst place for the rule that matches is the last.
OTHERS = [
    f'decision_class == "tool_{n}" && subject.cents <= 100' if n % 2 else f"subject.cents == {n}"
    for n in range(RULES - 1)
]


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            askonce = rig.askonce(rig.database_url(engine))
            print(f"\n{engine}, {RULES} rules, of which the last matches")
            _creates(askonce, rig.folder, options)
            _set_rules(askonce, rig.folder, "approve")
            _calls(askonce)
            _hook(askonce, rig.folder)


def _set_rules(askonce, folder, then):
    others = [rule(f"rule {n}", when, "reject") for n, when in enumerate(OTHERS)]
    last = rule("refunds", 'decision_class == "refund" && subject.cents <= 5000', then or "ask")
    (path := folder / "rules.toml").write_text("".join([*others, last]) if then else "")
    askonce.server.admin("set-rules", askonce.source.id, str(path))


def _creates(askonce, folder, options):
    """Each on a Source of its own: new rules go over all open Actions, which would weigh on the next run."""
    loads, results = {}, defaultdict(list)
    for then in (None, "ask", "approve"):
        deployment = Deployment(askonce.server, askonce.database_url)
        _set_rules(deployment, folder, then)
        loads[then] = deployment.creates(**REFUND)
    order = list(loads)
    for _ in range(options.rounds):
        for then in order:
            results[then].append(
                wrk.run(loads[then], port=askonce.port, connections=64, seconds=options.seconds)
            )
        order = [*order[1:], order[0]]
    medians = {then: wrk.median(measured) for then, measured in results.items()}
    for then, result in medians.items():
        print(f"  creates, {then or 'no rules':9} {result.rate / medians[None].rate:.2f}x  {result}")


def _calls(askonce):
    with Client(askonce.server.url, askonce.source.secret) as client:
        gate = ToolGate(client)

        def call():
            with gate.run(ToolCall("refund", REFUND["subject"], [uuid.uuid4()], "conversation")):
                pass

        def create():
            client.create(
                "Refund?", options=["approve", "reject"], decision_class="other", subject={"cents": 2500}
            )

        _compare({"one create": create, "a call that a rule approves": call}, CALLS)


def _hook(askonce, folder):
    settings = {"ASKONCE_URL": askonce.server.url, "ASKONCE_KEY": askonce.source.secret}
    environment, asked, ids = (
        os.environ | settings | {"XDG_CACHE_HOME": str(folder)},
        askonce.source.ask(),
        [],
    )

    def run(*arguments, event=None):
        call = {"tool_name": "refund", "tool_input": REFUND["subject"], "tool_use_id": f"call-{len(ids)}"}
        text = json.dumps({"hook_event_name": event, "session_id": "session", **call}).encode()
        command = [sys.executable, "-m", "askonce", *arguments]
        done = subprocess.run(command, input=text, env=environment, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b""), done.stderr

    commands = {
        "askonce get": lambda: (ids.append(None), run("get", asked["id"])),
        "the hook, before": lambda: run("hook", event="PreToolUse"),
        "the hook, after": lambda: run("hook", event="PostToolUse"),
    }
    _compare(commands, COMMANDS)


def _compare(calls, times):
    """In turns, so that a slow moment falls on all alike."""
    rounds = [[elapsed_ms(call) for call in calls.values()] for _ in range(times)]
    medians = [statistics.median(taken) for taken in zip(*rounds, strict=True)]
    for name, median in zip(calls, medians, strict=True):
        print(f"  {name:28} {median / medians[0]:.2f}x  {median:.1f} ms")
