"""Runs: starting one, and reporting its progress and its end."""

import re
from math import ceil
from typing import Literal

from askonce.client.endpoint import Data, Endpoint, given
from askonce.client.errors import api_error
from askonce.client.fields import Json
from askonce.client.flow import Flow
from askonce.protocol.durations import Duration, in_seconds
from askonce.protocol.errors import Code
from askonce.protocol.responses import Page
from askonce.protocol.runs import Run, RunEnding

_ALL = "/v1/source/runs"


def start(
    api: Endpoint,
    title: str,
    *,
    external_id: str,
    agent_name: str,
    task_id: str | None = None,
    status: Literal["queued", "running"] = "running",
    stage: str | None = None,
    checkpoint: str | None = None,
    stall_after: Duration | None = None,
    metadata: Json | None = None,
) -> Flow[Run]:
    """Start a Run. The same call again gives it as it now stands."""
    body = {
        "title": title,
        "external_id": external_id,
        "agent_name": agent_name,
        "task_id": task_id,
        "status": status,
        "stage": stage,
        "checkpoint": checkpoint,
        "stall_after_seconds": None if stall_after is None else ceil(in_seconds(stall_after)),
        "metadata": metadata,
    }
    return (yield from api.call("POST", "/v1/runs", Data[Run], body=given(body))).data


def get(api: Endpoint, run: Run | str) -> Flow[Run]:
    """Like every method that takes a Run, it also takes its id or its `external_id`."""
    return _call(api, "GET", run)


def list_some(api: Endpoint, *, limit: int | None = None, cursor: str | None = None) -> Flow[Page[Run]]:
    """A page of the Source's Runs, newest first."""
    return api.call("GET", _ALL, Page[Run], query={"limit": limit, "cursor": cursor})


def report_progress(
    api: Endpoint,
    run: Run | str,
    *,
    stage: str | None = None,
    checkpoint: str | None = None,
    status: Literal["running", "waiting"] | None = None,
) -> Flow[Run]:
    """Say where it has got to. Something new ends a stall, and `waiting` stops the clock."""
    return _call(
        api, "PATCH", run, "/progress", given({"stage": stage, "checkpoint": checkpoint, "status": status})
    )


def complete(
    api: Endpoint, run: Run | str, status: RunEnding = "succeeded", *, reason_code: str | None = None
) -> Flow[Run]:
    """End it. Its open questions stay open."""
    return _call(api, "POST", run, "/complete", given({"status": status, "reason_code": reason_code}))


def _call(api: Endpoint, method: str, run: Run | str, step: str = "", body: object = None) -> Flow[Run]:
    run_id = run.id if isinstance(run, Run) else run
    if not re.fullmatch(r"run_[0-9a-f]{30}", run_id):
        found = yield from api.call("GET", _ALL, Page[Run], query={"external_id": run_id})
        if not found.data:
            raise api_error(
                Code.NOT_FOUND, f"This Source has no Run {run_id!r}. Live and test keys share none."
            )
        run_id = found.data[0].id
    return (yield from api.call(method, f"{_ALL}/{run_id}{step}", Data[Run], body=body)).data
