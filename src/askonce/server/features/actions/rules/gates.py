"""A gate: a key that stands for one piece of work, for good, and its attempts at an approval.

Each attempt asks through an Action, which says where it stands. The attempt itself keeps only what must
outlive that Action, or the Action's replacement by a later question: what was asked, and how it ended.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.approval import APPROVE, REJECT, approving_option
from askonce.protocol.canonical import canonical_json, work_content
from askonce.protocol.content import Content, Gate
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import Environment, State
from askonce.protocol.interactions import Option
from askonce.protocol.requests import CreateAction
from askonce.server.features.actions.rules import approvals
from askonce.server.features.actions.rules.deciding import chosen_option
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.state import ActionRecord, Change

_DEADLINE_SECONDS = 7 * 24 * 3600
#: The states in which the work may yet be done, or may have been. Each is further on than the next.
_UNDER_WAY: tuple[State, ...] = ("done", "outcome_unknown", "running", "approved", "pending")


class GateAttempt(Struct, frozen=True):
    number: int
    action_id: str
    work_fingerprint: str
    #: Set once it has run, or never can.
    result: State | None = None
    #: The dedupe name that it was asked under.
    line: str | None = None
    sequence: int | None = None


class GateRecord(Struct, frozen=True):
    """Its attempts are oldest first. A number that was abandoned comes again."""

    id: str
    attempts: tuple[GateAttempt, ...]
    due_at_ms: None = None

    @property
    def held_name(self) -> str:
        return self.id


class GateChange(Struct, frozen=True):
    """The last attempt is new, and asks through `action`."""

    after: GateRecord
    action: ActionRecord


class Standing(NamedTuple):
    attempt: GateAttempt
    state: State


def gate_name(source_id: str, environment: Environment, key: str) -> str:
    """0.1.0 took keys with a stray line break, and they stand for the same work as without it."""
    return f"{source_id}/{environment}/gate/{key.replace(chr(0xFEFF), '').strip()}"


def with_defaults(request: CreateAction) -> CreateAction:
    """Approve or reject, within a week."""
    if not (request.options or request.interaction):
        options = [Option(APPROVE, "Approve", "primary"), Option(REJECT, "Reject", "destructive")]
        request = replace(request, options=options)
    return (
        request
        if request.expires_at or request.expires_in
        else replace(request, expires_in=_DEADLINE_SECONDS)
    )


def require_approvable(content: Content) -> None:
    if content.interaction and content.interaction.type == "single_choice" and not approving_option(content):
        raise invalid(
            "approval_option_id", f"no option has the id {APPROVE!r}; name the one that clears the work."
        )


def asks_for(action: ActionRecord | None, name: str, number: int) -> ActionRecord | None:
    """The Action, unless another request has replaced this attempt's question."""
    if action and (gate := action.content.gate) and gate.attempt == number:
        return action if gate_name(action.source_id, action.environment, gate.key) == name else None
    return None


def standings(
    gate: GateRecord, find: Callable[[str], ActionRecord | None], present: Present
) -> list[Standing]:
    """`find` gives an Action by its id, and is asked only for those of attempts that have not ended."""

    def state_of(attempt: GateAttempt) -> State:
        if asking := asks_for(action := find(attempt.action_id), gate.id, attempt.number):
            return approvals.state_of(asking, present)
        # Retention deletes nothing that is open, running, unknown or still good.
        return "superseded" if action else "lapsed"

    return [Standing(one, one.result or state_of(one)) for one in gate.attempts]


def place_held(standings: Sequence[Standing], line: str, sequence: int | None) -> Standing | None:
    """The attempt whose place in the line a new one takes. Only a higher sequence makes a key later."""
    last = next((one for one in reversed(standings) if one.attempt.line == line), None)
    then = last.attempt.sequence if last else None
    return None if then is not None and sequence is not None and sequence > then else last


def line_to_wait_in(action: ActionRecord) -> str | None:
    """Its line, if it could run and did not find that empty. Nothing ever joins ahead of it."""
    return action.line if action.place and action.is_unspent else None


def ahead(action: ActionRecord, others: Iterable[ActionRecord]) -> list[ActionRecord]:
    """Those of its line that are before it, each once, nearest first.

    They are locked in this order. A claim holds its own Action already, so in any other two would deadlock.
    """
    before = {one.id: one for one in others if one.place < action.place}
    return sorted(before.values(), key=lambda one: one.place, reverse=True)


def endings(change: Change) -> list[tuple[Gate, State]]:
    """The attempts that this change ends, and how."""
    before, after = change.before, change.after
    if before and (replaced := before.content.gate) and replaced != after.content.gate:
        return [(replaced, "superseded")]
    if after.content.gate and after.closing and not after.is_unspent:
        state = approvals.recorded_state(after)
        return [] if state in ("running", "outcome_unknown") else [(after.content.gate, state)]
    return []


def furthest(standings: Sequence[Standing], number: int | None = None) -> Standing | None:
    """The one that speaks for the work, or for one attempt. Finished work answers for later attempts too."""
    if number is not None:
        standings = [
            one
            for one in standings
            if one.attempt.number == number or (one.state == "done" and one.attempt.number < number)
        ]
    return min(reversed(standings), key=_how_far, default=None)


def joined(standings: Sequence[Standing], number: int) -> Standing | None:
    """What a request for this attempt gets instead of a new question."""
    return furthest(standings, number) or next((one for one in standings if one.state == "done"), None)


def require_same_work(
    found: Standing, action: ActionRecord | None, fingerprint: str, request: CreateAction, content: Content
) -> None:
    """`action` still asks for `found`. A new requester is no other work, but may be the one who approved."""
    newcomers = (
        action
        and found.state in ("pending", "approved", "answered")
        and not set(content.requested_by) <= set(action.content.requested_by)
    )
    fields = ["requested_by"] * bool(newcomers)
    fields += ["approval_option_id"] * bool(action and _means_another_yes(content, action))
    if fingerprint == found.attempt.work_fingerprint and not fields:
        return
    if action:
        then, now = work_content(action.content), work_content(content)
        # A choice takes its label from the title.
        skipped = "interaction" if request.options and then.title != now.title else None
        fields += [
            name
            for name in Content.__struct_fields__
            if name != skipped and canonical_json(getattr(then, name)) != canonical_json(getattr(now, name))
        ]
        fields += ["reviewers"] * (content.reviewer_user_ids != [one.user_id for one in action.reviewers])
        fields += ["dedupe_key"] * (request.dedupe_key != action.dedupe_key)
    named = [name + (_parts_that_differ(name, action.content, content) if action else "") for name in fields]
    assert request.gate
    work = repr(action.content.title) if action else "other work"
    raise Refusal(
        Code.IDEMPOTENCY_KEY_REUSED,
        f"The key {request.gate.key!r} already stands for {work} "
        f"({found.attempt.action_id}, {found.state.replace('_', ' ')}), and this request differs in its "
        f"{' and '.join(named) or 'content'}. {_way_on(found)} Other work needs another key.",
        action_id=found.attempt.action_id,
        state=found.state,
        fields=fields,
    )


def require_its_turn(standings: Sequence[Standing], gate: Gate) -> None:
    """Attempts go in order, and each only once all before it have failed or can never run."""
    if (earlier := furthest(standings)) and earlier.state in _UNDER_WAY:
        why = {
            "pending": "is still open; run that attempt instead",
            "approved": "is approved and has not run; run that attempt instead, or revoke it",
            "running": "is running",
        }.get(earlier.state, "may have done the work; a person must first record what happened")
        attempt = earlier.attempt
        message = f"Attempt {attempt.number} ({attempt.action_id}) {why}."
        raise Refusal(Code.ATTEMPT_REFUSED, message, state=earlier.state, action_id=attempt.action_id)
    latest = max((one.attempt.number for one in standings), default=0)
    if gate.attempt not in (latest, latest + 1):
        message = f"Attempts go in order, and the next for the key {gate.key!r} is {latest + 1}."
        raise Refusal(Code.ATTEMPT_REFUSED, message, next_attempt=latest + 1)


def require_apart(request: CreateAction, rival: ActionRecord, present: Present) -> None:
    """Of two gates with one sequence neither is later, so superseding either would drop wanted work."""
    other = rival.content.gate
    if (
        other
        and request.gate
        and other.key != request.gate.key
        and approvals.state_of(rival, present) in ("pending", "approved")
    ):
        raise invalid(
            "dedupe_key",
            f"the gate {other.key!r} has the same dedupe key and sequence, so one would supersede the other. "
            "Give each target, such as each leg of a matrix, a dedupe key of its own.",
        )


def _parts_that_differ(field: str, then: Content, now: Content) -> str:
    """The subject's fields or the files, by name, in brackets."""
    if field == "require_passkey":
        return " (a worker with reviewers' keys always sets it)"

    def parts(content: Content) -> dict[str, object]:
        if field == "context":
            return {title: one for one in content.context if (title := getattr(one, "title", None))}
        return (content.subject or {}) if field == "subject" else {}

    old, new = parts(then), parts(now)
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return f" ({', '.join(names[:5])})" if names else ""


def _way_on(found: Standing) -> str:
    afresh = f"ask attempt {found.attempt.number + 1}"
    match found.state:
        case "pending" | "approved":
            first = "cancel" if found.state == "pending" else "revoke"
            return f"Repeat that request exactly; or {first} it, and {afresh}."
        case "running" | "outcome_unknown" | "done":
            return "Repeat that request exactly."
        case "superseded":
            return "Later work has taken its place, so give this request a key of its own."
    return f"To try it as it is now, {afresh}."


def _means_another_yes(content: Content, action: ActionRecord) -> bool:
    """0.1.0 did not say which option clears the work, so one that people have chosen will do too."""
    now, then = approving_option(content), approving_option(action.content)
    chosen = chosen_option(action.closing.response) if action.closing else None
    return bool(now and then) and now not in (then, chosen)


def _how_far(standing: Standing) -> int:
    return _UNDER_WAY.index(standing.state) if standing.state in _UNDER_WAY else len(_UNDER_WAY)
