"""The Action that tells people of a Watch's trouble."""

import re

from askonce.protocol.context import ContextBlock, KeyValueBlock, Link, LinksBlock, LogsBlock
from askonce.protocol.interactions import Option
from askonce.protocol.requests import CreateAction
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.outages import Outage
from askonce.server.features.watches.rules.schedules import local_time
from askonce.server.features.watches.rules.state import Entry, WatchRecord
from askonce.server.features.watches.rules.views import page_url

SKIP, PAUSE = "skip", "pause"
_KEY_PREFIX = "incident:"
_TERMINAL_STYLE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def watch_id_in(dedupe_key: str | None) -> str | None:
    if dedupe_key and dedupe_key.startswith(f"{_KEY_PREFIX}wat_"):
        return dedupe_key.removeprefix(_KEY_PREFIX)
    return None


def incident(
    watch: WatchRecord, entry: Entry, outage: Outage, policy: SourcePolicy, public_url: str
) -> CreateAction:
    plan = watch.plan
    what, facts = _what_happened(watch, entry)
    last_success = _local(watch, watch.last_success_at_ms) if watch.last_success_at_ms else "never"
    context: list[ContextBlock] = [KeyValueBlock(items={**facts, "Last success": last_success})]
    if entry.output.strip():
        context.append(LogsBlock(readable(entry.output), title="The end of its output"))
    if plan.runbook_url:
        context.append(LinksBlock([Link("Runbook", plan.runbook_url)]))

    notes = ["This closes by itself when the job next succeeds."]
    if entry.result != "failed" and outage.until_ms > entry.at_ms:
        span = f"from {_local(watch, outage.from_ms)} to {_local(watch, outage.until_ms)}"
        notes.insert(0, f"askonce was not running {span}, so the job's signal may have been lost.")
    if entry.result == "missed" and (hint := zone_hint(watch)):
        notes.insert(0, hint)
    options = []
    # Where a Source's questions are put to a vote, only a notice can be answered by one person.
    if policy.required_approvals == 1:
        options = [Option(SKIP, "Skip this one", "primary"), Option(PAUSE, "Pause")]
        notes.append("Pause ends all its alarms, until someone resumes it on the Watch's page.")
    return CreateAction(
        f"{plan.name} {what}",
        description="\n\n".join(notes),
        priority=plan.priority,
        options=options,
        context=context,
        decision_class=f"watch.{entry.result}",
        open_url=page_url(watch, public_url),
        metadata={"watch_id": watch.id},
        dedupe_key=_KEY_PREFIX + watch.id,
    )


def zone_hint(watch: WatchRecord) -> str | None:
    if not (minutes := watch.minutes_off()):
        return None
    hours = f"{abs(minutes) / 60:g} hour{'s' * (abs(minutes) != 60)}"
    return (
        f"Signals keep arriving {hours} {'after' if minutes > 0 else 'before'} their time. "
        f"The job's machine is probably not in this Watch's time zone, {watch.plan.schedule.timezone}."
    )


def readable(output: str) -> str:
    """Without the colours meant for a terminal, and with a progress bar's redrawings as lines."""
    return re.sub(r"\r+\n?", "\n", _TERMINAL_STYLE.sub("", output))


def _what_happened(watch: WatchRecord, entry: Entry) -> tuple[str, dict[str, str | int]]:
    at = _local(watch, entry.at_ms)
    if entry.result == "missed":
        return "has missed a run" if watch.armed_at_ms else "has never run", {"Expected": at}
    if entry.result == "timeout":
        due = _local(watch, watch.run_deadline_ms or 0)
        return "has not finished in time", {"Started": at, "Due to end": due}
    if entry.exit_status == 0:  # As when `askonce run` had a setting refused.
        return "has run, but reports a problem", {"Ran": at}
    facts: dict[str, str | int] = {} if entry.duration_ms is None else {"Started": at}
    facts["Failed"] = _local(watch, entry.at_ms + (entry.duration_ms or 0))
    return "has failed", facts if entry.exit_status is None else {"Exit status": entry.exit_status, **facts}


def _local(watch: WatchRecord, at_ms: int) -> str:
    return local_time(at_ms, watch.plan.schedule.timezone)
