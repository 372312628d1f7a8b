"""What a server that has not been set up yet tells the person who started it."""

import json
from shlex import quote

from msgspec import Struct

from askonce.protocol.admin import DAY_SECONDS, AddSource, NewSource
from askonce.server.core import credentials, directory
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.features.accounts.rules.people import an_admin_can_sign_in
from askonce.server.features.accounts.store import people
from askonce.server.features.sources.operations import create

_FIRST_SOURCE = "first-source"
_EXAMPLE = {
    "title": "Ship build 42?",
    "dedupe_key": "prod-build-42",
    "options": [{"id": "approve", "label": "Approve"}, {"id": "reject", "label": "Reject"}],
}


class _Start(Struct):
    setup_secret: str | None = None
    source: NewSource | None = None


async def welcome(service: Service) -> str:
    """Of several servers that start together, one makes the first Source, and each one's link works."""
    settings = service.settings

    def run(commit: Commit, caller: Caller) -> Reply[_Start]:
        if an_admin_can_sign_in(people.accounts(commit.db), settings.issuer):
            return Reply.of(_Start())
        until_ms = commit.now_ms + DAY_SECONDS * 1000
        secret = credentials.issue(commit.db, "setup", None, commit.now_ms, expires_at_ms=until_ms)
        source = None if directory.sources(commit.db) else create(commit, caller, AddSource(_FIRST_SOURCE))
        return Reply.of(_Start(secret, source))

    start = (await Context(service, OPERATOR).transact(run)).read(_Start)
    if start.setup_secret is None:
        return ""
    greeting = f"""
Set up the first admin with this link. It works once, within a day:

  {settings.public_url}/setup/{start.setup_secret}
"""
    if source := start.source:
        greeting += f"""
A program that asks is a Source. Here are the secrets of one, {_FIRST_SOURCE}. They are shown only now:

  Live key        {source.live_key}
  Test key        {source.test_key}
  Webhook secret  {source.webhook_secret}

To use the askonce command or the SDK as that Source, paste this into another terminal:

  export ASKONCE_URL={quote(settings.public_url)} ASKONCE_KEY={source.live_key}

Or ask a first question with curl. However often you send it, there is one question:

  {first_curl(settings.public_url, source.live_key)}
"""
    return greeting


def first_curl(public_url: str, key: str) -> str:
    """On one line, which survives being copied out of a log."""
    headers = (f"Authorization: Bearer {key}", "Idempotency-Key: run-1", "Content-Type: application/json")
    options = " ".join(f"-H {quote(header)}" for header in headers)
    return f"curl {quote(public_url + '/v1/actions')} {options} -d {quote(json.dumps(_EXAMPLE))}"
