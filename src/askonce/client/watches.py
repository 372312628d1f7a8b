"""Watches: keeping them, and reporting a job's runs to them."""

import re
import traceback
from collections.abc import Mapping
from dataclasses import replace
from math import ceil, inf
from typing import Any, TypedDict, Unpack
from uuid import uuid4

from askonce.client.addresses import all_pages
from askonce.client.endpoint import Data, Endpoint, given
from askonce.client.errors import AskonceError, ValidationError, api_error
from askonce.client.flow import Flow
from askonce.client.patience import logger
from askonce.client.retry import Retry
from askonce.protocol.durations import Duration, in_seconds
from askonce.protocol.errors import Code
from askonce.protocol.fields import Priority
from askonce.protocol.responses import Page
from askonce.protocol.watches import Signal, SignalMethod, Watch, WatchRun, last_output

_ALL = "/v1/source/watches"
_DURATIONS = {"every": "interval_seconds", "grace": "grace_seconds", "max_runtime": "max_runtime_seconds"}
_START_SECONDS = 3


class WatchFields(TypedDict, total=False):
    """The schedule is one of the first three."""

    every: Duration | None
    cron: str | None
    on_calendar: str | None
    timezone: str | None
    grace: Duration | None
    max_runtime: Duration | None
    priority: Priority | None
    runbook_url: str | None
    signal_method: SignalMethod | None


def create(
    api: Endpoint, name: str, *, idempotency_key: str | None = None, **fields: Unpack[WatchFields]
) -> Flow[Watch]:
    """Make a Watch. Only this answer, and that of a rotation, holds its `heartbeat_url`."""
    body = {"name": name, **_settings(fields)}
    return (yield from api.call("POST", _ALL, Data[Watch], body=body, idempotency_key=idempotency_key)).data


def get(api: Endpoint, watch: Watch | str) -> Flow[Watch]:
    """Like every method that takes a Watch, it also takes its id or its name."""
    return _call(api, "GET", watch)


def list_all(api: Endpoint) -> Flow[list[Watch]]:
    """The Source's Watches by name, but for the archived."""
    return all_pages(api, _ALL, Page[Watch], page_size=800)


def history(api: Endpoint, watch: Watch | str) -> Flow[list[WatchRun]]:
    """Its last hundred runs, newest first."""
    path = yield from _path(api, watch)
    return (yield from api.call("GET", f"{path}/history", Data[list[WatchRun]])).data


def update(
    api: Endpoint, watch: Watch | str, *, name: str | None = None, **fields: Unpack[WatchFields]
) -> Flow[Watch]:
    """Change what is given. A `max_runtime` of 0, or an empty `runbook_url`, removes it."""
    return _call(api, "PATCH", watch, body=given({"name": name}) | _settings(fields))


def pause(api: Endpoint, watch: Watch | str) -> Flow[Watch]:
    """Expect nothing until it is resumed, and close its incident."""
    return _call(api, "POST", watch, "/pause")


def resume(api: Endpoint, watch: Watch | str) -> Flow[Watch]:
    """Expect the job again, from its next time on."""
    return _call(api, "POST", watch, "/resume")


def skip(api: Endpoint, watch: Watch | str) -> Flow[Watch]:
    """Close its incident, and expect the next run."""
    return _call(api, "POST", watch, "/skip")


def rotate_token(api: Endpoint, watch: Watch | str) -> Flow[Watch]:
    """Give it a new `heartbeat_url`. The old one stops working."""
    return _call(api, "POST", watch, "/token/rotate")


def archive(api: Endpoint, watch: Watch | str) -> Flow[None]:
    """End it for good."""
    yield from api.call("DELETE", (yield from _path(api, watch)), type(None))


def heartbeat(
    api: Endpoint,
    name: str,
    signal: Signal = "success",
    *,
    exit_status: int | None = None,
    output: str = "",
    run_key: str | None = None,
    **fields: Unpack[WatchFields],
) -> Flow[Watch]:
    """Report on a job from its own machine. Its Watch is made if need be, and takes the given settings."""
    settings = _settings(fields)
    body = {
        "name": name,
        "signal": signal,
        "exit_status": exit_status,
        "run_key": run_key,
        "output": last_output(output.encode(errors="replace")),
        "settings": settings,
        "machine_timezone": _local_zone() if settings.keys() & {"cron_expression", "on_calendar"} else None,
    }
    return (yield from api.call("POST", "/v1/source/heartbeats", Data[Watch], body=given(body))).data


class WatchedRun:
    """The two reports of one run. Neither raises: the job matters more than the watch kept on it."""

    def __init__(self, api: Endpoint, name: str, fields: WatchFields) -> None:
        _settings(fields)  # To refuse a misspelt argument before the job starts.
        self._api, self._name, self._fields, self._key = api, name, fields, uuid4().hex

    def start(self, *, holds_up_the_job: bool = True) -> Flow[bool]:
        """Whether it was heard. Beside the job it outlasts an outage, or a long run would count as missed."""
        retry = Retry(attempts=2, max_seconds=1) if holds_up_the_job else Retry(attempts=inf, max_seconds=inf)
        api = replace(self._api, timeout=min(self._api.timeout, _START_SECONDS), retry=retry)
        try:
            yield from heartbeat(api, self._name, "start", run_key=self._key, **self._fields)
        except AskonceError as error:  # The end meets the same, and warns.
            logger.debug("The start of %s was not reported: %s", self._name, error)
            return False
        return True

    def end(
        self, has_failed: bool, output: str, exit_status: int | None = None, refusal: str = ""
    ) -> Flow[None]:
        def report(signal: Signal, output: str, fields: WatchFields) -> Flow[Watch]:
            told: dict[str, Any] = {"exit_status": exit_status, "output": output, "run_key": self._key}
            return heartbeat(self._api, self._name, signal, **told, **fields)

        try:
            try:
                if not refusal:
                    yield from report("fail" if has_failed else "success", output, self._fields)
            except ValidationError as error:
                refusal = str(error)
            if refusal:
                # Nobody reads a scheduled job's warnings, so an incident says that it is not being watched.
                problem = f"askonce: The settings of the Watch {self._name} were refused. {refusal}"
                yield from report("fail", f"{output}\n{problem}".lstrip(), {})
                logger.warning("%s", problem.removeprefix("askonce: "))
        except AskonceError as error:
            logger.warning("This run of %s was not reported. %s", self._name, error)
        self._key = uuid4().hex  # A block may be entered again.

    def end_with(self, error: BaseException | None) -> Flow[None]:
        """As a `with` block ends."""
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return self.end(False, "")
        return self.end(True, "".join(traceback.format_exception(error)))


def _settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := fields.keys() - WatchFields.__annotations__.keys():
        raise TypeError(
            f"{min(unknown)!r} is not a setting of a Watch: {', '.join(WatchFields.__annotations__)}."
        )
    settings = {
        "cron_expression" if name == "cron" else name: value for name, value in given(dict(fields)).items()
    }
    for name in settings.keys() & _DURATIONS.keys():
        settings[_DURATIONS[name]] = ceil(in_seconds(settings.pop(name)))
    return settings


def _local_zone() -> str | None:
    """cron and systemd keep the machine's time."""
    import tzlocal

    try:
        return tzlocal.get_localzone_name()
    except (LookupError, ValueError):  # A zone with no name, as in TZ=CET-1CEST.
        return None


def _call(api: Endpoint, method: str, watch: Watch | str, step: str = "", body: object = None) -> Flow[Watch]:
    path = yield from _path(api, watch)
    return (yield from api.call(method, path + step, Data[Watch], body=body)).data


def _path(api: Endpoint, watch: Watch | str) -> Flow[str]:
    text = watch.id if isinstance(watch, Watch) else watch.strip()
    if re.fullmatch(r"wat_[0-9a-f]{30}", text):
        return f"{_ALL}/{text}"
    for named in (yield from api.call("GET", _ALL, Page[Watch], query={"name": text})).data:
        return f"{_ALL}/{named.id}"
    raise api_error(
        Code.NOT_FOUND, f"This Source has no Watch named {text!r}. Live and test keys share none."
    )
