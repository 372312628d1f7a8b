"""Taking the sign-in provider's word for a person: how long they may act, and which groups they are in.

Each sign-in there, and each re-check, moves a deadline ahead, which `core.credentials` holds every caller to.
A refusal brings it to now. So a provider that is down, or gives no refresh token, needs nothing of its own.

A lapse pauses tokens instead of deleting them, and leaves groups alone, since a provider refuses a refresh
token that is merely old in the same words as one of a person who was removed. If a group shrank for that, a
question that needs all its members could pass without them.
"""

import logging
from collections.abc import Collection

from msgspec.structs import replace

from askonce.protocol.errors import Code, Refusal
from askonce.server.core import credentials, directory
from askonce.server.core.callers import OPERATOR, Caller, Person
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.settings import Provider
from askonce.server.features.accounts.operations.people import follow_up, log
from askonce.server.features.accounts.rules.claims import groups_for
from askonce.server.features.accounts.rules.single_sign_on import ProviderIdentity
from askonce.server.features.accounts.store import links, people, vouching

PROVIDER = replace(OPERATOR, actor=replace(OPERATOR.actor, name="single sign-on"))
RECHECK_MS = 15 * 60_000

logger = logging.getLogger(__name__)


def renew(context: Context[Caller], commit: Commit, person: Person, identity: ProviderIdentity) -> None:
    """The person has signed in at the provider."""
    if identity.refresh_token:  # Google gives one only the first time, so the last one is kept.
        keep_token(commit, person, identity.refresh_token)
    elif vouching.token_of(commit.db, person.id) is None:
        logger.warning("The sign-in provider gave no refresh token for %s, who is not re-checked", person.id)
    if not vouch(context, commit, person, identity.claim_values):
        raise Refusal(
            Code.UNAVAILABLE,
            "The sign-in provider could not say which groups you are in. Try again; the server's log has the "
            "cause.",
        )


def vouch(context: Context[Caller], commit: Commit, person: Person, values: tuple[str, ...] | None) -> bool:
    """Without `values`, it does nothing for someone whose groups depend on them, and says so."""
    if values is None and directory.followed_groups(commit.db).keys() & person.groups:
        return False
    assert commit.settings.provider
    if vouching.has_lapsed(commit.db, person.id):
        log(commit, PROVIDER, "user.vouched_for_again", person)
    vouching.vouch(commit.db, person.id, deadline(commit.settings.provider, commit.now_ms), values or ())
    _regroup(context, commit, person, values or ())
    return True


def keep_token(commit: Commit, person: Person, refresh_token: str) -> None:
    """Sealed with its issuer, so that after a change of provider it is never shown to the new one."""
    sealed = commit.vault.seal(f"{commit.settings.issuer} {refresh_token}".encode())
    vouching.keep_token(commit.db, person.id, sealed, commit.now_ms + RECHECK_MS)


def lapse(commit: Commit, person: Person, *, is_disowned: bool) -> None:
    """Links end too: with a reset link that they had seen, they could come back without the provider."""
    vouching.lapse(commit.db, person.id, is_disowned=is_disowned)
    credentials.revoke_all(commit.db, person.id, "session", "invite")
    links.revoke_seen_by(commit.db, person.id)
    if is_disowned:
        vouching.keep_token(commit.db, person.id, None, None)
    cause = "refused" if is_disowned else "unconfirmed"
    log(commit, PROVIDER, "user.no_longer_vouched_for", person, cause=cause)
    logger.warning("The sign-in provider no longer vouches for %s (%s)", person.id, cause)


def forget(context: Context[Caller], commit: Commit, person: Person) -> None:
    """The person is disconnected from the provider, which has no more say over them."""
    vouching.forget(commit.db, person.id)
    _regroup(context, commit, person, ())


def deadline(provider: Provider, now_ms: int) -> int:
    return now_ms + provider.grace_hours * 3_600_000


def _regroup(context: Context[Caller], commit: Commit, person: Person, values: Collection[str]) -> None:
    groups = groups_for(person.groups, directory.followed_groups(commit.db), values)
    if changed := sorted(set(groups) ^ set(person.groups)):
        people.save_groups(commit.db, replace(person, groups=groups))
        for group in changed:
            added, removed = ([person.email], []) if group in groups else ([], [person.email])
            commit.log(PROVIDER, "group.updated", {"group": group, "added": added, "removed": removed})
        follow_up(context, commit)
