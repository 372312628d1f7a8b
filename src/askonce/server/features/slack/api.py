"""Slack's Web API and Socket Mode, through its SDK. No failure here quotes a token or an answer."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from http.client import HTTPException
from typing import TYPE_CHECKING, Any

from askonce.extras import needs_extra
from askonce.server.core.settings import Settings, SetupError
from askonce.server.features.slack.rules.setup import INVITE
from askonce.server.outbox.causes import network_cause
from askonce.server.outbox.threads import on_own_thread

if TYPE_CHECKING:
    from slack_sdk.socket_mode import SocketModeClient
    from slack_sdk.web import SlackResponse, WebClient

TIMEOUT_SECONDS = 5

_SETTING = "ASKONCE_SLACK_API_URL"
_SECURE = re.compile(r"https://[^/\s]+(/\S*)?|http://(127\.0\.0\.1|\[::1\]|localhost)(:\d+)?(/\S*)?")
_MEANINGS = {
    **dict.fromkeys(
        ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"),
        "Slack does not accept the token: it is mistyped or revoked, or the app was removed.",
    ),
    **dict.fromkeys(("not_in_channel", "channel_not_found"), INVITE),
    "not_allowed_token_type": "It is the wrong kind of token.",
    "is_archived": "The channel is archived.",
    "ratelimited": "Slack is limiting the rate.",
}
# Slack says that a call which ends in one of these may have taken effect.
_DOUBTFUL = ("fatal_error", "internal_error", "request_timeout", "service_unavailable")

# Below this level the SDK logs what it sends and receives.
_sdk_log = logging.getLogger(f"{__name__}.sdk")
_sdk_log.setLevel(logging.WARNING)


class SlackError(Exception):
    """Its message is safe to show. `code` is Slack's word for it, if Slack answered."""

    def __init__(self, message: str, code: str | None = None, retry_after_seconds: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after_seconds = retry_after_seconds

    @property
    def is_doubtful(self) -> bool:
        return self.code is None or self.code in _DOUBTFUL


def address(settings: Settings) -> str:
    if not _SECURE.fullmatch(url := settings.variables.get(_SETTING, "https://slack.com/api")):
        raise SetupError(f"{_SETTING} must be an https:// URL, unless it is on this machine.")
    return url.rstrip("/") + "/"


def require_sdk() -> None:
    with needs_extra("slack", "Slack"):
        import slack_sdk  # noqa: F401


class Slack:
    def __init__(self, settings: Settings, token: str) -> None:
        self._address = address(settings)
        self._token = token

    async def call(self, method: str, **arguments: Any) -> "SlackResponse":
        """`method` is the SDK's name for it. It is tried once: a second try could post twice."""
        return await self._ask(lambda: getattr(self._client(), method)(**arguments))  # type: ignore[no-any-return]

    async def channel(self, channel_id: str) -> dict[str, Any]:
        return dict((await self.call("conversations_info", channel=channel_id))["channel"])

    async def each(self, method: str, field: str, most_pages: int, **arguments: Any) -> AsyncIterator[Any]:
        """The items in `field`, from page after page."""
        cursor = None
        for _ in range(most_pages):
            page = await self.call(method, limit=200, cursor=cursor, **arguments)
            for item in page[field]:
                yield item
            if not (cursor := (page["response_metadata"] or {}).get("next_cursor")):
                return

    async def listen(self, app_token: str, take: Callable[[Any, Any], None]) -> "SocketModeClient":
        """The client gives each envelope to `take` on a thread, and reconnects until it is closed."""
        url = (await self.call("apps_connections_open", app_token=app_token))["url"]
        from slack_sdk.socket_mode import SocketModeClient

        client = SocketModeClient(app_token, logger=_sdk_log, web_client=self._client())
        client.socket_mode_request_listeners.append(take)
        client.wss_uri = url
        try:
            await self._ask(client.connect)
        except BaseException:
            on_own_thread(client.close)
            raise
        return client

    def _client(self) -> "WebClient":
        from slack_sdk.web import WebClient

        return WebClient(self._token, self._address, TIMEOUT_SECONDS, logger=_sdk_log, retry_handlers=[])

    async def _ask(self, call: Callable[[], Any]) -> Any:
        require_sdk()
        from slack_sdk.errors import SlackApiError

        try:
            return await asyncio.wait_for(on_own_thread(call), TIMEOUT_SECONDS)
        except SlackApiError as error:
            raise _refusal(error.response) from None
        except (OSError, HTTPException) as error:
            raise SlackError(f"Slack did not answer. {network_cause(error) or ''}".strip()) from None


def header(response: "SlackResponse", name: str) -> str:
    return next((str(value) for key, value in response.headers.items() if key.lower() == name), "")


def _refusal(response: Any) -> SlackError:
    status, data = getattr(response, "status_code", 0), getattr(response, "data", None)
    said = data if isinstance(data, dict) else {}
    code = "ratelimited" if status == 429 else str(said.get("error"))
    if status >= 500 or not re.fullmatch(r"[a-z_]{1,60}", code):
        return SlackError(f"Slack's answer could not be read (HTTP {status}).")
    if code == "missing_scope" and re.fullmatch(r"[a-z:,._]{1,100}", needed := str(said.get("needed"))):
        return SlackError(f"The token lacks the scope {needed}.", code)
    asked = header(response, "retry-after")
    wait = int(asked[:9]) if asked.isdigit() else 0
    return SlackError(_MEANINGS.get(code, f"Slack refused: {code}."), code, wait)
