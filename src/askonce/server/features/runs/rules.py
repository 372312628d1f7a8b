"""A Run as stored, and how it starts, moves, stalls and ends."""

from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.canonical import canonical_json
from askonce.protocol.context import KeyValueBlock
from askonce.protocol.durations import spell_duration
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import Environment, JsonObject, from_ms, from_ms_if_set
from askonce.protocol.requests import CreateAction
from askonce.protocol.runs import (
    MAX_RUN_METADATA_BYTES,
    CompleteRun,
    ReportProgress,
    Run,
    RunStatus,
    StartRun,
)
from askonce.server.core.callers import Caller, Source, SourceCaller

_KEPT_MILESTONES = 30
_MILESTONE_LENGTH = 200


class Milestone(Struct, frozen=True):
    at_ms: int
    status: RunStatus
    stage: str | None
    checkpoint: str | None


class RunRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    source_id: str
    environment: Environment
    external_id: str
    agent_name: str
    title: str
    task_id: str | None = None
    metadata: JsonObject = {}
    #: Of the request that started it. A Run that only its questions have named has none yet.
    start_digest: str | None = None

    status: RunStatus = "running"
    stage: str | None = None
    checkpoint: str | None = None
    sequence: int = 0
    #: The latest changes of those three, oldest first.
    milestones: tuple[Milestone, ...] = ()
    reason_code: str | None = None

    stall_after_seconds: int | None = None
    #: It does not stall before this, since the servers were away.
    excused_until_ms: int = 0
    stalled_at_ms: int | None = None
    stall_action_id: str | None = None

    created_at_ms: int
    updated_at_ms: int
    started_at_ms: int | None = None
    last_progress_at_ms: int | None = None
    completed_at_ms: int | None = None

    @property
    def held_name(self) -> str:
        return scoped_name(self.source_id, self.environment, self.external_id)

    @property
    def key_scope(self) -> str:
        return f"{self.source_id}/{self.environment}"

    @property
    def changed_at_ms(self) -> int:
        return self.milestones[-1].at_ms if self.milestones else self.created_at_ms

    @property
    def due_at_ms(self) -> int | None:
        if self.stalled_at_ms or not self.stall_after_seconds or self.status not in ("queued", "running"):
            return None
        return max(self.changed_at_ms + self.stall_after_seconds * 1000, self.excused_until_ms)


class RunChange(Struct, frozen=True):
    before: RunRecord | None
    after: RunRecord


class Tally(NamedTuple):
    """Of a Run's Actions."""

    total: int = 0
    waiting: int = 0


def scoped_name(source_id: str, environment: Environment, external_id: str) -> str:
    return f"run/{source_id}/{environment}/{external_id}"


def first_use(
    run_id: str, source: Source, environment: Environment, external_id: str, now_ms: int
) -> RunRecord:
    return RunRecord(
        id=run_id,
        source_id=source.id,
        environment=environment,
        external_id=external_id,
        agent_name=source.name,
        title=external_id,
        created_at_ms=now_ms,
        updated_at_ms=now_ms,
        started_at_ms=now_ms,
    )


def start(run: RunRecord, request: StartRun, now_ms: int) -> RunRecord:
    """Describe a Run. The same request again changes nothing, so a restarted agent finds where it was."""
    if len(canonical_json(request.metadata)) > MAX_RUN_METADATA_BYTES:
        raise invalid("metadata", f"is over {MAX_RUN_METADATA_BYTES // 1024} KiB.")
    digest = sha256(canonical_json(request)).hexdigest()
    if run.start_digest == digest:
        return run
    if run.start_digest:
        message = (
            "A Run with this `external_id` was started with other input. Send that again, or use a new id."
        )
        raise Refusal(Code.ALREADY_EXISTS, message, field="external_id", run_id=run.id)
    described = replace(
        run,
        agent_name=request.agent_name,
        title=request.title,
        task_id=request.task_id or None,
        metadata=request.metadata,
        stall_after_seconds=request.stall_after_seconds,
        start_digest=digest,
    )
    if run.milestones:
        return described
    queued = replace(described, started_at_ms=None) if request.status == "queued" else described
    return _reach(queued, request.status, request.stage, request.checkpoint, now_ms)


def progress(run: RunRecord, request: ReportProgress, now_ms: int) -> RunRecord:
    """Only a report that says something new restarts the clock: an agent in a loop repeats itself."""
    _require_unfinished(run)
    _require_sequence(run, request.sequence, run.sequence + 1)
    status = request.status or ("running" if run.status == "queued" else run.status)
    stage = run.stage if request.stage is None else request.stage or None
    checkpoint = run.checkpoint if request.checkpoint is None else request.checkpoint or None
    heard = replace(run, sequence=run.sequence + 1, last_progress_at_ms=now_ms, updated_at_ms=now_ms)
    is_same = (status, stage, checkpoint) == (run.status, run.stage, run.checkpoint)
    return heard if is_same else _reach(heard, status, stage, checkpoint, now_ms)


def complete(run: RunRecord, request: CompleteRun, now_ms: int) -> RunRecord:
    reason_code = request.reason_code or None
    if (run.status, run.reason_code) == (request.status, reason_code):
        return run
    _require_unfinished(run)
    _require_sequence(run, request.progress_sequence, run.sequence)
    ended = replace(run, completed_at_ms=now_ms, reason_code=reason_code)
    return _reach(ended, request.status, run.stage, run.checkpoint, now_ms)


def _reach(
    run: RunRecord, status: RunStatus, stage: str | None, checkpoint: str | None, now_ms: int
) -> RunRecord:
    milestone = Milestone(now_ms, status, stage, checkpoint and checkpoint[:_MILESTONE_LENGTH])
    return replace(
        run,
        status=status,
        stage=stage or None,
        checkpoint=checkpoint or None,
        milestones=(*run.milestones, milestone)[-_KEPT_MILESTONES:],
        started_at_ms=run.started_at_ms or (now_ms if status in ("running", "waiting") else None),
        stalled_at_ms=None,
        stall_action_id=None,
        updated_at_ms=now_ms,
    )


def _require_unfinished(run: RunRecord) -> None:
    if run.completed_at_ms:
        raise Refusal(
            Code.INVALID_STATE, f"This Run has ended as {run.status}, and that is final.", status=run.status
        )


def _require_sequence(run: RunRecord, given: int | None, right: int) -> None:
    if given not in (None, right):
        message = f"This Run's `progress_sequence` is {run.sequence}, so send {right}, not {given}."
        raise Refusal(Code.INVALID_STATE, message, progress_sequence=run.sequence)


def stall_notice(run: RunRecord, public_url: str) -> CreateAction:
    facts: dict[str, Any] = {"Agent": run.agent_name, "Stage": run.stage, "Checkpoint": run.checkpoint}
    return CreateAction(
        f"Stalled: {run.title}"[:500],
        description=f"This Run has made no progress for {spell_duration(run.stall_after_seconds or 0)}. "
        "This closes by itself when it moves on or ends.",
        context=[KeyValueBlock(items={name: value for name, value in facts.items() if value})],
        decision_class="run.stalled",
        open_url=f"{public_url}/runs/{run.id}",
        metadata={"run_id": run.id},
    )


def require_visible(caller: Caller, run: RunRecord | None) -> RunRecord:
    if run is None or (isinstance(caller, SourceCaller) and caller.key_scope != run.key_scope):
        raise Refusal(
            Code.NOT_FOUND, "There is no such Run for this credential. Live and test keys share none."
        )
    return run


def run_view(run: RunRecord, tally: Tally, public_url: str) -> Run:
    return Run(
        id=run.id,
        source_id=run.source_id,
        environment=run.environment,
        external_id=run.external_id,
        agent_name=run.agent_name,
        title=run.title,
        task_id=run.task_id,
        metadata=run.metadata,
        page_url=f"{public_url}/runs/{run.id}",
        status=run.status,
        stage=run.stage,
        checkpoint=run.checkpoint,
        progress_sequence=run.sequence,
        completion_reason_code=run.reason_code,
        action_count=tally.total,
        waiting_action_count=tally.waiting,
        stall_after_seconds=run.stall_after_seconds,
        stalled=run.stalled_at_ms is not None,
        stall_action_id=run.stall_action_id,
        stall_due_at=from_ms_if_set(run.due_at_ms),
        stall_detected_at=from_ms_if_set(run.stalled_at_ms),
        created_at=from_ms(run.created_at_ms),
        updated_at=from_ms(run.updated_at_ms),
        started_at=from_ms_if_set(run.started_at_ms),
        last_progress_at=from_ms_if_set(run.last_progress_at_ms),
        progress_changed_at=from_ms_if_set(run.changed_at_ms),
        completed_at=from_ms_if_set(run.completed_at_ms),
    )
