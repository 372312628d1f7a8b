"""Linking a person to a Slack account.

A code is shown to the person's session and sent from the Slack account, which proves both. It never goes
the other way: a link that Slack handed out could be passed to a victim, whose seat the sender would get.
"""

import secrets

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.slack import SlackLink
from askonce.server.core import credentials
from askonce.server.core.callers import ADMINS, PEOPLE, REVIEWERS, Caller, PersonCaller, as_person
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.accounts.operations import people
from askonce.server.features.slack import store
from askonce.server.features.slack.operations.setup import require_app
from askonce.server.features.slack.rules.setup import COMMAND

PAGE = "/account/slack"
CODE_MINUTES = 10


@allow(PEOPLE)
async def get_own(context: Context[PersonCaller]) -> tuple[str | None, SlackLink | None]:
    """The workspace's name, and the caller's link."""
    return await context.read(lambda db, caller: (store.workspace(db), store.link_of(db, caller.person.id)))


@allow(REVIEWERS)
async def make_code(context: Context[PersonCaller]) -> Reply[str]:
    """Only the page offers this, so that a stolen token cannot leave a link behind that outlives it."""

    def run(commit: Commit, caller: PersonCaller) -> Reply[str]:
        require_app(commit.db, commit.vault)
        code, until_ms = secrets.token_hex(10), commit.now_ms + CODE_MINUTES * 60_000
        hashed = credentials.hash_of(code)
        store.save_code(commit.db, caller.person.id, hashed, caller.credential or "", until_ms)
        return Reply.of(code)

    return await context.transact(run)


async def redeem(context: Context[Caller], code: str, member_id: str, name: str) -> str:
    """Slack has said who sent the code. Gives the address of the person whose code it is."""

    def run(commit: Commit, _: Caller) -> Reply[str]:
        owner = store.spend_code(commit.db, credentials.hash_of(code), commit.now_ms)
        if not (isinstance(owner, PersonCaller) and owner.person.can_decide):
            raise Refusal(Code.FORBIDDEN, "That code is wrong, used or out of date. Get a new one.")
        if (taken := store.link_to(commit.db, member_id)) and taken.user_id != owner.person.id:
            problem = f"You are linked to {taken.email}. First send: {COMMAND} unlink"
            raise Refusal(Code.INVALID_STATE, problem)
        if store.link_of(commit.db, owner.person.id):
            _unlink(commit, owner, owner.person.id)
        store.add_link(commit.db, owner.person.id, member_id, name, commit.now_ms)
        people.log(commit, owner, "user.slack_linked", owner.person, member_id=member_id, member_name=name)
        return Reply.of(owner.person.email)

    return (await context.transact(run)).read(str)


async def unlink_member(context: Context[Caller], member_id: str) -> str:
    """At the word of the Slack account itself. Gives the address of the person whose link it was."""

    def run(commit: Commit, _: Caller) -> Reply[SlackLink]:
        if (link := store.link_to(commit.db, member_id)) is None:
            raise Refusal(Code.INVALID_STATE, "Your Slack account is not linked.")
        person = people.require(commit.db, link.user_id).person
        return _unlink(commit, as_person(person, None), person.id)

    return (await context.transact(run)).read(SlackLink).email


@allow(REVIEWERS)
async def unlink_own(context: Context[PersonCaller]) -> Reply[SlackLink]:
    """Unlink your Slack account. What you have decided stands."""
    return await context.transact(lambda commit, caller: _unlink(commit, caller, caller.person.id))


@allow(ADMINS)
async def unlink(context: Context[Caller], user_id: str) -> Reply[SlackLink]:
    """Unlink someone's Slack account. Only they can link one."""
    return await context.transact(lambda commit, caller: _unlink(commit, caller, user_id))


def _unlink(commit: Commit, caller: Caller, user_id: str) -> Reply[SlackLink]:
    person = people.require(commit.db, user_id).person
    if (link := store.link_of(commit.db, person.id)) is None:
        raise Refusal(Code.INVALID_STATE, f"{person.email} has no Slack account linked.")
    store.remove_link(commit.db, person.id)
    people.log(commit, caller, "user.slack_unlinked", person, member_id=link.member_id)
    return Reply.of(link)
