"""Opening an Action, merging a repeat into it, and editing it. Who decides is settled afterwards."""

import math
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple, get_args

from msgspec import UNSET
from msgspec.structs import replace

from askonce.protocol.approval import REJECT, approving_option, verdict_of
from askonce.protocol.canonical import canonical_json, content_fingerprint
from askonce.protocol.content import Content, ResolveOnExpiry
from askonce.protocol.conversation import Control
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import (
    MAX_DEADLINE_SECONDS,
    MAX_REQUEST_BYTES,
    MAX_REVIEWERS,
    MAX_SUBJECT_BYTES,
    Priority,
    to_ms,
)
from askonce.protocol.interactions import SingleChoice
from askonce.protocol.requests import CreateAction, PatchAction
from askonce.protocol.responses import Reviewer
from askonce.server.core.callers import SourceCaller, normal_name
from askonce.server.features.actions.rules.answers import check_response
from askonce.server.features.actions.rules.reviewers import Directory, asked_people, find_people, require_able
from askonce.server.features.actions.rules.state import (
    ActionRecord,
    Change,
    require_open,
    require_unchanged,
    step,
)

MAX_CALLBACK_URLS = 10
#: No question may use a dedupe key that begins so, or a recovery would close one that merged into an alert.
ALERT_PREFIX = "alertmanager:"

#: The fields of a request that no decision is about. All others are content, and so in the fingerprint.
NOT_CONTENT = {
    *("metadata", "dedupe_key", "callback_url", "expires_at", "expires_in", "content_fingerprint"),
    *("sequence", "run_id", "controls", "context_request_mode"),
}
_SPELLINGS = {"options", "assignee_email", "reviewer_emails"}  # Of `interaction`, and of ids.
if _unplaced := {*CreateAction.__struct_fields__} - {*Content.__struct_fields__, *NOT_CONTENT, *_SPELLINGS}:
    raise TypeError(f"Add {_unplaced} to `Content` or, if no decision is about it, to `NOT_CONTENT`.")
_content_fields_of = attrgetter(*Content.__struct_fields__)
_PATCHABLE = [name for name in PatchAction.__struct_fields__ if name not in NOT_CONTENT]
_ANSWERING = ("context", "decision_context")
_BLANK = Content(title="")


class Question(NamedTuple):
    """What `asked` has made of a request."""

    content: Content
    reviewers: tuple[Reviewer, ...]
    request: CreateAction


def open_action(
    action_id: str,
    question: Question,
    caller: SourceCaller,
    people: Directory,
    now_ms: int,
    *,
    is_raised: bool,
) -> Change:
    content, reviewers, request = question
    action = ActionRecord(
        id=action_id,
        source_id=caller.source.id,
        environment=caller.environment,
        content=content,
        content_fingerprint=content_fingerprint(content),
        dedupe_key=request.dedupe_key,
        callback_urls=(request.callback_url,) if request.callback_url else (),
        metadata=request.metadata,
        is_raised=is_raised,
        sequence=request.sequence,
        run_id=request.run_id,
        controls=_controls(request.controls, request.callback_url),
        context_request_mode=request.context_request_mode,
        reviewers=reviewers,
        created_at_ms=now_ms,
        updated_at_ms=now_ms,
        expires_at_ms=_deadline_ms(request.expires_at, request.expires_in, now_ms),
    )
    _require_able(action, people)
    return step(action, "action.created", caller.actor, now_ms, {})


def merge(
    action: ActionRecord,
    question: Question,
    caller: SourceCaller,
    people: Directory,
    now_ms: int,
    *,
    is_raised: bool,
) -> Change:
    """Replace an open Action's content with a later request's."""
    content, reviewers, request = question
    expires_at_ms = _deadline_ms(request.expires_at, request.expires_in, now_ms)
    old = action.content
    if old.visibility == "restricted":
        content = replace(content, visibility="restricted")
        if not (reviewers or content.assignee_user_id):
            content, reviewers = replace(content, assignee_user_id=old.assignee_user_id), action.reviewers
    if old.require_passkey:
        content = replace(content, require_passkey=True)
    if {one.user_id for one in reviewers} == {one.user_id for one in action.reviewers}:
        content = replace(content, reviewer_user_ids=old.reviewer_user_ids)
    if old.requested_by:
        content = replace(content, requested_by=sorted({*old.requested_by, *content.requested_by}))
        if len(content.requested_by) > 10 * MAX_REVIEWERS:
            raise invalid("requested_by", "this Action has gathered too many names; cancel it and ask again.")

    counted: dict[str, Any] = {
        "occurrence_count": action.occurrence_count + 1,
        "callback_urls": callback_urls(action, request),
        "metadata": request.metadata,
        "sequence": request.sequence,
        "run_id": request.run_id or action.run_id,
        "controls": _controls(request.controls, request.callback_url),
        "context_request_mode": request.context_request_mode,
    }
    revised = replace(
        action,
        content=content,
        content_fingerprint=content_fingerprint(content),
        reviewers=reviewers,
        expires_at_ms=expires_at_ms,
    )
    if asked_people(revised) != asked_people(action):
        _require_able(revised, people)
        counted["reassigned_to"] = ()
    elif revised.content_fingerprint == action.content_fingerprint:
        data = {"via": "merge", "identical_repeat": True}
        return step(
            action, "action.updated", caller.actor, now_ms, data, version=action.version + 1, **counted
        )
    return _revise(action, revised, "merge", caller, now_ms, is_raised=is_raised, **counted)


def _require_able(action: ActionRecord, people: Directory) -> None:
    for name in sorted(asked_people(action)):
        field = "assignee_email" if name == action.content.assignee_user_id else "reviewer_emails"
        require_able(name, field, people())


def callback_urls(action: ActionRecord, request: CreateAction) -> tuple[str, ...]:
    if not (url := request.callback_url):
        return action.callback_urls
    return (*(known for known in action.callback_urls if known != url), url)[-MAX_CALLBACK_URLS:]


def patch(action: ActionRecord, request: PatchAction, caller: SourceCaller, now_ms: int) -> list[Change]:
    """Edit an open Action. Only a real change of content or deadline makes a new version."""
    require_unchanged(action, content_fingerprint=request.content_fingerprint)
    require_open(action, "action.updated")
    given = {name: value for name in _PATCHABLE if (value := getattr(request, name)) is not UNSET}
    content = replace(action.content, **{name: _patched(name, value) for name, value in given.items()})
    if isinstance(question := content.interaction, SingleChoice) and question.label == action.content.title:
        content = replace(content, interaction=replace(question, label=content.title))
    _check_content(content, caller)
    if content.gate and content_fingerprint(content) != action.content_fingerprint:
        message = "A gate's key stands for its content, for good. Cancel it, and ask under another key."
        raise Refusal(Code.INVALID_STATE, message)
    metadata = action.metadata if request.metadata is UNSET else request.metadata or {}
    if len(canonical_json([content, metadata])) > MAX_REQUEST_BYTES * 1.25:
        raise Refusal(Code.PAYLOAD_TOO_LARGE, "This edit makes the Action larger than one request may be.")

    expires_at_ms = action.expires_at_ms
    if request.expires_in or request.expires_at is not UNSET:
        expires_at_ms = _deadline_ms(request.expires_at or None, request.expires_in, now_ms)
    revised = replace(
        action, content=content, content_fingerprint=content_fingerprint(content), expires_at_ms=expires_at_ms
    )
    beside: dict[str, Any] = {"metadata": metadata}
    if request.controls is not UNSET:
        beside["controls"] = _controls(request.controls or [], action.callback_urls)
    if (revised.content_fingerprint, expires_at_ms) != (action.content_fingerprint, action.expires_at_ms):
        # This is how ActionBox's clients answer a reviewer's question.
        if (talk := action.conversation).pending and not given.keys().isdisjoint(_ANSWERING):
            beside["conversation"] = talk.answered(talk.pending[0], now_ms, status="provided")
        return [_revise(action, revised, "patch", caller, now_ms, is_raised=False, **beside)]
    changed = [
        name for name in beside if canonical_json(beside[name]) != canonical_json(getattr(action, name))
    ]
    data = {"via": "patch", "changed": changed}
    return [step(action, "action.updated", caller.actor, now_ms, data, **beside)] if changed else []


def _controls(controls: list[Control], has_callback: object) -> tuple[Control, ...]:
    if not has_callback and any(control.kind == "callback" for control in controls):
        raise invalid("controls", "a control that calls back needs the Action to have a `callback_url`.")
    return tuple(controls)


def _is_more_pressing(revised: ActionRecord, action: ActionRecord) -> bool:
    rank = get_args(Priority).index
    is_sooner = (revised.expires_at_ms or math.inf) < (action.expires_at_ms or math.inf)
    return is_sooner or rank(revised.content.priority) > rank(action.content.priority)


def _revise(
    action: ActionRecord,
    revised: ActionRecord,
    via: str,
    caller: SourceCaller,
    now_ms: int,
    **also: Any,
) -> Change:
    """A version that people must read afresh: earlier snapshots and votes no longer count."""
    changed = [
        name
        for name in Content.__struct_fields__
        if canonical_json(getattr(action.content, name)) != canonical_json(getattr(revised.content, name))
    ]
    version = action.version + 1
    content_version = version if changed else action.content_version
    changed = [name for name in changed if name != "reviewer_user_ids"]
    changed += ["reviewers"] * (revised.reviewers != action.reviewers)
    changed += ["expires_at"] * (revised.expires_at_ms != action.expires_at_ms)
    data = {"via": via, "changed": changed, "votes_voided": len(action.voting.votes) if action.voting else 0}
    return step(
        action,
        "action.updated",
        caller.actor,
        now_ms,
        data,
        version=version,
        unchanged_since_version=version,
        content_version=content_version,
        content=revised.content,
        content_fingerprint=revised.content_fingerprint,
        reviewers=revised.reviewers,
        expires_at_ms=revised.expires_at_ms,
        voting=None,
        amendment=None,
        amended={},
        snoozes={} if _is_more_pressing(revised, action) else action.snoozes,
        **also,
    )


def asked(request: CreateAction, caller: SourceCaller, people: Directory) -> Question:
    assignee_user_id, reviewers = None, []
    if assignee := request.assignee_email or request.assignee_user_id:
        field = "assignee_email" if request.assignee_email else "assignee_user_id"
        assignee_user_id = find_people([assignee], field, people)[0].user_id
    if names := request.reviewer_emails or request.reviewer_user_ids:
        field = "reviewer_emails" if request.reviewer_emails else "reviewer_user_ids"
        reviewers = find_people(names, field, people)
    content = replace(
        Content(*_content_fields_of(request)),
        interaction=SingleChoice(request.title, request.options) if request.options else request.interaction,
        assignee_user_id=assignee_user_id,
        reviewer_user_ids=[one.user_id for one in reviewers],
        requested_by=sorted(set(map(normal_name, request.requested_by))) if request.requested_by else [],
    )
    _check_content(content, caller)
    return Question(content, tuple(reviewers), request)


def _patched(name: str, value: Any) -> Any:
    """A content field's value, with every spelling of "nothing" turned into the default."""
    if value in (None, "") or (name == "on_expire" and not isinstance(value, ResolveOnExpiry)):
        return getattr(_BLANK, name)
    return value


def _check_content(content: Content, caller: SourceCaller) -> None:
    if content.subject and len(canonical_json(content.subject)) > MAX_SUBJECT_BYTES:
        raise invalid("subject", f"is over {MAX_SUBJECT_BYTES // 1024} KiB; name a large part by its hash.")
    if (
        content.approval_policy
        and content.approval_policy.allow_source_override
        and not caller.may_answer_itself
    ):
        raise asker_may_not("set `approval_policy.allow_source_override`")
    if missing := [name for name in content.editable if name not in (content.subject or {})]:
        raise invalid("editable", f"the subject has no field {missing[0]!r}.")
    if content.approval_option_id and not approving_option(content):
        raise invalid(
            "approval_option_id", "must be one of the options, and not a rejection such as `abort`."
        )
    if content.on_expire is None:
        return
    # A short deadline that falls back to "yes" would be the asker answering itself.
    answer = check_response(content.interaction, content.on_expire.response, "on_expire.response")
    if not (caller.may_answer_itself or verdict_of(content, answer) == "rejected"):
        raise asker_may_not(f"give an `on_expire` answer other than the rejection (`false`, or `{REJECT}`)")


def asker_may_not(what: str) -> Refusal:
    return Refusal(
        Code.FORBIDDEN,
        f"A live key may not {what}: the asker does not answer. "
        "An admin can allow it with the Source's `allow_self_resolve`.",
    )


def _deadline_ms(expires_at: datetime | None, expires_in: int | None, now_ms: int) -> int | None:
    if expires_at is None:
        return expires_in and now_ms + expires_in * 1000
    if not now_ms < to_ms(expires_at) <= now_ms + MAX_DEADLINE_SECONDS * 1000:
        raise invalid("expires_at", "must be in the future, by at most ten years.")
    return to_ms(expires_at)
