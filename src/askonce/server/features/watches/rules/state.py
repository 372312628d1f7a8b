"""A Watch as stored, and who may do what with it."""

from msgspec import Struct

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import Environment
from askonce.protocol.sources import SourcePolicy
from askonce.protocol.watches import IncidentKind, RunResult, WatchStatus
from askonce.server.core.callers import Caller, PersonCaller, Role, SourceCaller
from askonce.server.features.actions.rules.reviewers import is_listed
from askonce.server.features.watches.rules.plans import Plan, tidy_name


class OpenRun(Struct, frozen=True, omit_defaults=True):
    """A run that has started, and not ended."""

    number: int
    started_at_ms: int
    deadline_ms: int | None = None
    key: str | None = None


class Entry(Struct, frozen=True, array_like=True):
    """A row of the history. A later one with the same number replaces it."""

    number: int
    result: RunResult
    at_ms: int
    duration_ms: int | None = None
    exit_status: int | None = None
    output: str = ""


class Token(Struct, frozen=True):
    hash: str
    prefix: str
    issued_at_ms: int


class WatchRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    source_id: str
    environment: Environment
    plan: Plan
    token: Token | None = None
    created_at_ms: int
    updated_at_ms: int
    archived_at_ms: int | None = None
    is_paused: bool = False

    expected_at_ms: int | None = None
    #: Oldest first.
    open_runs: tuple[OpenRun, ...] = ()
    #: No deadline falls before this, since the servers were away.
    excused_until_ms: int = 0
    #: What is wrong, and the open Action that says so. `records.stage` keeps the second in step.
    trouble: IncidentKind | None = None
    incident_id: str | None = None
    #: What was wrong, if it was skipped or the Watch was paused, and no run has succeeded since.
    skipped: IncidentKind | None = None

    run_count: int = 0
    #: The newest of its history, which `store.with_entry` has not moved to the table yet.
    unfiled: tuple[Entry, ...] = ()
    last_ended_key: str | None = None
    #: When the latest few runs were first heard of.
    arrivals_ms: tuple[int, ...] = ()
    armed_at_ms: int | None = None
    last_started_at_ms: int | None = None
    last_success_at_ms: int | None = None
    last_failure_at_ms: int | None = None

    @property
    def held_name(self) -> str | None:
        return None if self.archived_at_ms else scoped_name(self.environment, self.source_id, self.plan.name)

    @property
    def key_scope(self) -> str:
        return f"{self.source_id}/{self.environment}"

    @property
    def status(self) -> WatchStatus:
        if self.is_paused:
            return "paused"
        return "down" if self.trouble else "healthy" if self.armed_at_ms else "new"

    @property
    def grace_ms(self) -> int:
        return self.plan.grace_seconds * 1000

    @property
    def run_deadline_ms(self) -> int | None:
        return min((run.deadline_ms for run in self.open_runs if run.deadline_ms), default=None)

    @property
    def due_at_ms(self) -> int | None:
        """While a run is within its time, no other is missed: a job may well refuse to overlap itself."""
        if self.is_paused or self.trouble:
            return None
        deadline_ms = self.run_deadline_ms or (self.expected_at_ms and self.expected_at_ms + self.grace_ms)
        return deadline_ms and max(deadline_ms, self.excused_until_ms)

    @property
    def last_heartbeat_at_ms(self) -> int | None:
        signals_ms = (self.last_started_at_ms, self.last_success_at_ms, self.last_failure_at_ms)
        return max(filter(None, signals_ms), default=None)

    def minutes_off(self) -> int | None:
        return self.plan.schedule.minutes_off(self.arrivals_ms, self.grace_ms)


class WatchChange(Struct, frozen=True):
    after: WatchRecord
    entry: Entry | None = None
    #: If it ends an incident, the reason that the incident gives.
    reason: str = ""
    #: What goes into the table of runs.
    filed: tuple[Entry, ...] = ()
    is_new: bool = False
    #: Whether it takes another name, or gives its name up.
    is_renamed: bool = False


def scoped_name(environment: Environment, source_id: str, name: str) -> str:
    return f"watch/{environment}/{source_id}/{tidy_name(name).casefold()}"


def require_visible(caller: Caller, watch: WatchRecord | None) -> WatchRecord:
    if watch is None or (isinstance(caller, SourceCaller) and caller.key_scope != watch.key_scope):
        raise Refusal(
            Code.NOT_FOUND, "There is no such Watch for this credential. Live and test keys share none."
        )
    return watch


def may_silence(caller: Caller, policy: SourcePolicy) -> bool:
    """Whoever could answer a Watch's incident may also pause, resume and skip it."""
    if not isinstance(caller, PersonCaller) or caller.role is Role.ADMIN:
        return True
    person = caller.person
    return person.can_decide and any(is_listed(one, policy) for one in (person, *person.stands_in_for))
