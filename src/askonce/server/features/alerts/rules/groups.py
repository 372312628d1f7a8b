"""An alert group as an Action.

The content is made of the firing alerts' labels and nothing else, so a new reading is an identical repeat.
Whatever is cut off leaves its hash behind, so a change there is still a change.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import accumulate, islice

import msgspec
from msgspec import Struct

from askonce.idempotency.rules import digest
from askonce.protocol.alertmanager import Alert, AlertGroup
from askonce.protocol.context import ContextBlock, KeyValueBlock
from askonce.protocol.fields import JsonObject, Priority
from askonce.protocol.requests import CreateAction
from askonce.server.features.actions.rules.asking import ALERT_PREFIX

_MOST_ALERTS = 50
_MOST_LEFT_OUT = 10**9
_MOST_LABELS = 50
_MOST_ANNOTATIONS = 10
_NAME_LENGTH = 100
_VALUE_LENGTH = 300
_URL_LENGTH = 1000
# In characters, for all of the listed alerts together.
_ROOM_FOR_LABELS = 50_000
_ROOM_FOR_ANNOTATIONS = 50_000
_SEVERITIES: dict[Priority, set[str]] = {
    "urgent": {"critical", "page", "emergency"},
    "high": {"error", "high", "major"},
}
_MILD = {"info", "low", "none"}

Labels = Mapping[str, str]


class _Firing(Struct):
    id: str
    labels: Labels
    alert: Alert


def dedupe_key(group: AlertGroup) -> str:
    return f"{ALERT_PREFIX}{digest(group.group_key)[:32]}"


def has_recovered(group: AlertGroup) -> bool:
    """Alertmanager works out `status` after `max_alerts` has cut the group, so what it cut may be firing."""
    return group.status == "resolved" and group.truncated_alerts <= 0


def moment(text: str | None) -> datetime | None:
    """Go writes a time that is not set as the year 1."""
    try:
        found = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return found if found.tzinfo and found.year > 1 else None


def question(group: AlertGroup) -> CreateAction:
    """A notice, with nothing to approve: a person can mark it done, and recovery closes it."""
    by_id = {id_of(alert.labels or {}): alert for alert in group.alerts or () if alert.status != "resolved"}
    firing = [_Firing(id, alert.labels or {}, alert) for id, alert in sorted(by_id.items())]
    left_out = min(max(group.truncated_alerts, 0), _MOST_LEFT_OUT)
    # Of a group that was cut, the alerts that have recovered are the best sign of what the rest are.
    like_it = [alert.labels or {} for alert in group.alerts or () if left_out or alert.status != "resolved"]
    shared = _shared([one.labels for one in firing]) if firing else group.group_labels or {}
    own = [_fitted({k: v for k, v in one.labels.items() if k not in shared}) for one in firing[:_MOST_ALERTS]]
    sizes = accumulate(sum(len(name) + len(value) for name, value in labels.items()) for labels in own)
    count = sum(size <= _ROOM_FOR_LABELS for size in sizes)
    listed, unlisted = firing[:count], firing[count:]

    blocks = [("Labels" if len(firing) < 2 else "Labels of every alert", _fitted(shared))]
    ordered = sorted(zip(own, listed, strict=False), key=lambda pair: list(pair[0].items()))
    blocks += [(f"Alert {number}", labels) for number, (labels, _) in enumerate(ordered, start=1)]
    readings = [_reading(one, _ROOM_FOR_ANNOTATIONS // count) for _, one in ordered]
    if unlisted:
        rest_id = digest(*(one.id for one in unlisted))[:12]
        blocks.append((f"{len(unlisted):,} more alerts", {"hash of their labels": rest_id}))
        starts = filter(None, (moment(one.alert.starts_at) for one in unlisted))
        latest = max(starts, default=None)
        readings.append({"id": rest_id} | ({"starts_at": latest.isoformat()} if latest else {}))
    context: list[ContextBlock] = [
        KeyValueBlock(title=title, items=dict(labels)) for title, labels in blocks if labels
    ]
    metadata = {
        "alerts": readings,
        "receiver": _clipped(group.receiver or "", _VALUE_LENGTH),
        "alertmanager_url": _clipped(group.external_url or "", _URL_LENGTH),
        "left_out_by_alertmanager": left_out,
    }
    return CreateAction(
        title=_subject(group.group_labels or {}, {} if left_out else shared, like_it)
        + _state(len(firing), left_out),
        priority=_priority(like_it or [shared]),
        context=context,
        dedupe_key=dedupe_key(group),
        metadata={name: value for name, value in metadata.items() if value},
    )


def _subject(group_labels: Labels, shared: Labels, alerts: Sequence[Labels]) -> str:
    names = sorted({one.get("alertname", "").strip() for one in alerts or [group_labels]} - {""})
    title = ", ".join(names[:3]) + ("…" if names[3:] else "") or "Alert"
    where = {name: shared[name] for name in ("instance",) if name in shared} | dict(group_labels)
    if pairs := [f"{name}={value}" for name, value in sorted(where.items()) if name != "alertname"]:
        title += f" ({', '.join(pairs)})"
    return _clipped(title, 400)


def _state(firing: int, left_out: int) -> str:
    if not left_out:
        return f": {firing:,} alerts firing" if firing > 1 else " is firing"
    return f": up to {firing + left_out:,} alerts firing" if firing + left_out > 1 else " may still be firing"


def _priority(labels: Sequence[Labels]) -> Priority:
    severities = {one.get("severity", "").lower() for one in labels}
    worst = (priority for priority, names in _SEVERITIES.items() if names & severities)
    return next(worst, "low" if severities <= _MILD else "normal")


def _shared(labels: Sequence[Labels]) -> Labels:
    """Not the payload's `commonLabels`, which also covers the alerts that have recovered."""
    return dict(set(labels[0].items()).intersection(*(one.items() for one in labels)))


def _fitted(labels: Labels) -> dict[str, str]:
    pairs = sorted(labels.items())
    fitted = {
        _marked(name, _NAME_LENGTH): _marked(value, _VALUE_LENGTH) for name, value in pairs[:_MOST_LABELS]
    }
    if rest := pairs[_MOST_LABELS:]:
        fitted[f"{len(rest):,} more labels"] = id_of(dict(rest))
    return fitted


def _reading(firing: _Firing, room: int) -> JsonObject:
    alert = firing.alert
    annotations = dict(islice((alert.annotations or {}).items(), _MOST_ANNOTATIONS))
    length = min(room // (len(annotations) or 1), 5000)
    reading = {
        "id": firing.id,
        "annotations": {_clipped(k, _NAME_LENGTH): _clipped(v, length) for k, v in annotations.items()},
        "starts_at": _clipped(alert.starts_at or "", _NAME_LENGTH),
        "generator_url": _clipped(alert.generator_url or "", _URL_LENGTH),
    }
    return {name: value for name, value in reading.items() if value}


def id_of(labels: Labels) -> str:
    return digest(msgspec.json.encode(labels, order="sorted").decode())[:12]


def _marked(text: str, length: int) -> str:
    clipped = _clipped(text, length)
    return clipped if clipped == text else f"{clipped} [{digest(text)[:8]}]"


def _clipped(text: str, length: int) -> str:
    """Neither database stores a NUL."""
    return (text if len(text) <= length else f"{text[: length - 1]}…").replace("\x00", "\ufffd")
