"""Heartbeats beside new Actions; then, with 100,000 Watches, the idle server and how soon it notices."""

import statistics
import time
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime

import psutil
from msgspec.structs import replace

from askonce.db import Database
from askonce.server.core.ids import new_id
from askonce.server.features.watches import store, tokens
from askonce.server.features.watches.rules import steps
from askonce.server.features.watches.rules.plans import Plan
from askonce.server.features.watches.rules.schedules import Schedule
from bench import wrk
from bench.server.rig import Rig
from bench.server.timing import median_ms, page_reader
from tests.support.server import data

BEATING, IDLE, MISSED = 10_000, 100_000, 20
IDLE_SECONDS = 8
SCHEDULES = [
    Schedule("interval", 3600),
    Schedule("cron", 0, "30 2 * * *", "Europe/Berlin"),
    Schedule("on_calendar", 0, "Mon..Fri 09:00", "America/New_York"),
]


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            askonce = rig.askonce(rig.database_url(engine))
            print(f"\n{engine}, {BEATING:,} Watches, 64 connections")
            _heartbeats(askonce, _fill(askonce, BEATING), options)
            askonce = rig.askonce(rig.database_url(engine))
            _fill(askonce, IDLE)
            print(f"{engine}, {IDLE:,} Watches")
            print(f"  idle          {_idle_share(askonce):.2%} of a core")
            delays = _delays_seconds(askonce)
            print(f"  noticed after {statistics.median(delays):.3f} s, and {max(delays):.3f} s at worst")
            get = page_reader(askonce, askonce.person)
            for path in ("/watches", "/watches?search=nothing"):
                print(f"  {path:24} {median_ms(lambda get=get, path=path: get(path)):.1f} ms")


def _heartbeats(askonce, secrets, options):
    loads = {
        "new Actions": askonce.creates(),
        "heartbeats": wrk.Load("POST", "/hb/{n}", values=secrets, status=204),
    }
    results = defaultdict(list)
    for _ in range(options.rounds):
        for name, load in loads.items():
            results[name].append(wrk.run(load, port=askonce.port, connections=64, seconds=options.seconds))
    medians = {name: wrk.median(measured) for name, measured in results.items()}
    for name, result in medians.items():
        print(f"  {name:13} {result.rate / medians['new Actions'].rate:.2f}x  {result}")


def _fill(askonce, count):
    """Healthy Watches, a third on each kind of schedule. Returns their tokens."""
    secrets, changes = [], []
    with closing(Database(askonce.database_url)) as database:
        now_ms = database.read(lambda db: db.now_ms())
        models = [steps.create("", askonce.source.id, "live", Plan("", one), now_ms) for one in SCHEDULES]
        heard = [change for model in models for change in _first_runs(model, now_ms)]
        for number in range(count):
            change, watch_id = heard[number % len(heard)], new_id("wat", now_ms)
            secret, token = tokens.issue(watch_id, now_ms)
            plan = replace(change.after.plan, name=f"job-{number}")
            watch = replace(change.after, id=watch_id, plan=plan, token=token)
            changes.append(replace(change, after=watch, is_new=number == 0))
            secrets.append(secret)
        for start in range(0, count, 2000):
            database.transact(lambda tx, start=start: store.save(tx, changes[start : start + 2000]))
    return sorted(secrets)  # In no order of age, as heartbeats come.


def _first_runs(watch, now_ms):
    """Every eighth heartbeat files its Watch's history, so the Watches start at each point of that round."""
    for _ in range(8):
        yield (change := store.with_entry(steps.hear(watch, steps.Report("success"), now_ms)))
        watch = change.after


def _idle_share(askonce):
    process = psutil.Process(askonce.server.process.pid)
    time.sleep(1)
    process.cpu_percent()
    time.sleep(IDLE_SECONDS)
    return process.cpu_percent() / 100


def _delays_seconds(askonce):
    """From the end of a Watch's grace to its incident, for Watches that fall due over a few seconds."""
    due = {}
    for number in range(MISSED):
        settings = {"on_calendar": "*:*:*", "grace_seconds": 1 + number % 4}
        watch = data(
            askonce.source.post("/v1/source/heartbeats", {"name": f"missed-{number}", "settings": settings})
        )
        due[watch["id"]] = datetime.fromisoformat(watch["next_evaluation_at"])
    delays = {}
    while len(delays) < MISSED:
        for incident in data(askonce.source.get("/v1/source/actions", status="open")):
            watch_id = incident["metadata"]["watch_id"]
            delays.setdefault(watch_id, (datetime.now(UTC) - due[watch_id]).total_seconds())
        time.sleep(0.02)
    return list(delays.values())
