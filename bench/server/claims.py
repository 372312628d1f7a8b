"""A claim with a million finished gates stored, beside a claim with next to nothing stored."""

import json
import statistics
import time
import uuid
from collections import defaultdict
from contextlib import closing
from http.client import HTTPConnection

from askonce.db import Database
from askonce.server.maintenance import catalog
from bench.server.fill import copy, settle
from bench.server.rig import Rig
from tests.support.server import OPTIONS, binding, data

GATES, LINES = 1_000_000, 1000
#: By how many claims are sent at once, how many times that is timed.
ROUNDS = {1: 232, 64: 12}
BASELINE = "nearly empty"
_COPIES_AT_ONCE = 20_000
#: Multiplying by the one, modulo the other, scatters numbers over an index as random keys would.
_STRIDE, _PRIME = 2_654_435_761, 4_294_967_291


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            empty, full = (rig.askonce(rig.database_url(engine)) for _ in range(2))
            fill(full)
            print(f"\n{engine}, {GATES:,} gates in {LINES:,} lines")
            compare(approvals(empty, full))


def fill(askonce):
    """Copies of one finished gate's rows, each under its own id and key. Asking for each is too slow."""
    action = _approved(askonce, gate={"key": "first-key"}, dedupe_key="first-line", sequence=0)
    _finish(askonce, action)
    renamed = {
        action["id"].removeprefix("act_"): f"'{'0' * 20}' || CAST(1000000000 + n AS TEXT)",
        "first-key": f"'deploy-' || CAST(n * {_STRIDE} % {_PRIME} AS TEXT)",
        "first-line": f"'line-' || CAST(n - n / {LINES} * {LINES} AS TEXT)",
    }
    askonce.server.stop()
    with closing(Database(askonce.database_url).connect(writes=True)) as db:
        for table in catalog.tables():
            if (
                owner := "id"
                if table.name == "actions"
                else "action_id" * ("action_id" in table.columns.types)
            ):
                for first in range(0, GATES, _COPIES_AT_ONCE):
                    copy(
                        db,
                        table,
                        f"{owner} = '{action['id']}'",
                        renamed,
                        range(first, first + _COPIES_AT_ONCE),
                    )
        settle(db)
    askonce.server.start()
    assert askonce.source.look(f"deploy-{(GATES - 1) * _STRIDE % _PRIME}")["state"] == "done"


def approvals(empty, full):
    """By case, a server and the approvals to claim there."""
    count = sum(width * times for width, times in ROUNDS.items())

    def gate(server, **line):
        return _approved(server, gate={"key": f"deploy-{uuid.uuid4()}"}, **line)

    def after_another():
        line = f"line-{uuid.uuid4()}"
        earlier, later = (gate(full, dedupe_key=line) for _ in range(2))
        _finish(full, earlier)
        return later

    return {
        BASELINE: (empty, [gate(empty) for _ in range(count)]),
        "in no line": (full, [gate(full) for _ in range(count)]),
        "next in its line": (full, [gate(full, dedupe_key=f"line-{n}", sequence=1) for n in range(count)]),
        "after waiting in line": (full, [after_another() for _ in range(count)]),
    }


def compare(cases):
    """The cases take turns, so that drift falls on all alike."""
    for width, times in ROUNDS.items():
        taken = defaultdict(list)
        connections = {name: _connections(askonce, width) for name, (askonce, _) in cases.items()}
        for _ in range(times):
            for name, (askonce, actions) in cases.items():
                taken[name].append(
                    _claim_ms(askonce, connections[name], [actions.pop() for _ in range(width)])
                )
        print(f"  {width} at once")
        for name, each in taken.items():
            median = statistics.median(each)
            print(f"    {name:22} {median:7.2f} ms {median / statistics.median(taken[BASELINE]):5.2f}x")


def _connections(askonce, count):
    connections = [HTTPConnection("127.0.0.1", askonce.port) for _ in range(count)]
    for connection in connections:
        connection.connect()
    return connections


def _claim_ms(askonce, connections, actions):
    """With the plainest client, whose own time hides least."""
    headers = {"Authorization": f"Bearer {askonce.source.secret}"}
    claim = {"worker_id": "worker-1", "lease_seconds": 3600}
    bodies = [
        json.dumps(claim | {"content_fingerprint": one["content_fingerprint"]}).encode() for one in actions
    ]
    started = time.perf_counter()
    for connection, action, body in zip(connections, actions, bodies, strict=True):
        connection.request("POST", f"/v1/actions/{action['id']}/execution", body, headers)
    for connection in connections:
        answer = connection.getresponse()
        text = answer.read()
        assert answer.status == 201, text
    return (time.perf_counter() - started) * 1000


def _approved(askonce, **fields):
    asked = askonce.source.ask(
        key=fields["gate"]["key"], options=OPTIONS, subject={"image": "4f1c" * 16}, **fields
    )
    return data(askonce.person.decide(asked, "approve"))


def _finish(askonce, action):
    data(askonce.source.claim(action))
    data(askonce.source.act(action, "outcome", status="success", worker_id="worker-1", **binding(action)))
