"""Apprise: what a destination's URL means, who may use it, and sending a message to it.

Apprise makes its own connections, past the guard on webhooks, and some of its URLs read files or write to the
machine's own log. So an admin may use any URL, and other people only the services that an admin has listed.
"""

import logging
import re
from collections.abc import Collection
from typing import Any

from askonce.extras import needs_extra
from askonce.protocol.errors import Refusal, invalid
from askonce.server.features.notifications.rules.messages import Message
from askonce.server.outbox.pacing import SENT, SendResult

with needs_extra("notify", "Sending notifications"):
    import apprise
    from apprise import NotifyFormat, NotifyType
    from apprise.plugins import N_MGR, url_to_dict

# Their messages can quote a URL, and so a token. Apprise's are still needed, to explain a failure.
logging.getLogger("apprise").propagate = False
logging.getLogger("urllib3").setLevel(logging.CRITICAL)

# Apprise waits 4 seconds, and a service that is slower than that would get the message at every retry.
_READ_SECONDS = 15

_ASSET = apprise.AppriseAsset(async_mode=False, http_redirects=False, pgp_autogen=False, pem_autogen=False)
_ASSET.app_id = _ASSET.app_desc = "askonce"
_ASSET.app_url = _ASSET.image_url_mask = _ASSET.image_url_logo = ""
# These always talk to their own service; what looks like a host in their URLs is part of a token.
_HOSTED = ("discord", "gchat", "pbul", "pover", "slack", "tgram")
# Other options can name a second host (`smtp`), a file (`template`) or a header.
_PERSONAL_OPTIONS = {
    *("to", "from", "name", "channel", "thread", "topic", "format", "priority", "sound"),
    *("user", "pass", "token", "auth", "mode", "sig", "sp", "sv", "api-version"),
}
# Apprise takes these for plain text, and escapes nothing, but they render Markdown.
_RENDER_MARKDOWN = ("Discord", "Mattermost", "Zulip")
_PARTLY_SENT = SendResult(
    "failed", "Only some recipients took it. It is not retried, or those would get it again.", is_final=True
)
_ENTRY = re.compile(r"([a-z0-9]+)(?:://([a-z0-9_.-]+|\[[0-9a-f:]+\])?(?::(\d{1,5}))?/?)?")


def service_name(url: str, allowed: Collection[str] | None = None) -> str:
    """Check a URL without using it. `allowed` is the list that a person's own URL is held to."""
    return str(_open(url, allowed).service_name)


def normal_entry(entry: str) -> str:
    """An entry of the list of personal services, as `_entry_for` spells it."""
    found = _ENTRY.fullmatch(entry.strip().lower())
    if not found or found[1] not in N_MGR:
        raise invalid("allowed", "each entry is an Apprise scheme, or a scheme with a host, and has no path.")
    scheme, host, port = _main_scheme(found[1]), found[2], found[3]
    if scheme in _HOSTED:
        return scheme
    if not host:
        raise invalid("allowed", f"{scheme} can reach any host, so name one: {scheme}://host.example.com.")
    return _spell(scheme, host, int(port) if port else None)


def send(url: str, message: Message, allowed: Collection[str] | None = None) -> SendResult:
    """Blocks until the service has answered."""
    try:
        plugin = _open(url, allowed)
    except Refusal as refusal:
        return SendResult("failed", refusal.message)
    plugin.socket_read_timeout = max(plugin.socket_read_timeout, _READ_SECONDS)
    # A URL may name several recipients, and only this hook tells that some of them were reached.
    reached: list[object] = []
    mark_delivered = plugin.mark_delivered

    def note_delivered(key: object, per_message: bool = False) -> None:
        reached.append(key)
        mark_delivered(key, per_message)

    vars(plugin)["mark_delivered"] = note_delivered
    with apprise.Apprise(plugin, asset=_ASSET).notify(**arguments_for(plugin, message)) as result:
        if result:
            return SENT
        if reached:
            return _PARTLY_SENT
        return SendResult("failed", _explain(" ".join(one.message for one in result.logs())))


def arguments_for(plugin: apprise.NotifyBase, message: Message) -> dict[str, Any]:
    """Declaring the body's format is what makes Apprise escape it for the service."""
    arguments: dict[str, Any] = {
        "notify_type": NotifyType.WARNING if message.is_alarming else NotifyType.INFO
    }
    if plugin.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN:
        return arguments | {"body": message.markdown(), "body_format": NotifyFormat.MARKDOWN}
    if str(plugin.service_name) in _RENDER_MARKDOWN:
        return arguments | {"body": message.markdown()}
    return arguments | {"title": message.title, "body": message.text(), "body_format": NotifyFormat.TEXT}


def _open(url: str, allowed: Collection[str] | None) -> apprise.NotifyBase:
    parsed = url_to_dict(url)  # type: ignore[no-untyped-call]
    if parsed and allowed is not None:
        # Apprise reads `%20from` both as the option `from` and as a header.
        options = {*parsed.get("qsd", ()), *(f"+{header}" for header in parsed.get("qsd+", ()))}
        if extra := options - _PERSONAL_OPTIONS:
            raise invalid("url", f"only an admin may add one with the option `{min(extra)[:30]}`.")
    if not parsed or (plugin := apprise.Apprise.instantiate(url, asset=_ASSET)) is None:
        raise invalid(
            "url",
            "is not a complete Apprise URL, such as slack://TokenA/TokenB/TokenC, ntfys://host/topic or "
            "mailtos://user:password@host?to=team@example.com. For a plain HTTP endpoint use jsons://host/path.",
        )
    if allowed is not None and _entry_for(parsed["schema"], plugin) not in allowed:
        choices = f"only {', '.join(allowed)}" if allowed else "no service yet"
        raise invalid("url", f"for a destination of your own, admins have allowed {choices}.")
    return plugin


def _entry_for(scheme: str, plugin: apprise.NotifyBase) -> str:
    """Where the plugin will really connect, which is not always the host in its URL."""
    if (scheme := _main_scheme(scheme.lower())) in _HOSTED:
        return scheme
    if scheme in ("ntfy", "ntfys") and getattr(plugin, "mode", None) == "cloud":
        return "ntfys://ntfy.sh"
    return _spell(scheme, getattr(plugin, "smtp_host", None) or plugin.host, plugin.port)


def _spell(scheme: str, host: str, port: int | None) -> str:
    usual = {"mailto": 25, "mailtos": 587}.get(scheme, 443 if scheme.endswith("s") else 80)
    return f"{scheme}://{host.lower()}" + ("" if port in (None, usual) else f":{port}")


def _main_scheme(scheme: str) -> str:
    return {"telegram": "tgram", "workflow": "workflows"}.get(scheme, scheme)


def _explain(logged: str) -> str:
    """In our own words, since Apprise's can quote the URL."""
    if status := re.search(r"error=(\d{3})\b", logged):
        return f"The service answered HTTP {status[1]}."
    if "connection error" in logged.lower():
        return "Could not connect to the service, or it refused the sign-in or the recipient."
    return "The service did not take the message."
