"""One run: set everything up, work and break things, let the servers catch up, and check."""

import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from askonce.db import Database
from askonce.server.embedded import EmbeddedServer
from chaos import checker, gates, network, watches
from chaos.audit import keep_checkpoint, the_audit_record_verifies
from chaos.clients import Workload
from chaos.faults import Faults
from chaos.history import History
from tests.support.server import ServerProcess, new_person, new_source

_ROOT = str(Path(__file__).parents[1])
_CATCH_UP_SECONDS = 150  # A killed server's deliveries are taken over only when its hold on them ends.


@dataclass(frozen=True)
class Plan:
    operations: int
    kills: int
    seed: int = 1
    clients: int = 16
    with_gates: bool = True
    #: Past 10 s, a frozen server outlasts the others' wait for its locks.
    longest_freeze_seconds: float = 12
    #: What Python is given, before `serve`, to start a server.
    program: tuple[str, ...] = ("-m", "askonce")


@dataclass
class Result:
    history: History
    actions: dict
    violations: dict
    faults: Counter
    seconds: float


def run(plan, folder, postgres=None):
    """Three servers on `postgres` or, without it, two on one SQLite file. Their logs stay in `folder`."""
    data = folder / "data"
    settings = variables(postgres.new_database() if postgres else f"sqlite:///{folder}/askonce.db")
    with EmbeddedServer(data, settings) as setting_up:
        source, people = accounts(setting_up)
    program = (sys.executable, *plan.program)
    with ExitStack() as stack:
        servers = [
            stack.enter_context(ServerProcess(data, program=program, PYTHONPATH=_ROOT, **settings))
            for _ in range(3 if postgres else 2)
        ]
        url = stack.enter_context(network.balancer(folder, [server.port for server in servers]))
        keep_checkpoint(servers[0], folder)
        faults = Faults(servers, postgres, plan.seed, plan.longest_freeze_seconds)
        result = exercise(plan, url, settings["ASKONCE_DATABASE_URL"], source, people, faults)
        result.violations[the_audit_record_verifies] = the_audit_record_verifies(servers, folder)
        return result


def variables(database_url):
    return {"ASKONCE_DATABASE_URL": database_url, "ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}


def accounts(server):
    """A long run leaves more questions open than a Source may by default."""
    return new_source(server, max_open_actions=10_000_000), [new_person(server) for _ in range(3)]


def exercise(plan, url, database_url, source, people, faults):
    history, started = History(), time.monotonic()
    with network.receiver(history, source.webhook_secret) as callback_url:
        with network.lossy_proxy(url, plan.seed) as proxy:
            callers = {"source": source.secret, "people": [person.secret for person in people]}
            workload = Workload(history, url=url, lossy_url=proxy.url, callback_url=callback_url, **callers)
            beside = history, (url, proxy.url), source.secret, people[0].secret, plan.seed
            pipelines = gates.pipelines(*beside) if plan.with_gates else nullcontext()
            with watches.jobs(*beside), pipelines, workload.running(plan.clients, plan.seed):
                _work(workload, plan.operations, faults.schedule(plan.kills))
        seconds = time.monotonic() - started
        _catch_up(database_url)
    actions = checker.stored_actions(database_url)
    spoiled = Counter(
        {"answer lost after commit": sum(bool(seen.fault and seen.status) for seen in proxy.seen)}
    )
    return Result(history, actions, checker.check(history, actions), faults.done + spoiled, seconds)


def _work(workload, operations, faults):
    """Cut the writes into one stretch for each fault, and strike a third of the way into each."""
    allowed = 0
    for number, fault in enumerate(faults or [lambda: None], start=1):
        stretch = operations * number // max(len(faults), 1) - allowed
        workload.allow(stretch)
        workload.wait_for(allowed + stretch // 3)
        fault()
        allowed += stretch
    workload.wait_for(operations)


def _catch_up(database_url):
    """Wait until no deadline or lease is still to end and the outbox is empty. The checker says the rest."""
    unfinished = """
        SELECT 1 FROM actions WHERE due_at_ms IS NOT NULL
        UNION ALL SELECT 1 FROM watches WHERE due_at_ms IS NOT NULL
        UNION ALL SELECT 1 FROM deliveries WHERE status = 'pending' LIMIT 1
    """
    give_up_at = time.monotonic() + _CATCH_UP_SECONDS
    with closing(Database(database_url)) as database:
        while database.read(lambda db: db.execute(unfinished)) and time.monotonic() < give_up_at:
            time.sleep(0.1)
