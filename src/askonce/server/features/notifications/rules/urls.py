"""From what people know, a mail server's settings or an endpoint's address, to an Apprise URL."""

import re
from typing import Literal
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from askonce.protocol.errors import invalid

Security = Literal["starttls", "ssl", "insecure"]

_HOST = re.compile(r"(?:\w+://)?([\w.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?", re.ASCII)
_ADDRESS = re.compile(r"[^\s@<>,;]+@[\w-]+(\.[\w-]+)+")
_NAMED = re.compile(r"[^<>@]*<(.*)>")
# An address at one of these is that service's webhook, cut short or mistyped. Our own JSON would be refused.
_SERVICE_HOSTS = {
    "Slack": ("slack.com", "slack-gov.com"),
    "Teams": ("logic.azure.com", "powerplatform.com", "webhook.office.com"),
    "Discord": ("discord.com", "discordapp.com"),
    "Google Chat": ("chat.googleapis.com",),
    "Telegram": ("api.telegram.org",),
}


def mail_url(
    server: str, port: int | None, security: Security, login: tuple[str, str], sender: str, to: list[str]
) -> str:
    host, port_in_name = split_host(server)
    port = port or port_in_name
    user = ":".join(quote(part, safe="") for part in login) + "@" if login[0] else ""
    # `smtp` keeps Apprise from guessing another server from the name.
    options = {"smtp": host, "mode": security, "from": sender, "to": ",".join(to)}
    scheme = "mailto" if security == "insecure" else "mailtos"
    return f"{scheme}://{user}{host}{f':{port}' if port else ''}?{urlencode(options, quote_via=quote)}"


def split_host(typed: str) -> tuple[str, int | None]:
    """Providers print it as `smtp.example.com`, `smtp.example.com:587` or `smtp://smtp.example.com`."""
    if not (found := _HOST.fullmatch(typed.lower())) or int(found[2] or 0) > 65535:
        raise invalid("host", "must be the mail server's name, such as smtp.example.com.")
    return found[1], int(found[2] or 0) or None


def addresses(field: str, typed: str) -> list[str]:
    """Separated by commas, semicolons, spaces or lines. Of `Ann <ann@example.com>` the name is dropped."""
    entries = (entry.strip() for entry in re.split(r"[,;\n]", typed))
    found = [one for entry in entries for one in _without_name(entry).split()]
    if not found:
        raise invalid(field, "is required.")
    if wrong := [one for one in found if not _ADDRESS.fullmatch(one)]:
        raise invalid(field, not_addresses(wrong))
    return list(dict.fromkeys(found))


def not_addresses(wrong: list[str]) -> str:
    named = ", ".join(f"“{one[:60]}”" for one in wrong[:5])
    return f"{named} {'is not an email address' if len(wrong) == 1 else 'are not email addresses'}."


def is_web_url(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def endpoint_url(url: str, authorization: str = "") -> str:
    """Apprise's way of saying: post JSON to this very address."""
    try:
        parts = urlsplit(url)
        host = parts.hostname if is_web_url(url) and parts.port != 0 else None
    except ValueError:
        host = None
    if not host:
        raise invalid("url", "must be a whole address, such as https://example.com/askonce.")
    for service, domains in _SERVICE_HOSTS.items():
        if f".{host}".endswith(tuple(f".{domain}" for domain in domains)):
            raise invalid("url", f"is not a whole {service} webhook address of a kind that askonce knows.")
    pairs = parse_qsl(parts.query, keep_blank_values=True)
    if part := _altered_by_apprise(parts.path, pairs):
        raise invalid("url", f"has {part}, which cannot be sent as it is written.")
    # Without its minus, a parameter would be read as an option of Apprise's, and not be sent.
    options = [(f"-{name}", value) for name, value in pairs]
    header = authorization and f"+Authorization={quote(authorization, safe='')}"
    query = "&".join(filter(None, [urlencode(options, quote_via=quote), header]))
    scheme = "jsons" if parts.scheme == "https" else "json"
    return f"{scheme}://{parts.netloc}{parts.path}{query and f'?{query}'}"


def _altered_by_apprise(path: str, pairs: list[tuple[str, str]]) -> str | None:
    """It names no part of the address, since any may be a secret."""
    if "//" in path:
        return "two slashes in a row in its path"
    if ";" in path:
        return "a semicolon in its path"
    if len(dict(pairs)) < len(pairs):
        return "the same parameter twice in its query"
    if any(text != text.strip() or "\ufffd" in text for pair in pairs for text in pair):
        return "a parameter that begins or ends with a space, or is not UTF-8"
    return None


def _without_name(entry: str) -> str:
    return named[1] if (named := _NAMED.fullmatch(entry)) else entry
