"""The hold-down: alerts that come back soon after recovering are shown at once, but page only later.

A recovery, of a whole group or of some of its alerts, opens a window. Until it ends, a change that brings no
alert from outside the window is held back, and at its end people are told once, if the Action is still open.
An alert that fires again with no word of its recovery pages at once, and opens a window too.
So flapping pages at most once a window, and a real relapse is never silent. The window travels from each
Action of a group to the next in its metadata.
"""

from datetime import datetime

import msgspec
from msgspec import Struct

from askonce.protocol.fields import JsonObject, Timestamp, from_ms
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.alerts.rules.starts import restarted

_MOST_REMEMBERED = 200


class Window(Struct):
    until: Timestamp
    #: The ids of the alerts that have recovered in it, with spaces between.
    alerts: str


class _Alert(Struct):
    id: str


class _Noted(Struct):
    alerts: list[_Alert] = []
    hold_down: Window | None = None
    left_out_by_alertmanager: int | bool = 0

    @property
    def count(self) -> int:
        return len(self.alerts) + self.left_out_by_alertmanager


def hold_down(
    previous: ActionRecord | None, metadata: JsonObject, length_ms: int, now_ms: int
) -> tuple[JsonObject, datetime | None]:
    """The metadata to store for a firing group, and the time until which this change pages nobody.

    `previous` is the group's open Action, or else its latest closed one.
    """
    if previous is None or not length_ms:
        return metadata, None
    noted, present = _noted(previous.metadata), _noted(metadata)
    before, firing = ({alert.id for alert in one.alerts} for one in (noted, present))
    again = set() if previous.closing else restarted(previous.metadata, metadata)
    still_firing = set() if previous.closing else before & firing
    recovered_at_ms = previous.closing.at_ms if previous.closing else now_ms

    window = noted.hold_down
    # One that ends too late is from a longer setting, or the Source has edited it.
    if window and not from_ms(now_ms) < window.until <= from_ms(now_ms + length_ms):
        window = None
    is_news = bool(again - set(window.alerts.split() if window else ()))
    # Alerts that were left out have no ids, so only their number can tell of a new one.
    is_news |= bool(present.left_out_by_alertmanager) and present.count > noted.count
    if (recovered := (before - still_firing) | again) and recovered_at_ms + length_ms > now_ms:
        remembered = dict.fromkeys([*sorted(recovered), *(window.alerts.split() if window else ())])
        until = window.until if window else from_ms(recovered_at_ms + length_ms)
        window = Window(until, " ".join(list(remembered)[:_MOST_REMEMBERED]))
    if window is None:
        return metadata, None
    is_flapping = not is_news and (firing - still_firing) <= set(window.alerts.split())
    return metadata | {"hold_down": msgspec.to_builtins(window)}, window.until if is_flapping else None


def _noted(metadata: JsonObject) -> _Noted:
    try:
        return msgspec.convert(metadata, _Noted)
    except msgspec.ValidationError:
        return _Noted()  # The Source has edited it.
