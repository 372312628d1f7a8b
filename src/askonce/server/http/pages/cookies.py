"""The pages' cookies. Scripts cannot read them, and other sites cannot send them with a POST."""

from starlette.requests import Request
from starlette.responses import Response

from askonce.server.core.settings import Settings

SESSION = "session"
#: A random value that ties a signed-out form to the browser that opened it.
VISITOR = "visitor"
#: A message for the page after a redirect.
NOTICE = "notice"


def cookie_name(settings: Settings, purpose: str) -> str:
    # Browsers let no other host, not even a sibling subdomain, set a cookie with this prefix.
    return f"{'__Host-' if _is_https(settings) else ''}askonce_{purpose}"


class Cookies:
    """Changes are kept until there is a response to put them on."""

    def __init__(self, request: Request, settings: Settings) -> None:
        self._received = request.cookies
        self._settings = settings
        self._changed: dict[str, tuple[str, int | None]] = {}

    def get(self, purpose: str) -> str:
        if purpose in self._changed:
            return self._changed[purpose][0]
        return self._received.get(cookie_name(self._settings, purpose), "")

    def set(self, purpose: str, value: str, *, seconds: int | None = None) -> None:
        self._changed[purpose] = value, seconds

    def clear(self, purpose: str) -> None:
        self.set(purpose, "", seconds=0)

    def write_to(self, response: Response) -> None:
        for purpose, (value, seconds) in self._changed.items():
            # Lax, not Strict: a link in a notification must open the Action, not the sign-in page.
            response.set_cookie(
                cookie_name(self._settings, purpose),
                value,
                max_age=seconds,
                secure=_is_https(self._settings),
                httponly=True,
                samesite="lax",
            )


def _is_https(settings: Settings) -> bool:
    return settings.public_url.startswith("https://")
