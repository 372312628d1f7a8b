"""Which addresses the server may send a webhook to. Nothing here connects or looks a name up.

Whoever holds a Source key chooses the callback URL, so without this guard the server would post to anything
that it can reach: its own host, its private network, a cloud's metadata service. No message here quotes a
URL, since it may hold a secret.
"""

import socket
from base64 import b64encode
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import quote, unquote_to_bytes, urlsplit

import idna
from msgspec import Struct

from askonce.protocol.errors import invalid
from askonce.server.core.settings import HOST_NAME, Allowed

Address = IPv4Address | IPv6Address

SETTING = "ASKONCE_CALLBACK_ALLOW"

_LOOPBACK = (ip_address("127.0.0.1"), ip_address("::1"))
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# `is_global` passes these, in some Python releases or in all. The last is Azure's host endpoint.
_ALSO_NOT_PUBLIC = tuple(
    map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "224.0.0.0/4", "3fff::/20", "168.63.129.16/32"))
)
_URL_PUNCTUATION = "%/?:@!$&'()*+,;=[]"


class Callback(Struct, frozen=True):
    """A callback URL, taken apart once so that what is checked is what is connected to."""

    scheme: str
    host: str
    port: int
    target: str
    authorization: str | None

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _default_port(self.scheme) else f"{host}:{self.port}"


def permits(allowed: Allowed, host: str, address: Address) -> bool:
    """Whether the server may connect to `address`, which is where `host` leads."""
    address = getattr(address, "ipv4_mapped", None) or address
    return host in allowed.hosts or is_public(address) or any(address in net for net in allowed.networks)


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if embedded := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(embedded)
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not any(address in network for network in _ALSO_NOT_PUBLIC)


def known_addresses(host: str) -> tuple[Address, ...]:
    """Where a host leads, if that needs no look-up. A resolver also reads forms like `0x7f.1` as numbers."""
    if f".{host}".removesuffix(".").endswith(".localhost"):
        return _LOOPBACK
    with suppress(OSError, ValueError):
        return (IPv6Address(host) if ":" in host else IPv4Address(socket.inet_aton(host)),)
    return ()


def parse_callback(url: str) -> Callback:
    """Raises `ValueError` for a URL that no request could be made to."""
    parts = urlsplit(url.strip())
    host = parts.hostname or ""
    # Python's own codec follows an older standard, and would turn `faß.example` into another's domain.
    host = (host if host.isascii() else idna.encode(host, uts46=True).decode()).removesuffix(".")
    if parts.port == 0 or "%" in host or not (HOST_NAME.fullmatch(host) or IPv6Address(host)):
        raise ValueError("no usable host and port")
    credentials = b":".join(unquote_to_bytes(part or "") for part in (parts.username, parts.password))
    return Callback(
        scheme=parts.scheme,
        host=host,
        port=parts.port or _default_port(parts.scheme),
        target=quote((parts.path or "/") + (parts.query and f"?{parts.query}"), safe=_URL_PUNCTUATION),
        authorization=None if credentials == b":" else f"Basic {b64encode(credentials).decode()}",
    )


def require_deliverable(url: str, allowed: Allowed) -> None:
    """Refuse a callback URL that is known, without connecting, to lead somewhere forbidden."""
    try:
        host = parse_callback(url).host
    except ValueError:
        raise invalid("callback_url", "has no valid host and port.") from None
    addresses = known_addresses(host)
    if addresses and not any(permits(allowed, host, address) for address in addresses):
        raise invalid(
            "callback_url", f"is not a public address. The server's operator can allow it in {SETTING}."
        )


def _default_port(scheme: str) -> int:
    return 443 if scheme == "https" else 80
