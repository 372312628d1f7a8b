"""What alerts' start times tell. Alertmanager sends no recovery for a silenced alert, and its peers' messages
can cross, so only these show that an alert has fired again.
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.alertmanager import AlertGroup
from askonce.protocol.context import KeyValueBlock
from askonce.protocol.fields import JsonObject
from askonce.protocol.requests import CreateAction
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.alerts.rules.groups import id_of, moment

_AGAIN = "Fired again, with no word of a recovery"


class _Alert(Struct):
    id: str
    starts_at: str | None = None


def restarted(before: JsonObject, now: JsonObject) -> set[str]:
    """The ids of the alerts that have begun anew between these two states of a group's metadata."""
    known, present = _starts(before), _starts(now)
    return {id for id in known.keys() & present.keys() if _is_later(present[id], known[id])}


def following(existing: ActionRecord, question: CreateAction) -> CreateAction:
    """The question as it follows the open Action. Firing again is new content, which repeats then keep."""
    known, again = _starts(existing.metadata), restarted(existing.metadata, question.metadata)
    # Two Alertmanagers may differ a little about a start. Keeping the later one makes that news only once.
    alerts = [
        one | {"starts_at": known[one["id"]]}
        if _is_later(known.get(one["id"]), one.get("starts_at"))
        else one
        for one in question.metadata.get("alerts", ())
    ]
    marks = [block for block in existing.content.context if block.title == _AGAIN]
    if again:
        present = _starts(question.metadata)
        marks = [KeyValueBlock(title=_AGAIN, items={"at": max(present[id] or "" for id in again)})]
    return replace(
        question,
        title=question.title + " again" * bool(marks and question.title.endswith(" is firing")),
        context=[*marks, *question.context],
        metadata=question.metadata | ({"alerts": alerts} if alerts else {}),
    )


def is_overtaken(recovery: AlertGroup, existing: ActionRecord) -> bool:
    """Whether one of its alerts is known to have begun again after it ended."""
    known = _starts(existing.metadata)
    return any(_is_later(known.get(id_of(one.labels or {})), one.ends_at) for one in recovery.alerts or ())


def _is_later(first: str | None, second: str | None) -> bool:
    one, other = moment(first), moment(second)
    return one is not None and other is not None and one > other


def _starts(metadata: JsonObject) -> dict[str, str | None]:
    alerts: Iterable[_Alert]
    try:
        alerts = msgspec.convert(metadata.get("alerts", []), list[_Alert])
    except msgspec.ValidationError:
        alerts = ()  # The Source has edited it.
    return {one.id: one.starts_at for one in alerts}
