"""Where this server's passkeys work. A browser ties each to a host name, and uses it only over HTTPS."""

from contextlib import suppress
from importlib.util import find_spec
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

import idna

_LOOPBACK = ("127.0.0.1", "::1")
_HAS_LIBRARY = find_spec("webauthn") is not None


class RelyingParty(NamedTuple):
    """WebAuthn's name for the site that a passkey belongs to."""

    id: str
    origin: str

    @classmethod
    def at(cls, public_url: str) -> "RelyingParty":
        """An address cannot have passkeys, but this machine's own is also called `localhost`."""
        parts = urlsplit(public_url)
        host = "localhost" if parts.hostname in _LOOPBACK else parts.hostname or ""
        with suppress(idna.IDNAError):
            host = host if host.isascii() else idna.encode(host, uts46=True).decode()
        return cls(host, f"{parts.scheme}://{host}{f':{parts.port}' if parts.port else ''}")

    @property
    def obstacle(self) -> str | None:
        """Why no passkey can be made or used here, and what the operator can do about it."""
        if not _HAS_LIBRARY:
            return "Passkeys need the 'passkeys' extra: install askonce[passkeys] on the server."
        advice = "Set ASKONCE_PUBLIC_URL to one, such as https://ask.example.com."
        if _is_address(self.id):
            return f"Passkeys need an address with a host name, and this server's is {self.id}. {advice}"
        if self.origin.startswith("http:") and self.id.rpartition(".")[2] != "localhost":
            return f"Passkeys need an https:// address, and this server's is {self.origin}. {advice}"
        return None


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
