"""The settings that concern running the server: its logs, its limits and how long it keeps things."""

from collections.abc import Mapping
from ipaddress import ip_network
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct

from askonce.server.core.settings import SetupError

_WANTED = {
    "ASKONCE_LOG_LEVEL": "info, warning or error",
    "ASKONCE_LOG_FORMAT": "json or text",
    "ASKONCE_MAX_CONNECTIONS": "a whole number, at least 8",
    "ASKONCE_METRICS_TOKEN": "at least 16 characters long: `openssl rand -hex 16`",
    "ASKONCE_RETENTION_DAYS": "a whole number of days from 1 to 36500, or unset to keep everything",
    "ASKONCE_TRUSTED_PROXIES": "addresses or networks with commas between, such as 10.0.0.5,172.16.0.0/12",
}


class Runtime(Struct, frozen=True, rename=lambda name: f"ASKONCE_{name.upper()}"):
    #: Unset, these two suit a terminal if the log goes to one, and a log collector if not.
    log_level: Literal["info", "warning", "error"] | None = None
    log_format: Literal["json", "text"] | None = None
    max_connections: Annotated[int, Meta(ge=8)] = 20_000
    metrics_token: Annotated[str, Meta(min_length=16)] | None = None
    retention_days: Annotated[int, Meta(ge=1, le=36_500)] | None = None
    trusted_proxies: str = "127.0.0.1,::1"

    def __post_init__(self) -> None:
        self.proxy_networks()

    @classmethod
    def parse(cls, variables: Mapping[str, str]) -> Self:
        given = {
            name: value.lower() if "_LOG_" in name else value
            for name, value in variables.items()
            if name in _WANTED
        }
        for name, value in given.items():
            try:
                msgspec.convert({name: value}, cls, strict=False)
            except msgspec.ValidationError:
                raise SetupError(f"{name} must be {_WANTED[name]}.") from None
        return msgspec.convert(given, cls, strict=False)

    def proxy_networks(self) -> list[str]:
        named = filter(None, map(str.strip, self.trusted_proxies.split(",")))
        return [str(ip_network(network, strict=False)) for network in named]
