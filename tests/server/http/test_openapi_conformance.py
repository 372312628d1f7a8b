"""Schemathesis against a server of our own: no 500, and no answer outside the OpenAPI document.

Each generated request, valid or not, is sent as every kind of caller. For a long run, with the boundary
values too: `FUZZ_EXAMPLES=100 pytest tests/server/http/test_openapi_conformance.py`.
"""

import os
import sys
from itertools import count

import msgspec
import pytest
import requests
import schemathesis
from hypothesis import Phase, settings
from schemathesis.specs.openapi import checks

from askonce.server.http import openapi
from tests.ops.support import opened
from tests.support.server import binding, data, new_person, new_source, unique
from tests.support.tables import ROUTES

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
NETWORK_EVENTS = {"connect", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr"}

schema = schemathesis.openapi.from_dict(
    msgspec.json.decode(msgspec.json.encode(openapi.document(ROUTES))),
    config=schemathesis.Config.from_dict({"seed": 1, "phases": {"coverage": {"enabled": bool(EXAMPLES)}}}),
)


@pytest.fixture(scope="module")
def stopped_attempts():
    """While this module runs, Python itself stops every look-up of, and connection to, another host."""
    attempts, is_on = [], True

    def stop_others(event, arguments):
        if is_on and event.startswith("socket.") and event.removeprefix("socket.") in NETWORK_EVENTS:
            target = arguments[0] if event.startswith("socket.get") else arguments[1]
            if "127.0.0.1" not in (target, target and target[0]):
                attempts.append((event, target))
                raise PermissionError("The fuzzed server must reach nothing.")

    sys.addaudithook(stop_others)
    yield attempts
    is_on = False


@pytest.fixture(scope="module")
def world(stopped_attempts, new_database_url, tmp_path_factory):
    """The server's outbox does not run, so no generated callback or destination is ever sent to."""
    with (
        opened(tmp_path_factory.mktemp("fuzzed"), {"ASKONCE_DATABASE_URL": new_database_url()}) as server,
        requests.Session() as session,
    ):
        session.trust_env = False
        yield World(server, session)


class World:
    """Every kind of caller, and real objects for generated requests to be aimed at."""

    def __init__(self, server, session):
        self.url, self.session = server.url, session
        self.source, self.admin = new_source(server), new_person(server, is_admin=True)
        self.callers = [None, self.source, self.source.test, new_person(server), self.admin]
        self.turns = count()
        spare_source, spare_person = new_source(server), new_person(server)
        added = {"url": "json://127.0.0.1/never-sent"}
        destination = data(self.admin.post("/v1/admin/destinations", added, key="destination"))
        self.source.ask()
        self.ids = {
            "source_id": spare_source.id,
            "user_id": spare_person.id,
            "destination_id": destination["id"],
            "delivery_id": data(self.admin.get("/v1/admin/deliveries"))[0]["id"],
        }

    def aim(self, case):
        """Random ids end at 404 and random fingerprints at 409, so two requests in three get real ones."""
        if case.query and str(case.query.get("wait_seconds")) in map(str, range(1, 31)):
            case.query["wait_seconds"] = 0
        if (turn := next(self.turns) % 3) == 0:
            return
        real = dict(self.ids)
        if "action_id" in (case.path_parameters or {}):
            action = self.source.ask()
            if turn == 2:
                data(self.admin.decide(action, "approve"))
            real |= binding(action) | {
                "action_id": action["id"],
                "content_fingerprint": action["content_fingerprint"],
            }
        for part in (case.path_parameters, case.body):
            if isinstance(part, dict):
                part.update({name: real[name] for name in real.keys() & part.keys()})
        case.headers = {**(case.headers or {}), "Idempotency-Key": unique("key")}


@schema.parametrize()
@settings(max_examples=EXAMPLES or 4, phases=[Phase.explicit, Phase.generate])
def test_every_answer_is_in_the_document(case, world, stopped_attempts):
    world.aim(case)
    for caller in world.callers:
        headers = {"Authorization": f"Bearer {caller.secret}"} if caller else {}
        response = case.call(world.url, world.session, headers=headers)
        case.validate_response(response, checks=CHECKS)
    assert stopped_attempts == []
