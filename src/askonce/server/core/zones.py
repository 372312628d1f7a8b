"""Time zones, by the names that people type."""

from functools import cache
from zoneinfo import available_timezones

from askonce.protocol.errors import invalid


def zone_named(name: str) -> str:
    """The zone's own spelling."""
    if found := _zones().get(name.strip().replace(" ", "_").lower()):
        return found
    raise invalid(
        "timezone", f"“{name}” is not a time zone. Give an IANA name, such as Europe/Berlin or UTC."
    )


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
