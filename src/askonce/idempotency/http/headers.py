"""A request's headers, in one form for every interface."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, Protocol

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class RequestHeaders(Protocol):
    """By name in lower case. The values of a repeated header are joined with commas."""

    def get(self, name: bytes, default: bytes, /) -> bytes: ...


def from_asgi(pairs: Sequence[tuple[bytes, bytes]]) -> RequestHeaders:
    headers = dict(pairs)
    if len(headers) != len(pairs):
        headers.clear()
        for name, value in pairs:
            headers[name] = headers[name] + b"," + value if name in headers else value
    return headers


class CGIHeaders:
    """The headers in a WSGI environ, or in Django's `META`."""

    def __init__(self, environ: Mapping[str, Any]) -> None:
        self._environ = environ

    def get(self, name: bytes, default: bytes, /) -> bytes:
        value = self._environ.get(cgi_name(name.decode()))
        return default if value is None else str(value).encode("latin-1", "backslashreplace")


@lru_cache(maxsize=256)
def cgi_name(header: str) -> str:
    name = header.upper().replace("-", "_")
    return name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


def header_names(names: str | Sequence[str]) -> list[bytes]:
    """Names from a setting, in the form that `RequestHeaders` takes."""
    names = [names] if isinstance(names, str) else names
    for name in names:
        if not isinstance(name, str) or not _TOKEN.fullmatch(name.strip()):
            raise ValueError(f"{name!r} is not the name of a header, such as 'x-api-key'.")
    return [name.strip().lower().encode() for name in names]


def host_name(headers: RequestHeaders) -> str:
    """The name that the client asked for, without a port. An address is no name: it picks only a replica."""
    return _name_in((headers.get(b"x-forwarded-host", b"") or headers.get(b"host", b""))[:300])


@lru_cache(maxsize=256)
def _name_in(header: bytes) -> str:
    host = header.decode("latin-1").partition(",")[0].strip().lower()
    host = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    with suppress(ValueError):
        ip_address(host)
        return ""
    return host.rstrip(".")
