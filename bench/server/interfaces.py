"""Everything else that users call, one call at a time, on a small Action and on large ones."""

import asyncio
import random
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


def main(options):
    for engine in options.engines:
        with Rig() as rig, asyncio.Runner() as runner:
            askonce = rig.askonce(rig.database_url(engine))
            admin = askonce.server.person("--admin")
            print(f"\n{engine}, one call at a time: a small Action, then one with a 400 KB diff")
            small, large = (
                _calls(askonce, rig.folder, runner, diff) for diff in (_diff(200), _diff(DIFF_BYTES))
            )
            for name in small:
                times = 3 if name.startswith("CLI") else 9
                figures = (f"{median_ms(calls[name], times=times):7.1f} ms" for calls in (small, large))
                print(f"  {name:34}", *figures)
            _after_many_repeats(askonce, admin)
            askonce.server.stop()
            print(f"  {'start-up, until it answers':34} {elapsed_ms(askonce.server.start):7.1f} ms")


def _calls(askonce, folder, runner, diff):
    url, source, person = askonce.server.url, askonce.source, askonce.person
    fields = {"options": OPTIONS, "context": [{"type": "diff", "content": diff}]}
    action_id = source.ask(**fields)["id"]
    client, async_client = Client(url, source.secret), AsyncClient(url, source.secret)
    page = page_reader(askonce, person)
    (diff_file := folder / f"{len(diff)}.diff").write_text(diff)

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

    def cli(*arguments, status=0):
        command = [Path(sys.executable).with_name("askonce"), *arguments]
        done = subprocess.run(
            command, env={"ASKONCE_URL": url, "ASKONCE_KEY": source.secret}, capture_output=True
        )
        assert done.returncode == status, done.stderr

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
        "CLI ask": partial(cli, "ask", "Ship?", "--diff", diff_file),
        "CLI get": partial(cli, "get", action_id),
        "CLI list": partial(cli, "list"),
        "CLI doctor": partial(cli, "doctor"),
    }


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
