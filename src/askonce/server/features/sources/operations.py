"""Managing Sources. Wherever one takes a `source_id`, its name will do."""

from typing import get_args

from msgspec import UNSET, Struct
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.admin import (
    Activity,
    ActivityQuery,
    AddSource,
    Day,
    NewSecret,
    NewSource,
    Rotate,
    RotateKey,
    SourceDetails,
    UpdateSource,
)
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import Environment, from_ms
from askonce.protocol.responses import Page, Reviewer
from askonce.protocol.sources import SourcePolicy
from askonce.protocol.text import reveal
from askonce.server.core import credentials, directory, usage
from askonce.server.core.callers import ADMINS, AUDITORS, GROUP, Caller, Person, Source
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import new_id
from askonce.server.core.replies import Reply
from askonce.server.features.accounts.rules.people import clean_name, differences, patched
from askonce.server.features.actions import foresight
from askonce.server.features.actions.records import recount
from askonce.server.features.actions.rules.reviewers import is_listed
from askonce.server.features.actions.store.activity import DAY_MS, median_seconds, tallies
from askonce.server.features.actions.store.stranded import stranded_by
from askonce.server.features.sources import store
from askonce.server.features.sources.rules import checked_policy

_STRANDED_NAMED = 5
# Each one adds a signature to every webhook's headers.
_MAX_WEBHOOK_SECRETS = 5


@allow(ADMINS)
async def add(context: Context[Caller], body: AddSource) -> Reply[NewSource]:
    """Add a Source, with a live key, a test key and a webhook secret."""
    return await context.transact(lambda commit, caller: Reply.of(create(commit, caller, body), 201))


def create(commit: Commit, caller: Caller, body: AddSource) -> NewSource:
    policy = _changed(commit.db, SourcePolicy(), body.policy)
    source = Source(new_id("src", commit.now_ms), clean_name("name", body.name), policy)
    _save(commit, source)
    facts = {"policy": policy, "keys_expire_in": body.keys_expire_in}
    commit.log(caller, "source.created", {"source_id": source.id, "name": source.name, **facts})
    until_ms = body.keys_expire_in and commit.now_ms + body.keys_expire_in * 1000
    return NewSource(
        source.id,
        live_key=credentials.issue(commit.db, "live", source.id, commit.now_ms, expires_at_ms=until_ms),
        test_key=credentials.issue(commit.db, "test", source.id, commit.now_ms, expires_at_ms=until_ms),
        webhook_secret=store.add_webhook_secret(commit.db, commit.vault, source.id, commit.now_ms).secret,
    )


@allow(AUDITORS)
async def list_all(context: Context[Caller]) -> Page[SourceDetails]:
    """List the Sources, by name."""

    def read(db: Connection, caller: Caller) -> Page[SourceDetails]:
        everyone, now_ms = directory.people(db), db.now_ms()
        return Page([_details(db, source, everyone, now_ms) for source in directory.sources(db)])

    return await context.read(read)


@allow(AUDITORS)
async def get(context: Context[Caller], source_id: str) -> SourceDetails:
    """Read a Source's policy, its usage, and which of its keys and webhook secrets work."""
    return await context.read(lambda db, _: _describe(db, require(db, source_id)))


@allow(ADMINS)
async def update(context: Context[Caller], source_id: str, body: UpdateSource) -> Reply[SourceDetails]:
    """Rename a Source or change its policy, which then holds for its open Actions too."""

    def run(commit: Commit, caller: Caller) -> Reply[SourceDetails]:
        old = require(commit.db, source_id)
        name = old.name if body.name is UNSET else clean_name("name", body.name)
        policy = _changed(commit.db, old.policy, body.policy)
        if (new := replace(old, name=name, policy=policy)) != old:
            _save(commit, new)
            recount(commit, old.id)
            changed = differences(old, replace(old, name=name)) | differences(old.policy, policy)
            commit.log(caller, "source.updated", {"source_id": old.id, "name": name, "changed": changed})
        return Reply.of(_describe(commit.db, new))

    return await context.transact(run)


@allow(ADMINS)
async def warnings_for(context: Context[Caller], source_id: str, body: UpdateSource) -> list[str]:
    """What an admin should know before this update: what it would approve, end or strand."""

    def read(db: Connection, caller: Caller) -> list[str]:
        old = require(db, source_id)
        if (policy := _changed(db, old.policy, body.policy)) == old.policy:
            return []
        settled = foresight.under_policy(db, new := replace(old, policy=policy))
        if policy.require_passkey:
            settled += foresight.without_passkeys(db, context.service.settings, new)
        if not (found := stranded_by(db, policies={old.id: policy})).total:
            return settled
        actions = "1 open Action" if found.total == 1 else f"{found.total:,} open Actions"
        named = [f"“{reveal(action.content.title)}”: {why}" for action, why in found.first[:_STRANDED_NAMED]]
        return [
            *settled,
            f"Nobody could approve {actions} under this policy, until it is changed again.",
            *named,
        ]

    return await context.read(read)


@allow(ADMINS)
async def signs_webhooks(context: Context[Caller], source_id: str, secret: str) -> bool:
    """Whether this webhook secret is still in force."""
    vault = context.service.vault
    return await context.read(
        lambda db, _: secret in store.webhook_secrets(db, vault, require(db, source_id).id, db.now_ms())
    )


@allow(ADMINS)
async def rotate_key(context: Context[Caller], source_id: str, body: RotateKey) -> Reply[NewSecret]:
    """Make a new live or test key. The old one works until the overlap has passed."""

    def run(commit: Commit, caller: Caller) -> Reply[NewSecret]:
        source = require(commit.db, source_id)
        if body.expires_in is UNSET:
            lifetime_ms = credentials.key_lifetime_ms(commit.db, source.id, body.environment)
        else:
            lifetime_ms = body.expires_in and body.expires_in * 1000
        credentials.retire_keys(
            commit.db, source.id, body.environment, commit.now_ms, body.overlap_seconds * 1000
        )
        until_ms = lifetime_ms and commit.now_ms + lifetime_ms
        secret = credentials.issue(
            commit.db, body.environment, source.id, commit.now_ms, expires_at_ms=until_ms
        )
        key = NewSecret(credentials.id_of(commit.db, secret), secret)
        facts = {"key_id": key.id, "environment": body.environment, "overlap_seconds": body.overlap_seconds}
        facts["expires_in"] = lifetime_ms and lifetime_ms // 1000
        commit.log(caller, "source.key_rotated", {"source_id": source.id, "name": source.name, **facts})
        return Reply.of(key, 201)

    return await context.transact(run)


@allow(ADMINS)
async def revoke_key(context: Context[Caller], source_id: str, key_id: str) -> Reply[SourceDetails]:
    """Stop a key at once."""

    def run(commit: Commit, caller: Caller) -> Reply[SourceDetails]:
        source = require(commit.db, source_id)
        if key_id not in (key.id for key in credentials.held_by(commit.db, source.id, commit.now_ms)):
            raise Refusal(Code.NOT_FOUND, f"{source.name} has no working key with that id (key_…).")
        credentials.revoke(commit.db, key_id)
        facts = {"source_id": source.id, "name": source.name, "key_id": key_id}
        commit.log(caller, "source.key_revoked", facts)
        return Reply.of(_describe(commit.db, source))

    return await context.transact(run)


@allow(ADMINS)
async def rotate_webhook_secret(context: Context[Caller], source_id: str, body: Rotate) -> Reply[NewSecret]:
    """Make a new webhook secret. Webhooks are signed with the old one too until the overlap has passed."""

    def run(commit: Commit, caller: Caller) -> Reply[NewSecret]:
        source = require(commit.db, source_id)
        added = store.add_webhook_secret(
            commit.db, commit.vault, source.id, commit.now_ms, overlap_ms=body.overlap_seconds * 1000
        )
        if len(store.describe_webhook_secrets(commit.db, source.id, commit.now_ms)) > _MAX_WEBHOOK_SECRETS:
            raise Refusal(
                Code.INVALID_STATE,
                f"{_MAX_WEBHOOK_SECRETS} secrets already overlap. Wait, or rotate with no overlap.",
            )
        facts = {"source_id": source.id, "name": source.name, "overlap_seconds": body.overlap_seconds}
        commit.log(caller, "source.webhook_secret_rotated", facts)
        return Reply.of(added, 201)

    return await context.transact(run)


@allow(ADMINS)
async def activity(context: Context[Caller], source_id: str, query: ActivityQuery) -> Activity:
    """Count a Source's questions, merges and time to decide for each recent day, oldest first."""

    def read(db: Connection, caller: Caller) -> Activity:
        source, today = require(db, source_id), db.now_ms() // DAY_MS
        numbers = range(today + 1 - query.days, today + 1)
        found = tallies(db, usage.account_of(source.id, query.environment), numbers)
        days = [
            Day(
                date=from_ms(number * DAY_MS).date(),
                questions=tally.questions,
                merges=tally.merges,
                decided=sum(one.times for one in tally.waits),
                median_seconds_to_decide=median_seconds(tally.waits),
            )
            for number, tally in zip(numbers, found, strict=True)
        ]
        return Activity(days, median_seconds([one for tally in found for one in tally.waits]))

    return await context.read(read)


def require(db: Connection, id_or_name: str) -> Source:
    if source := store.find(db, id_or_name):
        return source
    raise Refusal(Code.NOT_FOUND, f"No Source has the id or name `{reveal(id_or_name)[:100]}`.")


def _changed(db: Connection, old: SourcePolicy, change: Struct) -> SourcePolicy:
    return checked_policy(
        patched(old, change), directory.people(db), directory.groups(db), old.reviewer_user_ids
    )


def _save(commit: Commit, source: Source) -> None:
    if (other := store.find(commit.db, source.name)) and other.id != source.id:
        raise Refusal(Code.ALREADY_EXISTS, f"There is already a Source named {other.name}.", field="name")
    store.save(commit.db, source, commit.now_ms)


def _describe(db: Connection, source: Source) -> SourceDetails:
    return _details(db, source, directory.people(db), db.now_ms())


def _details(db: Connection, source: Source, everyone: list[Person], now_ms: int) -> SourceDetails:
    listed = source.policy.reviewer_user_ids
    groups = [Reviewer(name, name) for name in listed if name.startswith(GROUP)]
    accounts = {one: usage.account_of(source.id, one) for one in get_args(Environment)}
    used = usage.load(db, accounts.values())()
    return SourceDetails(
        id=source.id,
        name=source.name,
        policy=source.policy,
        reviewers=[*groups, *(person.as_reviewer for person in everyone if person.id in listed)],
        eligible_reviewer_count=sum(
            person.can_decide and is_listed(person, source.policy) for person in everyone
        ),
        keys=credentials.held_by(db, source.id, now_ms),
        webhook_secrets=store.describe_webhook_secrets(db, source.id, now_ms),
        usage={environment: used[account] for environment, account in accounts.items()},
    )
