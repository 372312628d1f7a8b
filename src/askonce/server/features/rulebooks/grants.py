"""Listing and ending grants."""

from collections.abc import Sequence

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import from_ms
from askonce.protocol.requests import Revoke
from askonce.protocol.responses import Actor, Page
from askonce.protocol.rules import Grant
from askonce.server.core import directory
from askonce.server.core.callers import OPERATOR, PEOPLE, REVIEWERS, Caller, PersonCaller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.core.replies import Reply
from askonce.server.features.actions.records import ACTIONS, stage
from askonce.server.features.actions.rules import approvals
from askonce.server.features.actions.rules.rulings import GrantRecord, grant_given_with
from askonce.server.features.actions.rules.state import Change
from askonce.server.features.actions.store import actions, allowances


@allow(PEOPLE)
async def list_visible(context: Context[Caller]) -> Page[Grant]:
    """List the grants in force that you gave or could have given; for an admin or an auditor, all."""

    def read(db: Connection, caller: Caller) -> Page[Grant]:
        lookups = Lookups(db)
        return Page(
            [
                _view(grant, lookups)
                for source in directory.sources(db)
                if source.rules_digest
                for grant in allowances.grants_in_force(db, source.id, lookups.now_ms)
                if grant.rules_version == source.rules_version and _may_end(caller, grant, lookups)
            ]
        )

    return await context.read(read)


@allow(REVIEWERS)
async def end(context: Context[Caller], grant_id: str) -> Reply[Grant]:
    """End a grant now, and revoke what it has approved that has not begun."""

    def run(commit: Commit, caller: Caller) -> Reply[Grant]:
        grant = allowances.grant(commit.db, grant_id)
        if grant is None or not _may_end(caller, grant, commit):
            raise Refusal(Code.NOT_FOUND, "There is no such grant in force, or it is not yours to end.")
        _end(commit, grant, caller.actor)
        commit.log(caller, "grant.ended", {"source_id": grant.source_id, "grant_id": grant.id})
        return Reply.of(_view(grant, commit))

    return await context.transact(run, lock="grants")


def end_with_their_approvals(commit: Commit, changes: Sequence[Change]) -> None:
    """Whoever takes back a slip means the grant that came with it too."""
    for change in changes:
        withdrawal = change.after.withdrawal
        is_revoked = (
            withdrawal and withdrawal.cause == "revoked" and change.before and change.before.is_unspent
        )
        if withdrawal and is_revoked and (grant := grant_given_with(change.after)):
            _end(commit, grant, withdrawal.by)


def _end(commit: Commit, grant: GrantRecord, by: Actor) -> None:
    revoking = Revoke(f"{by.name} ended the grant.")
    for action_id in allowances.end_grant(commit.db, grant.id):
        if (action := commit.get(ACTIONS, action_id)) and action.is_unspent:
            stage(commit, *approvals.revoke(action, revoking, OPERATOR, commit))


def _may_end(caller: Caller, grant: GrantRecord, lookups: Lookups) -> bool:
    if (
        not isinstance(caller, PersonCaller)
        or caller.person.sees_everything
        or caller.person.id == grant.by.id
    ):
        return True
    action = actions.get(lookups.db, grant.action_id)
    return bool(
        action and approvals.may_oversee(caller.person, action, lookups.source(grant.source_id).policy)
    )


def _view(grant: GrantRecord, lookups: Lookups) -> Grant:
    return Grant(
        id=grant.id,
        source_id=grant.source_id,
        source_name=lookups.source(grant.source_id).name,
        environment=grant.environment,
        decision_class=grant.decision_class,
        run_id=grant.run_id,
        rule=grant.rule,
        granted_by=grant.by,
        action_id=grant.action_id,
        expires_at=from_ms(grant.expires_at_ms),
        uses=allowances.count_uses(lookups.db, grant.id, 0),
    )
