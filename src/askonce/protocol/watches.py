"""Watches: jobs that are expected to report, and the heartbeats by which they do."""

import re
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from askonce.protocol.fields import (
    Description,
    Environment,
    Input,
    Name,
    OptionalName,
    Priority,
    Url,
    require_web_url,
)

#: How much of a run's output is kept: its end.
OUTPUT_BYTES = 10 * 1024
MAX_HEARTBEAT_BYTES = 8 * 1024 * 1024
HISTORY_LENGTH = 100
_OWN_SECRET = re.compile(rb"(ask_[a-z]{3,4}_|hb_)[0-9a-f]{48,}|(whsec_)[\w+/=]+")
_TWO_YEARS = 2 * 366 * 24 * 3600

WatchName = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\S")]
Span = Annotated[int, Meta(ge=0, le=_TWO_YEARS)]
ScheduleType = Literal["interval", "cron", "on_calendar", "none"]
SignalMethod = Literal["post", "any"]
Signal = Literal["start", "success", "fail"]
WatchStatus = Literal["new", "healthy", "down", "paused"]
DerivedStatus = Literal[WatchStatus, "late", "running"]
IncidentKind = Literal["missed", "failed", "timeout"]
RunResult = Literal["started", "success", IncidentKind]


class WatchSettings(Input, kw_only=True):
    """What is left out stays as it is or, in a new Watch, takes its default."""

    schedule_type: ScheduleType | None = None
    interval_seconds: Annotated[int, Meta(ge=60, le=_TWO_YEARS)] | None = None
    cron_expression: OptionalName | None = None
    on_calendar: OptionalName | None = None
    timezone: OptionalName | None = None
    grace_seconds: Annotated[Span, Meta(description="0 gives the default, five minutes.")] | None = None
    max_runtime_seconds: Annotated[Span, Meta(description="0 means no limit.")] | None = None
    priority: Priority | None = None
    runbook_url: Url | None = None
    signal_method: SignalMethod | None = None

    def __post_init__(self) -> None:
        require_web_url("runbook_url", self.runbook_url)


class CreateWatch(WatchSettings, kw_only=True):
    name: WatchName
    source_id: Annotated[OptionalName, Meta(description="If given, it must be the key's own.")] | None = None


class UpdateWatch(WatchSettings, kw_only=True):
    name: WatchName | None = None


class Heartbeat(Input):
    """A job's report, sent with its Source's key instead of a heartbeat URL."""

    name: WatchName
    signal: Signal = "success"
    exit_status: Annotated[int, Meta(ge=-(2**31), lt=2**32)] | None = None
    output: Description = ""
    #: The same in a run's start and its end, so that runs which overlap are told apart.
    run_key: Name | None = None
    settings: WatchSettings | None = None
    #: The Watch takes it, unless somebody has chosen a `timezone` for it.
    machine_timezone: OptionalName | None = None

    def __post_init__(self) -> None:
        if self.exit_status and self.signal != "fail":
            raise ValueError("an `exit_status` other than 0 goes with the signal `fail`")


class WatchQuery(Input):
    name: WatchName | None = None
    # ActionBox's clients read one page, of at most 1 MiB.
    limit: Annotated[int, Meta(ge=1, le=800)] = 800
    cursor: Annotated[str, Meta(max_length=4000)] | None = None


class Watch(Struct, kw_only=True):
    id: str
    workspace_id: str = "default"
    source_id: str
    environment: Environment
    name: str
    status: WatchStatus
    derived_status: DerivedStatus
    late: bool
    running: bool

    schedule_type: ScheduleType
    interval_seconds: int | None
    cron_expression: str | None
    on_calendar: str | None
    timezone: str
    grace_seconds: int
    max_runtime_seconds: int | None
    priority: Priority
    runbook_url: str | None
    signal_method: SignalMethod

    token_prefix: str | None
    token_rotated_at: datetime | None
    #: Given only when the Watch is made, and when its token is rotated.
    heartbeat_url: str | None = None
    page_url: str

    incident_action_id: str | None
    incident_kind: IncidentKind | None
    armed_at: datetime | None
    last_heartbeat_at: datetime | None
    last_started_at: datetime | None
    last_success_at: datetime | None
    last_failure_at: datetime | None
    active_run_started_at: datetime | None
    run_deadline_at: datetime | None
    next_expected_at: datetime | None
    next_evaluation_at: datetime | None
    created_at: datetime
    updated_at: datetime
    archived_at: datetime | None


class WatchRun(Struct, kw_only=True):
    """One time that a job ran, or should have. `number` counts from 1."""

    number: int
    result: RunResult
    #: When it started or, if no start was reported, when it ended or was expected.
    at: datetime
    duration_ms: int | None
    exit_status: int | None
    output: str


def last_output(output: bytes) -> str:
    """The end of what a job printed, in whatever encoding, as text that can be stored.

    `set -x` or `env` prints the job's key or heartbeat URL, which its readers must not get.
    """
    output = _OWN_SECRET.sub(rb"\1\2...", output[-2 * OUTPUT_BYTES :])
    if len(output) > OUTPUT_BYTES:
        output = output[-OUTPUT_BYTES:].lstrip(bytes(range(0x80, 0xC0)))  # The rest of a cut character.
    return output.decode(errors="replace").replace("\x00", "\ufffd")
