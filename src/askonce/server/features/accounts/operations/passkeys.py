"""A person's passkeys: adding, listing and removing them, and the file of public keys that workers pin.

No API route adds one. That takes a browser in which the person has only just proved who they are.
"""

from typing import NamedTuple

from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import from_ms, from_ms_if_set
from askonce.protocol.passkeys import Passkey, RenamePasskey, ReviewerKeysQuery, fingerprint
from askonce.protocol.responses import Page
from askonce.protocol.signatures import ReviewerKey, ReviewerKeyFile
from askonce.protocol.text import reveal
from askonce.server.core import directory, notices, passkeys, sign_ins
from askonce.server.core.callers import (
    ADMINS,
    AUDITORS,
    GROUP,
    NOBODY,
    PEOPLE,
    Caller,
    Person,
    PersonCaller,
    Source,
    as_person,
    normal_name,
)
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import new_id
from askonce.server.core.passkeys import StoredPasskey
from askonce.server.core.relying_party import RelyingParty
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Settings
from askonce.server.features.accounts import ways_in
from askonce.server.features.accounts.operations import people
from askonce.server.features.accounts.rules.people import clean_name, split_names
from askonce.server.features.passkeys import ceremonies, challenges

_MAX_PASSKEYS = 20


class Answered(NamedTuple):
    """What a browser sends back once its passkey has answered a page's challenge."""

    browser: str
    challenge: str
    answer: str
    #: For a new passkey.
    name: str = ""


@allow(PEOPLE)
async def add_own(context: Context[PersonCaller], answered: Answered) -> Reply[Passkey]:
    def run(commit: Commit, caller: PersonCaller) -> Reply[Passkey]:
        sign_in = ways_in.require_fresh(commit.db, caller)
        added = enrol(commit, caller.person, answered, sign_in.proof)
        notices.tell(context, commit, caller.person.id, f"The passkey {_describe(added)} was added.")
        return Reply.of(_view(added, commit.settings), 201)

    return await context.transact(run)


def enrol(commit: Commit, person: Person, answered: Answered, added_after: str) -> StoredPasskey:
    db = commit.db
    challenge = challenges.require_open(db, commit.vault, answered.browser, answered.challenge)
    attestation = ceremonies.parse(answered.answer, ceremonies.Attestation)
    made = ceremonies.check_made(commit.settings, attestation, challenge)
    # A worker counts people by their keys, so no key may stand for two.
    if passkeys.is_taken(db, made.credential_id, made.public_key):
        raise Refusal(Code.ALREADY_EXISTS, "That passkey has already been added.")
    if len(passkeys.held_by(db, person.id)) >= _MAX_PASSKEYS:
        raise Refusal(Code.INVALID_STATE, f"A person can have {_MAX_PASSKEYS} passkeys; remove one first.")
    passkey = StoredPasskey(
        id=new_id("pky", commit.now_ms),
        person_id=person.id,
        name=clean_name("name", answered.name, required=False) or "Passkey",
        added_after=added_after,
        created_at_ms=commit.now_ms,
        **made._asdict(),
    )
    challenges.spend(db, challenge)
    passkeys.add(db, passkey)
    key = {"credential_id": passkey.credential_id, "public_key": ceremonies.encode(passkey.public_key)}
    log(commit, as_person(person, None), "added", person, passkey, added_after=added_after, **key)
    return passkey


@allow(PEOPLE)
async def list_own(context: Context[PersonCaller]) -> Page[Passkey]:
    """List your passkeys, oldest first."""
    return await context.read(lambda db, caller: _list(db, caller.person.id, context.service.settings))


@allow(AUDITORS)
async def list_for(context: Context[Caller], user_id: str) -> Page[Passkey]:
    """List a person's passkeys, oldest first."""
    return await context.read(lambda db, _: _list(db, user_id, context.service.settings))


@allow(PEOPLE)
async def rename_own(context: Context[PersonCaller], passkey_id: str, body: RenamePasskey) -> Reply[Passkey]:
    """Give one of your passkeys another name."""

    def run(commit: Commit, caller: PersonCaller) -> Reply[Passkey]:
        old = _require(commit.db, caller.person, passkey_id)
        passkey = replace(old, name=clean_name("name", body.name))
        passkeys.rename(commit.db, passkey.id, passkey.name)
        log(commit, caller, "renamed", caller.person, passkey)
        return Reply.of(_view(passkey, commit.settings))

    return await context.transact(run)


@allow(PEOPLE)
async def remove_own(context: Context[PersonCaller], passkey_id: str) -> Reply[Passkey]:
    """Remove one of your passkeys, unless it is your last way to sign in."""

    def run(commit: Commit, caller: PersonCaller) -> Reply[Passkey]:
        account = people.require(commit.db, caller.person.id)
        had_a_way = ways_in.can_sign_in(commit.db, commit.settings, account)
        reply = _remove(context, commit, caller, caller.person, passkey_id)
        if had_a_way and not ways_in.can_sign_in(commit.db, commit.settings, account):
            raise Refusal(Code.INVALID_STATE, "This is your only way to sign in. Add another passkey first.")
        return reply

    return await context.transact(run)


@allow(ADMINS)
async def remove_for(context: Context[Caller], user_id: str, passkey_id: str) -> Reply[Passkey]:
    """Remove a person's passkey, and sign out the browsers that it signed in."""

    def run(commit: Commit, caller: Caller) -> Reply[Passkey]:
        return _remove(context, commit, caller, people.require(commit.db, user_id).person, passkey_id)

    return await context.transact(run)


@allow(PEOPLE)
async def own_reviewer_keys(context: Context[PersonCaller]) -> ReviewerKeyFile:
    """Get your public keys, as the file that a worker pins."""
    settings = context.service.settings
    return await context.read(lambda db, it: _file(db, settings, ReviewerKeysQuery(people=it.person.id)))


@allow(AUDITORS)
async def reviewer_keys(context: Context[Caller], query: ReviewerKeysQuery) -> ReviewerKeyFile:
    """Get people's public keys, as the file that a worker pins."""
    return await context.read(lambda db, _: _file(db, context.service.settings, query))


def report_copy(context: Context[Caller], commit: Commit, passkey: StoredPasskey) -> None:
    """The passkey stays, or whoever has the copy could lock its owner out."""
    person = people.require(commit.db, passkey.person_id).person
    log(commit, NOBODY, "copy_suspected", person, passkey)
    text = f"The passkey {_describe(passkey)} was refused, since it may have been copied."
    notices.tell(context, commit, person.id, text)


def log(
    commit: Commit, caller: Caller, what: str, person: Person, passkey: StoredPasskey, **facts: str
) -> None:
    known = {"passkey_id": passkey.id, "name": passkey.name, "fingerprint": fingerprint(passkey.public_key)}
    people.log(commit, caller, f"user.passkey_{what}", person, **known, **facts)


def _remove(
    context: Context[Caller], commit: Commit, caller: Caller, person: Person, passkey_id: str
) -> Reply[Passkey]:
    passkey = _require(commit.db, person, passkey_id)
    passkeys.remove(commit.db, passkey.id)
    sign_ins.end_those_by(commit.db, person.id, passkey.id, but_hash=caller.credential)
    log(commit, caller, "removed", person, passkey)
    people.follow_up(context, commit)
    by = "" if caller.actor.id == person.id else f" by {ways_in.name_of_admin(caller)}"
    notices.tell(context, commit, person.id, f"The passkey {_describe(passkey)} was removed{by}.")
    return Reply.of(_view(passkey, commit.settings))


def _describe(passkey: StoredPasskey) -> str:
    return f"“{passkey.name}” ({fingerprint(passkey.public_key)})"


def _require(db: Connection, person: Person, passkey_id: str) -> StoredPasskey:
    for passkey in passkeys.held_by(db, person.id):
        if passkey.id == passkey_id:
            return passkey
    raise Refusal(Code.NOT_FOUND, f"{person.email} has no such passkey; it may have been removed.")


def _list(db: Connection, user_id: str, settings: Settings) -> Page[Passkey]:
    return Page([_view(one, settings) for one in passkeys.held_by(db, people.require(db, user_id).person.id)])


def _view(passkey: StoredPasskey, settings: Settings) -> Passkey:
    return Passkey(
        id=passkey.id,
        name=passkey.name,
        fingerprint=fingerprint(passkey.public_key),
        rp_id=passkey.rp_id,
        is_usable=passkey.rp_id == RelyingParty.at(settings.public_url).id,
        is_synced=passkey.is_synced,
        added_after=passkey.added_after,
        created_at=from_ms(passkey.created_at_ms),
        last_used_at=from_ms_if_set(passkey.used_at_ms),
    )


def _file(db: Connection, settings: Settings, query: ReviewerKeysQuery) -> ReviewerKeyFile:
    party = RelyingParty.at(settings.public_url)
    held = [one for one in passkeys.every(db) if one.rp_id == party.id]
    owner_ids = {one.person_id for one in held}
    signers = [
        one for one in directory.people(db) if one.can_decide and not one.is_disowned and one.id in owner_ids
    ]
    if names := split_names(normal_name(query.people)):
        chosen = {one.id for name in names for one in _named(db, name, signers, party)}
        signers = [one for one in signers if one.id in chosen]
    if not signers:
        raise Refusal(Code.NOT_FOUND, f"Nobody who can decide has a passkey for {party.id} yet.")
    sources = [_source(db, name) for name in split_names(query.sources)]
    needed = query.required_approvals or max((one.policy.required_approvals for one in sources), default=1)
    if needed > len(signers):
        raise invalid(
            "required_approvals", f"is {needed}, more than the number of people with keys, {len(signers)}."
        )
    return ReviewerKeyFile(
        rp_id=party.id,
        origin=party.origin,
        source_ids=[one.id for one in sources],
        required_approvals=needed,
        keys=[
            ReviewerKey(
                user_id=person.id,
                email=person.email,
                name=one.name,
                credential_id=one.credential_id,
                public_key=ceremonies.encode(one.public_key),
            )
            for person in signers
            for one in held
            if one.person_id == person.id
        ],
    )


def _named(db: Connection, name: str, signers: list[Person], party: RelyingParty) -> list[Person]:
    if found := [one for one in signers if name in (one.id, one.email, *one.groups)]:
        return found
    if name in directory.groups(db):
        raise Refusal(Code.NOT_FOUND, f"Nobody in {name} who can decide has a passkey for {party.id}.")
    if name.startswith(GROUP):
        raise Refusal(Code.NOT_FOUND, f"There is no group `{reveal(name)[:100]}`.")
    person = people.require_active(db, name).person
    if person.is_disowned:
        raise Refusal(Code.NOT_FOUND, f"The sign-in provider no longer vouches for {person.email}.")
    why = "is an auditor, and decides nothing" if person.is_auditor else f"has no passkey for {party.id}"
    raise Refusal(Code.NOT_FOUND, f"{person.email} {why}.")


def _source(db: Connection, name: str) -> Source:
    for source in directory.sources(db):
        if name.casefold() in (source.id, source.name.casefold()):
            return source
    raise Refusal(Code.NOT_FOUND, f"No Source has the id or name `{reveal(name)[:100]}`.")
