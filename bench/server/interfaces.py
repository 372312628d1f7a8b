"""Everything else that users call, one call at a time, on a small Action and on large ones."""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import uuid
from functools import partial
from pathlib import Path

from askonce import AsyncClient, Client
from bench import wrk
from bench.server.rig import Rig
from bench.server.timing import elapsed_ms, median_ms, page_reader
from tests.support.server import OPTIONS, data

REPEATS = 100_000
DIFF_BYTES = 400_000
BARE_IMPORT = [sys.executable, "-c", "import click, httpcore2, httpx2, msgspec"]


def main(options):
    for engine in options.engines:
        with Rig() as rig, asyncio.Runner() as runner:
            askonce = rig.askonce(rig.database_url(engine))
            admin = askonce.server.person("--admin")
            print(f"\n{engine}, one call at a time: a small Action, then one with a 400 KB diff")
            diffs = _diff(200), _diff(DIFF_BYTES)
            small, large = (_calls(askonce, runner, diff) for diff in diffs)
            for name in small:
                print(f"  {name:34}", *(f"{median_ms(calls[name]):7.1f} ms" for calls in (small, large)))
            _time_commands(askonce, rig.folder, diffs)
            _after_many_repeats(askonce, admin)
            askonce.server.stop()
            print(f"  {'start-up, until it answers':34} {elapsed_ms(askonce.server.start):7.1f} ms")


def _calls(askonce, runner, diff):
    url, source, person = askonce.server.url, askonce.source, askonce.person
    fields = {"options": OPTIONS, "context": [{"type": "diff", "content": diff}]}
    action_id = source.ask(**fields)["id"]
    client, async_client = Client(url, source.secret), AsyncClient(url, source.secret)
    page = page_reader(askonce, person)

    def unseen_page():
        """The server has not rendered this content before."""
        changed = [{"type": "diff", "content": f"{diff}+{uuid.uuid4()}\n"}]
        page(f"/actions/{data(source.patch({'id': action_id}, context=changed))['id']}")

    def mcp(tool, **arguments):
        call = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": tool, "arguments": arguments},
        }
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        assert not source.post("/mcp", call, headers=headers).json()["result"]["isError"]

    def whole_life():
        action = data(person.decide(source.ask(**fields), "approve"))
        data(source.claim(action))
        data(source.report(action, worker_id="worker-1"))

    return {
        "SDK create": lambda: client.create("Ship?", **fields),
        "SDK create, async": lambda: runner.run(async_client.create("Ship?", **fields)),
        "SDK get": lambda: client.get(action_id),
        "SDK get, async": lambda: runner.run(async_client.get(action_id)),
        "ask, decide, claim and report": whole_life,
        "MCP ask": lambda: mcp("ask", key=uuid.uuid4().hex, title="Ship?", context=fields["context"]),
        "inbox": partial(page, "/"),
        "Action page": partial(page, f"/actions/{action_id}"),
        "PATCH, then the Action page": unseen_page,
    }


def _time_commands(askonce, folder, diffs, rounds=3):
    """Each round times a bare import too, so that the ratios hold on a machine whose speed drifts."""
    columns = []
    for diff in diffs:
        samples = [_commands_ms(askonce, folder, diff) for _ in range(rounds)]
        columns.append({name: statistics.median(sample[name] for sample in samples) for name in samples[0]})
    print("  commands, and their ratio to a bare import of their libraries:")
    for name in columns[0]:
        print(f"  {name:34}", *(f"{ms[name]:7.1f} ms {ms[name] / ms['bare import']:4.2f}x" for ms in columns))


def _commands_ms(askonce, folder, diff):
    """One run of each command, on Actions that are at the stage which it needs."""
    source, person = askonce.source, askonce.person
    (diff_file := folder / "change.diff").write_text(diff)

    def run(command, caller=source, status=0):
        environment = {"ASKONCE_URL": askonce.server.url, "ASKONCE_KEY": caller.secret}
        done = subprocess.run(command, env=environment, capture_output=True)
        assert done.returncode == status, done.stderr
        return done.stdout

    def cli(*arguments, **options):
        return partial(run, [Path(sys.executable).with_name("askonce"), *arguments], **options)

    fields = {"options": OPTIONS, "context": [{"type": "diff", "content": diff}]}
    answered, withdrawn = source.ask(**fields), source.ask(**fields)
    gate = ("gate", "Ship?", "--key", uuid.uuid4().hex, "--diff", diff_file, "--timeout", "0")
    gated = json.loads(cli(*gate, "--json", "--", "/bin/true", status=124)())["action"]
    data(person.decide(gated, "approve"))
    commands = {
        "bare import": partial(run, BARE_IMPORT),
        "CLI ask": cli("ask", "Ship?", "--diff", diff_file),
        "CLI get": cli("get", answered["id"]),
        "CLI decide": cli(
            "decide", answered["id"], "approve", "--fingerprint", answered["fingerprint"], caller=person
        ),
        "CLI wait, once answered": cli("wait", answered["id"]),
        "CLI outcome": cli("outcome", answered["id"], "success"),
        "CLI cancel": cli("cancel", withdrawn["id"]),
        "CLI gate, once approved": cli(*gate, "--", "/bin/true"),
        "CLI list": cli("list"),
        "CLI doctor": cli("doctor"),
    }
    return {name: elapsed_ms(command) for name, command in commands.items()}


def _after_many_repeats(askonce, admin):
    merges = askonce.merges()
    [hot] = data(askonce.source.get("/v1/source/actions", dedupe_key="hot"))
    while askonce.source.read(hot)["occurrence_count"] < REPEATS:
        wrk.run(merges, port=askonce.port, connections=64, seconds=2)
    page = page_reader(askonce, admin)
    calls = {
        "Action page": partial(page, f"/actions/{hot['id']}"),
        "last page of events": lambda: data(
            askonce.source.get(f"/v1/source/actions/{hot['id']}/events", cursor=REPEATS - 50)
        ),
        "Source page and chart": partial(page, f"/admin/sources/{askonce.source.id}"),
        "people": partial(page, "/admin/people"),
        "delivery log": partial(page, "/admin/deliveries"),
        "audit export": lambda: admin.get("/v1/admin/audit", format="csv").raise_for_status(),
    }
    print(f"  with an Action of {REPEATS:,} repeats:")
    for name, call in calls.items():
        print(f"  {name:34} {median_ms(call):7.1f} ms")


def _diff(size):
    choices, lines = random.Random(size), ["--- a/app.py\n", "+++ b/app.py\n", "@@ -1,9 +1,9 @@\n"]
    while sum(map(len, lines)) < size:
        lines += (
            f"{choices.choice('+- ')}    total_{choices.randrange(999)} = price * {choices.random()}\n"
            for _ in range(4)
        )
    return "".join(lines)
