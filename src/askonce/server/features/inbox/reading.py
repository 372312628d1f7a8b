"""All that one Action's page shows a person. Nothing here changes an Action."""

import time
from collections.abc import Sequence
from hashlib import sha256

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.content import Content
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import State
from askonce.protocol.receipts import SavedReceipt
from askonce.protocol.responses import Event, Withdrawal
from askonce.server.core.callers import PEOPLE, Person, PersonCaller, Source
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.core.relying_party import RelyingParty
from askonce.server.core.settings import Settings
from askonce.server.features.actions.rules import approvals, reviewers, rulings
from askonce.server.features.actions.rules.execution import blocking
from askonce.server.features.actions.rules.gates import GateAttempt, gate_name
from askonce.server.features.actions.rules.signing import needs_passkey
from askonce.server.features.actions.rules.state import ActionRecord, Voting
from askonce.server.features.actions.rules.stranding import why_stranded
from askonce.server.features.actions.rules.voting import present_voting
from askonce.server.features.actions.store import actions, events, gates, waiters
from askonce.server.features.passkeys.ceremonies import usable_by
from askonce.server.features.receipts import store as receipt_keys
from askonce.server.http.pages.route import Panel

_TIMELINE_STEPS = 100
_ATTEMPTS_SHOWN = 10


class Signing(Struct, frozen=True):
    """Of an open Action that needs a passkey."""

    #: Why none works on this server.
    obstacle: str | None
    reader_can: bool


class Circumstances(Struct, frozen=True):
    """What can change with no step in the Action's own history: with people, policy, time or other work."""

    reader: Person
    source: Source
    voting: Voting | None
    why_stranded: str | None
    unknown_requesters: list[str]
    is_unattended: bool
    may_grant: bool
    signing: Signing | None
    withdrawal: Withdrawal | None
    #: The earlier Action of its line that must end first, and its phase.
    waiting_behind: tuple[str, str] | None
    #: The latest others under its gate's key.
    attempts: list[GateAttempt]
    #: What the panels watch.
    watched: list[object]

    @property
    def digest(self) -> str:
        # A lapse that is not recorded yet is dated now.
        ended = self.withdrawal and (self.withdrawal.cause, self.withdrawal.reason)
        return sha256(msgspec.json.encode((replace(self, withdrawal=None), ended))).hexdigest()[:16]


class Reading(Struct, frozen=True):
    """An Action, with what it takes to read it."""

    action: ActionRecord
    circumstances: Circumstances
    #: The latest, without identical repeats.
    events: list[Event]
    #: The ids of the passkeys that signed any of those, and have since been removed.
    removed_passkeys: set[str]
    named: list[str]
    #: By id, if the Action names anyone.
    emails: dict[str, str]
    #: By id, the other Actions that the circumstances name, if they are kept and the reader may see them.
    related: dict[str, tuple[ActionRecord, State]]
    #: Whether the Action has been revised since the version that the reader names.
    is_revised: bool
    #: That version's content, if the reader may see it.
    earlier: Content | None
    panels: list[tuple[Panel, object]]


@allow(PEOPLE)
async def read_action(
    context: Context[PersonCaller], action_id: str, since: int | None = None, panels: Sequence[Panel] = ()
) -> Reading:
    """`since` is the version that the person was reading."""

    def read(db: Connection, caller: PersonCaller) -> Reading:
        action = _visible(present := Lookups(db), caller, action_id)
        circumstances = _circumstances(present, context.service.settings, caller.person, action, panels)
        named = reviewers.named_people(action)
        steps = events.latest_without_repeats(db, action_id, _TIMELINE_STEPS)
        is_revised = since is not None and 0 < since < action.unchanged_since_version
        return Reading(
            action=replace(action, callback_urls=()),
            circumstances=circumstances,
            # A commit may have come between the two reads.
            events=[event for event in steps if event.sequence <= action.event_count],
            removed_passkeys=_removed_passkeys(present, steps),
            named=sorted(named),
            emails={one.id: one.email for one in present.people()} if named or action.routing else {},
            related=_related(present, circumstances),
            is_revised=is_revised,
            earlier=_earlier(db, caller.person, action, since, steps) if since and is_revised else None,
            panels=[(panel, panel.read and panel.read(present, caller.person, action)) for panel in panels],
        )

    return await context.read(read)


@allow(PEOPLE)
async def has_moved_on(
    context: Context[PersonCaller],
    action_id: str,
    event_count: int,
    digest: str,
    wait: float,
    panels: Sequence[Panel],
) -> bool:
    """Whether anything has happened since that event, or the circumstances have lost that digest.

    If not, wait up to `wait` seconds for a step.
    """
    signals, settings, answer_by = context.service.signals, context.service.settings, time.monotonic() + wait

    def read(db: Connection, caller: PersonCaller) -> bool:
        action = _visible(present := Lookups(db), caller, action_id)
        if action.event_count != event_count:
            return True
        return (
            bool(digest) and _circumstances(present, settings, caller.person, action, panels).digest != digest
        )

    with signals.subscribe(action_id, is_onlooker=True) as subscription:
        while not await context.read(read):
            if (left := answer_by - time.monotonic()) <= 0 or signals.draining:
                return False
            await subscription.wait(left)
    return True


@allow(PEOPLE)
async def read_receipt(context: Context[PersonCaller], action_id: str) -> SavedReceipt:
    def read(db: Connection, caller: PersonCaller) -> SavedReceipt:
        action = _visible(Lookups(db), caller, action_id)
        if not (receipt := action.closing and action.closing.receipt):
            raise Refusal(Code.NOT_FOUND, f"This Action is {action.status}, so it has no receipt.")
        return SavedReceipt(receipt, msgspec.to_builtins(action.content), receipt_keys.published(db))

    return await context.read(read)


def _visible(present: Lookups, caller: PersonCaller, action_id: str) -> ActionRecord:
    action = actions.get(present.db, action_id)
    if action and reviewers.may_see(caller.person, action, present.source(action.source_id).policy):
        return action
    raise Refusal(Code.NOT_FOUND, "There is no such Action, or it is restricted to other people.")


def _circumstances(
    present: Lookups, settings: Settings, reader: Person, action: ActionRecord, panels: Sequence[Panel]
) -> Circumstances:
    source, is_open = present.source(action.source_id), action.status == "open"
    people = present.people() if is_open else ()
    # Where requesters may approve, it is no matter who they are.
    bars_requesters = is_open and action.content.interaction and not source.policy.requester_may_approve
    is_signed = is_open and needs_passkey(action, source.policy)
    blocker = blocking(gates.ahead_of(present.db, action))
    return Circumstances(
        reader=reader,
        source=source,
        voting=present_voting(action, present),
        why_stranded=why_stranded(action, source.policy, people),
        unknown_requesters=reviewers.unknown_requesters(action, people) if bars_requesters else [],
        may_grant=is_open and rulings.may_give_grant(reader, action, present),
        signing=_signing(present.db, settings, reader) if is_signed else None,
        is_unattended=waiters.is_unattended(present.db, action, present.now_ms),
        withdrawal=approvals.withdrawal_of(action, present),
        waiting_behind=(blocker.id, blocker.phase) if blocker else None,
        attempts=_other_attempts(present.db, action),
        watched=[panel.watch(present, reader, action) for panel in panels if panel.watch],
    )


def _signing(db: Connection, settings: Settings, reader: Person) -> Signing:
    obstacle = RelyingParty.at(settings.public_url).obstacle
    return Signing(obstacle, not obstacle and bool(usable_by(db, settings, reader.id)))


def _removed_passkeys(present: Lookups, steps: list[Event]) -> set[str]:
    signed = [(one.actor.id or "", one.data["how"]) for one in steps if "signature" in one.data]
    return {how["passkey_id"] for by, how in signed if not present.holds_passkey(by, how["passkey_id"])}


def _other_attempts(db: Connection, action: ActionRecord) -> list[GateAttempt]:
    if not (gate := action.content.gate):
        return []
    found = gates.load(db, [gate_name(action.source_id, action.environment, gate.key)], ())()
    others = [one for record in found for one in record.attempts if one.action_id != action.id]
    return others[-_ATTEMPTS_SHOWN:]


def _related(present: Lookups, circumstances: Circumstances) -> dict[str, tuple[ActionRecord, State]]:
    ids = [attempt.action_id for attempt in circumstances.attempts]
    if circumstances.waiting_behind:
        ids.append(circumstances.waiting_behind[0])
    if circumstances.withdrawal and circumstances.withdrawal.superseded_by:
        ids.append(circumstances.withdrawal.superseded_by)
    return {
        one.id: (one, approvals.state_of(one, present))
        for one in actions.get_many(present.db, ids)
        if reviewers.may_see(circumstances.reader, one, circumstances.source.policy)
    }


def _earlier(
    db: Connection, person: Person, action: ActionRecord, version: int, steps: list[Event]
) -> Content | None:
    """Past lists of reviewers are not kept, so a restricted version is shown only if the list is the same."""
    content = actions.content_at(db, action, version)
    revisions = [step for step in steps if step.action_version <= version and "votes_voided" in step.data]
    if content and revisions and (amended := revisions[-1].data.get("amended")):
        content = replace(content, subject=(content.subject or {}) | amended)
    if content is None or content.visibility != "restricted":
        return content
    later = [step for step in steps if step.action_version > version]
    is_same_list = len(later) < len(steps) and not any(
        "reviewers" in step.data.get("changed", ()) for step in later
    )
    readers = [content.assignee_user_id or "", *(one.user_id for one in action.reviewers if is_same_list)]
    was_reader = any(reviewers.is_among(one, readers) for one in (person, *person.stands_in_for))
    return content if person.sees_everything or was_reader else None
