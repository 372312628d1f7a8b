"""Apprise: what a destination's URL means, who may use it, and sending a message to it.

Apprise makes its own connections, past the guard on webhooks, and some of its URLs read files or write to the
machine's own log. So an admin may use any URL, and other people only the services that an admin has listed.
"""

import re
from collections.abc import Collection
from html import escape
from typing import Any, NamedTuple

from askonce.extras import needs_extra
from askonce.protocol.errors import Refusal, invalid
from askonce.server.features.notifications import failures
from askonce.server.features.notifications.rules import urls
from askonce.server.features.notifications.rules.messages import Message
from askonce.server.outbox.pacing import SENT, SendResult

with needs_extra("notify", "Sending notifications"):
    import apprise
    from apprise import NotifyFormat, NotifyType
    from apprise.plugins import N_MGR, url_to_dict
    from apprise.plugins.email import NotifyEmail
    from apprise.plugins.slack import NotifySlack, SlackMode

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
_RENDER_MARKDOWN = ("Discord", "Mattermost")
# These format text, and show the backslashes that were meant to stop that.
_HAVE_NO_ESCAPES = ("Google Chat", "Zulip")
_PARTLY_SENT = "Only some recipients took it. It is not retried, or those would get it again."
_DROPPED = re.compile(r"^Dropped invalid .*?\('?(.*?)'?\)")
_ENTRY = re.compile(r"([a-z0-9]+)(?:://([a-z0-9_.-]+|\[[0-9a-f:]+\])?(?::(\d{1,5}))?/?)?")


class Checked(NamedTuple):
    #: As Apprise spells it.
    url: str
    service: str


def check(url: str, allowed: Collection[str] | None = None) -> Checked:
    """Check a URL without using it. `allowed` is the list that a person's own URL is held to."""
    if urls.is_web_url(url) and not url_to_dict(url):  # type: ignore[no-untyped-call]
        url = urls.endpoint_url(url)
    with failures.listening() as heard:
        plugin = _open(url, allowed)
    # Apprise would carry on without a recipient that it cannot read, and that one would never hear.
    dropped = [found[1] for one in heard.warnings if (found := _DROPPED.search(one))]
    if dropped and isinstance(plugin, NotifyEmail):
        raise invalid("url", urls.not_addresses(dropped))
    if dropped or getattr(plugin, "invalid_targets", None):
        raise invalid("url", f"names a recipient that {plugin.service_name} could not have.")
    if getattr(plugin, "topics", None) == []:
        raise invalid("url", f"names no topic that {plugin.service_name} could have.")
    return Checked(url, {"JSON": "HTTP endpoint"}.get(name := str(plugin.service_name), name))


def why_unusable(url: str, allowed: Collection[str] | None) -> str | None:
    try:
        check(url, allowed)
    except Refusal as refusal:
        return _about_stored(refusal)
    return None


def normal_entry(entry: str) -> str:
    """An entry of the list of personal services, as `_entry_for` spells it."""
    found = _ENTRY.fullmatch(entry.strip().lower())
    if not found or _main_scheme(found[1]) not in N_MGR:
        raise invalid(
            "allowed", f"“{entry[:60]}” is not an Apprise scheme, alone or with a host and no path."
        )
    scheme, host, port = _main_scheme(found[1]), found[2], found[3]
    if scheme in _HOSTED:
        return scheme
    if not host:
        raise invalid("allowed", f"“{scheme}” can reach any host, so name one: {scheme}://host.example.com.")
    return _spell(scheme, host, int(port) if port else None)


def send(url: str, message: Message, allowed: Collection[str] | None = None) -> SendResult:
    """Blocks until the service has answered."""
    try:
        plugin = _open(url, allowed)
    except Refusal as refusal:
        return SendResult("failed", _about_stored(refusal))
    plugin.socket_read_timeout = max(plugin.socket_read_timeout, _READ_SECONDS)
    if isinstance(plugin, NotifyEmail):  # Its one limit is for every step of the exchange.
        plugin.socket_connect_timeout = max(plugin.socket_connect_timeout, _READ_SECONDS)
    if _needs_a_preview(plugin):
        _add_preview(plugin, message.title)
    # A URL may name several recipients, and only this hook tells that some of them were reached.
    reached: list[object] = []
    mark_delivered = plugin.mark_delivered

    def note_delivered(key: object, per_message: bool = False) -> None:
        reached.append(key)
        mark_delivered(key, per_message)

    vars(plugin)["mark_delivered"] = note_delivered
    sender = apprise.Apprise(plugin, asset=_ASSET)
    with failures.listening() as heard, sender.notify(**arguments_for(plugin, message)) as result:
        if result:
            return SENT
    if reached or heard.refused_copies:
        return SendResult("failed", f"{_PARTLY_SENT} {failures.explain(heard)}", is_final=True)
    return SendResult("failed", failures.explain(heard))


def arguments_for(plugin: apprise.NotifyBase, message: Message) -> dict[str, Any]:
    """Declaring the body's format is what makes Apprise escape it for the service."""
    arguments: dict[str, Any] = {
        "notify_type": NotifyType.WARNING if message.is_alarming else NotifyType.INFO
    }
    if str(plugin.service_name) in _HAVE_NO_ESCAPES:
        return arguments | {"body": message.unformatted()}
    if plugin.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN:
        return arguments | {"body": message.markdown(), "body_format": NotifyFormat.MARKDOWN}
    if str(plugin.service_name) in _RENDER_MARKDOWN:
        return arguments | {"body": message.markdown()}
    if _needs_a_preview(plugin):
        return arguments | {"body": message.text(), "body_format": NotifyFormat.TEXT}
    return arguments | {"title": message.title, "body": message.text(), "body_format": NotifyFormat.TEXT}


def _needs_a_preview(plugin: apprise.NotifyBase) -> bool:
    """Apprise puts all of a Slack message in an attachment, and a phone shows only the `text` beside that."""
    return isinstance(plugin, NotifySlack) and plugin.mode not in (
        SlackMode.WORKFLOW,
        SlackMode.WORKFLOW_TRIGGER,
    )


def _add_preview(plugin: Any, title: str) -> None:
    post = plugin._send
    preview = {"text": escape(title, quote=False), "mrkdwn": False}
    plugin._send = lambda url, payload, **rest: post(url, payload | preview, **rest)


def _about_stored(refusal: Refusal) -> str:
    return f"Its URL cannot be used: {refusal.message.removeprefix('url: ')}"


def _open(url: str, allowed: Collection[str] | None) -> apprise.NotifyBase:
    parsed = url_to_dict(url)  # type: ignore[no-untyped-call]
    if parsed and allowed is not None:
        # Apprise reads `%20from` both as the option `from` and as a header.
        options = {*parsed.get("qsd", ()), *(f"+{header}" for header in parsed.get("qsd+", ()))}
        if extra := options - _PERSONAL_OPTIONS:
            raise invalid("url", f"only an admin may add one with the option `{min(extra)[:30]}`.")
    if not parsed or (plugin := apprise.Apprise.instantiate(url, asset=_ASSET)) is None:
        raise invalid("url", _why_unreadable(url, parsed))
    if isinstance(plugin, NotifyEmail):
        if not plugin.smtp_host:
            raise invalid("url", "has no usable name for the mail server.")
        if not parsed["from_addr"] and "@" in (plugin.user or ""):
            plugin.from_addr = [_ASSET.app_id, plugin.user]  # Apprise would put it at the mail server's name.
    if allowed is not None and _entry_for(parsed["schema"], plugin) not in allowed:
        choices = f"only {', '.join(allowed)}" if allowed else "no service yet"
        raise invalid("url", f"for a destination of your own, admins have allowed {choices}.")
    return plugin


def _why_unreadable(url: str, parsed: dict[str, Any] | None) -> str:
    scheme, separator, _ = url.lower().partition("://")
    if not (separator and scheme.isalnum()):
        return "must begin with its service, as in https://…, ntfys://… or mailtos://…."
    if scheme in ("smtp", "smtps"):
        return "must begin with mailtos:// for a mail server, or mailto:// for one without TLS."
    if scheme not in N_MGR:
        return f"begins with “{scheme[:20]}”, which is no service that Apprise knows."
    if parsed and N_MGR[scheme] is NotifyEmail:
        if parsed.get("secure_mode") not in (None, "starttls", "ssl", "insecure"):
            return "has a mode other than starttls, ssl or insecure."
        if "@" not in parsed["from_addr"]:
            return (
                "needs the sender's address, as in mailtos://smtp.example.com?from=askonce@example.com&to=…."
            )
        return f"has a sender, “{parsed['from_addr'][:60]}”, or an option, that cannot be read."
    service = N_MGR[scheme]
    shapes = " or ".join(one.replace("{schema}", scheme) for one in service.templates[:2])
    return f"is not a whole {service.service_name} URL, which looks like {shapes}."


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
    return {"telegram": "tgram", "workflow": "workflows", "http": "json", "https": "jsons"}.get(
        scheme, scheme
    )
