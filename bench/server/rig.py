"""Servers under test, with durable commits and authentication on, and the loads that they are given."""

import json
import sys
import tempfile
import uuid
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import psycopg

from askonce.db import Database
from askonce.server.features.actions.store.actions import decode_state
from bench import wrk
from bench.environment import serving
from tests.support.postgres import Postgres
from tests.support.server import OPTIONS, ServerProcess, data

ENGINES = ("sqlite", "postgresql")
FIRST_TIME = '"idempotent_replay":false'
QUESTION = {"title": "Ship build 42?", "dedupe_key": "prod-{n}", "options": OPTIONS}


class Rig(ExitStack):
    """Everything that it starts is stopped when it exits."""

    @cached_property
    def postgres(self):
        """With its log files made beforehand. One that has run for a while reuses them; a new one stalls."""
        postgres = self.enter_context(Postgres(durable=True))
        with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET min_wal_size = '1GB'")
            connection.execute("SELECT pg_reload_conf()")
            for _ in range(48):
                connection.execute("SELECT pg_logical_emit_message(false, 'bench', ''), pg_switch_wal()")
            connection.execute("CHECKPOINT")
        return postgres

    @cached_property
    def folder(self):
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="askonce-bench-")))

    def database_url(self, engine):
        if engine == "postgresql":
            return self.postgres.new_database()
        return f"sqlite:///{self.folder}/{uuid.uuid4().hex}.db"

    def askonce(self, database_url):
        return Deployment(self.process(database_url), database_url)

    def process(self, database_url):
        return self.enter_context(ServerProcess(self.folder / "data", ASKONCE_DATABASE_URL=database_url))

    def bare_route(self):
        command = "uvicorn bench.server.bare_route:app --log-level error --no-access-log --port {}"
        return self.enter_context(serving(Path(sys.prefix), command))


class Deployment:
    def __init__(self, server, database_url):
        self.server, self.database_url = server, database_url
        self.port, self.source, self.person = server.port, server.source(), server.person()
        server.admin("update-source", self.source.id, "--max-open-actions", "100000000")

    def creates(self, **fields):
        body = json.dumps(QUESTION | fields).encode()
        return wrk.Load("POST", "/v1/actions", headers(self.source), body, status=201, contains=FIRST_TIME)

    def merges(self):
        self.source.ask(**QUESTION | {"dedupe_key": "hot"})
        return replace(self.creates(dedupe_key="hot"), status=200)

    def replays(self):
        keys = [uuid.uuid4().hex for _ in range(256)]
        for key in keys:
            data(self.source.post("/v1/actions", self.creates().body.replace(b"{n}", key.encode()), key=key))
        return replace(self.creates(), values=keys, contains='"idempotent_replay":true')

    def decisions(self, count):
        """Approvals of `count` Actions, oldest first. They are created first if too few are open."""
        sql = "SELECT state FROM actions WHERE environment = 'live' AND status = 'open' ORDER BY id LIMIT ?"
        with closing(Database(self.database_url)) as database:
            while len(rows := database.read(lambda db: db.execute(sql, count))) < count:
                wrk.run(self.creates(), port=self.port, connections=64, seconds=1)
        unrepeated = [action for (state,) in rows if (action := decode_state(state)).version == 1]
        return wrk.Load(
            "POST",
            "/v1/actions/{n}/decision",
            headers(self.person) | {"Idempotency-Key": "{random}"},
            b'{"action_version": 1, "fingerprint": "{m}", "option_id": "approve"}',
            values=[action.id for action in unrepeated],
            second_values=[action.fingerprint for action in unrepeated],
            contains=FIRST_TIME,
        )

    def gates(self):
        """Whole gates: ask, decide, claim and report."""
        source, person = headers(self.source), headers(self.person)
        version = {"action_version": 1, "fingerprint": "{fingerprint}"}
        worker = {"worker_id": "worker-{id}"}

        def step(verb, headers, status, contains, /, **body):
            path = "/v1/actions/{id}/" + verb
            return wrk.Load(
                "POST", path, headers, json.dumps(body).encode(), status=status, contains=contains
            )

        rest = [
            step("decision", person, 200, '"approved"', option_id="approve", **version),
            step(
                "execution", source, 201, '"running"', content_fingerprint="{content_fingerprint}", **worker
            ),
            step("outcome", source, 201, '"success"', status="success", **version, **worker),
        ]
        question = json.dumps({"title": QUESTION["title"], "gate": {"key": "deploy-{n}"}}).encode()
        keeps = ("id", "fingerprint", "content_fingerprint")
        return wrk.Load(
            "POST", "/v1/gates", source, question, status=201, contains='"pending"', then=rest, keeps=keeps
        )


def headers(caller):
    return {
        "Authorization": f"Bearer {caller.secret}",
        "Idempotency-Key": "{n}",
        "Content-Type": "application/json",
    }
