"""The workers that ask the sign-in provider again about each person, and mark when its word has run out."""

import asyncio

from askonce.db import Connection
from askonce.server.core import admin_log
from askonce.server.core.callers import Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.core.settings import Provider
from askonce.server.features.accounts import oidc
from askonce.server.features.accounts.operations import vouching
from askonce.server.features.accounts.operations.people import follow_up, require
from askonce.server.features.accounts.store import vouching as store

_LOOK_MS = 30_000
_AT_ONCE = 8
# Longer than the slowest exchange. A provider may take a second use of one refresh token for a theft.
_LEASE_MS = 5 * 60_000


async def ask_again(service: Service) -> float:
    if (provider := service.settings.provider) is None:
        return 3600
    context = Context(service, vouching.PROVIDER)

    def due(db: Connection) -> list[store.Recheck]:
        # A trial of a backup must not spend the refresh tokens that the real server holds.
        found = store.due(db, provider.issuer, db.now_ms(), _AT_ONCE)
        return [] if found and admin_log.is_held(db) else found

    def lease(commit: Commit, caller: Caller) -> Reply[list[store.Recheck]]:
        for one in (found := due(commit.db)):
            store.keep_token(commit.db, one.person_id, one.sealed_token, commit.now_ms + _LEASE_MS)
        return Reply.of(found)

    if not await service.read(due):
        return _LOOK_MS / 1000
    leased = (await context.transact(lease)).read(list[store.Recheck])
    await asyncio.gather(*(_recheck(context, provider, one) for one in leased))
    return 0


async def mark_lapses(service: Service) -> float:
    """A request checks the time by itself. The mark is what keeps a clock that goes back from undoing it."""
    provider = service.settings.provider

    def misfiled(db: Connection) -> list[str]:
        """Who needs a first deadline or, with single sign-on turned off, has one that nothing could move."""
        return store.unwatched(db, provider.issuer) if provider else store.watched(db)

    def ms_to_next(db: Connection) -> int:
        until_ms = (now_ms := db.now_ms()) + _LOOK_MS
        return 0 if misfiled(db) else min([until_ms, *store.ending_by(db, until_ms).values()]) - now_ms

    def run(commit: Commit, caller: Caller) -> Reply[None]:
        for person_id in store.ending_by(commit.db, commit.now_ms):
            vouching.lapse(commit, require(commit.db, person_id).person, is_disowned=False)
        until_ms = vouching.deadline(provider, commit.now_ms) if provider else None
        for person_id in misfiled(commit.db):
            store.set_deadline(commit.db, person_id, until_ms)
        return Reply.of(None)

    if (pause_ms := await service.read(ms_to_next)) > 0:
        return pause_ms / 1000
    await Context(service, vouching.PROVIDER).transact(run)
    return 0


async def _recheck(context: Context[Caller], provider: Provider, leased: store.Recheck) -> None:
    """If the provider gives no answer, the next try comes when the lease ends."""
    issuer, _, token = context.service.vault.unseal(leased.sealed_token).decode().partition(" ")
    if issuer != provider.issuer or (answer := await oidc.ask_again(provider, leased.subject, token)) is None:
        return

    def run(commit: Commit, caller: Caller) -> Reply[None]:
        if store.token_of(commit.db, leased.person_id) != leased.sealed_token:
            return Reply.of(None)  # A sign-in or a reset has come in between.
        person = require(commit.db, leased.person_id).person
        if answer.refresh_token is None:
            vouching.lapse(commit, person, is_disowned=True)
            follow_up(context, commit)
        else:
            vouching.keep_token(commit, person, answer.refresh_token)
            if answer.is_confirmed:
                vouching.vouch(context, commit, person, answer.claim_values)
        return Reply.of(None)

    await context.transact(run)
