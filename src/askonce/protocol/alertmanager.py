"""Alertmanager's stock webhook. It never retries a refusal, so this reads all that it can."""

from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from askonce.protocol.errors import invalid
from askonce.protocol.fields import Input

T = TypeVar("T")

MAX_GROUP_BYTES = 32 * 1024 * 1024

Labels = dict[str, str] | None


class Alert(Struct, rename="camel"):
    status: str = "firing"
    labels: Labels = None
    annotations: Labels = None
    starts_at: str | None = None
    ends_at: str | None = None
    generator_url: str | None = msgspec.field(default=None, name="generatorURL")


class AlertGroup(Struct, rename="camel"):
    group_key: str
    status: Literal["firing", "resolved"]
    alerts: list[Alert] | None = None
    group_labels: Labels = None
    receiver: str | None = None
    external_url: str | None = msgspec.field(default=None, name="externalURL")
    truncated_alerts: int = 0


class AlertQuery(Input):
    hold_down_seconds: Annotated[
        int, Meta(ge=0, le=24 * 3600, description="How long after a recovery the same alerts page nobody.")
    ] = 900


class AlertResult(Struct):
    #: `ignored` is a recovery for which no Action was open, or that a later firing has overtaken.
    result: Literal["opened", "changed", "repeated", "closed", "ignored"]
    action_id: str | None = None


def decode_leniently(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body.decode("utf-8-sig", errors="replace"), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise invalid("body", f"is not an Alertmanager webhook: {str(error)[:200]}.") from None
