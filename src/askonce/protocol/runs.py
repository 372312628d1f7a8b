"""Runs: one task of an agent or a job, with its progress and its questions."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from askonce.protocol.fields import (
    Count,
    Environment,
    Input,
    JsonObject,
    Name,
    OptionalName,
    Prose,
    ShortText,
    Title,
)
from askonce.protocol.requests import PageQuery, Seconds

MAX_RUN_METADATA_BYTES = 16 * 1024

RunEnding = Literal["succeeded", "failed", "cancelled"]
RunStatus = Literal["queued", "running", "waiting", RunEnding]


class StartRun(Input):
    external_id: Name
    agent_name: Name
    title: Title
    task_id: OptionalName | None = None
    status: Literal["queued", "running"] = "running"
    stage: ShortText | None = None
    checkpoint: Prose | None = None
    stall_after_seconds: Seconds | None = None
    metadata: JsonObject = {}


class ReportProgress(Input):
    #: One more than the Run's `progress_sequence`. Without it, reports count in the order that they arrive.
    sequence: Count | None = None
    status: Literal["running", "waiting"] | None = None
    stage: ShortText | None = None
    checkpoint: Prose | None = None

    def __post_init__(self) -> None:
        if self.status is None and self.stage is None and self.checkpoint is None:
            raise ValueError("give `status`, `stage` or `checkpoint`")


class CompleteRun(Input):
    status: RunEnding
    progress_sequence: Count | None = None
    reason_code: ShortText | None = None


class RunQuery(PageQuery):
    external_id: Name | None = None


class Run(Struct, kw_only=True):
    id: str
    workspace_id: str = "default"
    source_id: str
    environment: Environment
    external_id: str
    agent_name: str
    title: str
    task_id: str | None
    metadata: JsonObject
    page_url: str

    status: RunStatus
    stage: str | None
    checkpoint: str | None
    progress_sequence: int
    completion_reason_code: str | None
    action_count: int
    waiting_action_count: int

    stall_after_seconds: int | None
    stalled: bool
    stall_action_id: str | None
    stall_due_at: datetime | None
    stall_detected_at: datetime | None

    created_at: datetime
    updated_at: datetime
    started_at: datetime | None
    last_progress_at: datetime | None
    progress_changed_at: datetime | None
    completed_at: datetime | None
