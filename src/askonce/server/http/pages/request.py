"""What a page's handler is given: who is here, what they sent, and the ways to answer."""

import re
import secrets
from collections.abc import Sequence
from hmac import compare_digest
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from jinja2 import Environment
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from askonce.protocol.errors import Refusal
from askonce.server.core.callers import NOBODY, Person, PersonCaller
from askonce.server.core.context import Context
from askonce.server.core.notices import Notice
from askonce.server.core.service import Service
from askonce.server.http.pages.cookies import NOTICE, SESSION, VISITOR, Cookies
from askonce.server.http.pages.drawing import Refused
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.route import PageRoute, Panel

CSRF_FIELD = "_csrf"
KEY_FIELD = "_key"

_HIDDEN = Markup('<input type="hidden" name="{}" value="{}">')
# Browsers read `//host` and `/\host` as another site, and drop tabs and newlines before they look.
_LOCAL_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")
_NOTICE_SECONDS = 60
_SEEN_SECONDS = 365 * 24 * 3600
_MAX_NOTICE_LENGTH = 300
_VISITOR_KEY_SECONDS = 600


def local_path(path: str) -> str:
    """The path if it stays on this server, else the inbox."""
    return path if _LOCAL_PATH.fullmatch(path) else "/"


def seen_cookie(person_id: str) -> str:
    return f"seen_{person_id}"


class Site(NamedTuple):
    pages: Sequence[PageRoute]
    templates: Environment
    panels: Sequence[Panel] = ()


class PageRequest:
    def __init__(self, http: Request, service: Service, site: Site) -> None:
        self.http = http
        self.service = service
        self._site = site
        self.cookies = Cookies(http, service.settings)
        #: For operations. On a signed-in POST it carries the form's idempotency key.
        self.context: Context[Any] = Context(service, NOBODY)
        self.query = Fields()
        self.form = Fields()
        self.form_key = ""
        self.refused: Refused | None = None
        #: The person's account notices that this browser has not seen, newest first.
        self.unseen: list[Notice] = []

    @property
    def browser(self) -> str:
        """A secret of this browser's, to which its forms are tied."""
        owner = SESSION if self.person else VISITOR
        if not self.cookies.get(owner):
            self.cookies.set(owner, secrets.token_hex(16))
        return self.cookies.get(owner)

    @property
    def person(self) -> Person | None:
        caller = self.context.caller
        return caller.person if isinstance(caller, PersonCaller) else None

    @property
    def panels(self) -> Sequence[Panel]:
        return self._site.panels

    @property
    def is_from_here(self) -> bool:
        """Whether one of our pages, or the person's own hand, set this request off."""
        return self.http.headers.get("sec-fetch-site", "none") in ("same-origin", "none")

    @property
    def next_path(self) -> str:
        """Where to go after signing in."""
        return local_path(self.form.get("next") or self.query.get("next"))

    @property
    def last_page(self) -> str:
        """The page that the visitor asked for, or the one that their form was on."""
        http = self.http
        if http.method == "POST":
            try:
                _, _, path, query, _ = urlsplit(http.headers.get("referer", ""))
            except ValueError:
                return "/"
        else:
            path, query = quote(http.scope["path"]), http.scope["query_string"].decode("latin-1")
        return local_path(f"{path}?{query}" if query else path)

    def visitor_context(self) -> Context[Any]:
        """For a signed-out form that must take effect once. Only the same browser gets the replay."""
        browser = self.cookies.get(VISITOR) or self.cookies.get(SESSION)
        key = self._sign("form", f"{browser} {self.form_key}")
        sent = (self.http.scope["path"], self.form.values)
        return Context(self.service, NOBODY).keyed(key, sent, _VISITOR_KEY_SECONDS)

    def refuse(self, refusal: Refusal) -> None:
        """Have the page that is rendered next show this refusal, and what was typed."""
        self.refused = Refused(self.form, refusal)

    def tabs(self, menu: str) -> list[tuple[str, str]]:
        """The path and the label of each page in a menu that this person may open."""
        pages = (page for page in self._site.pages if self.context.caller.role in page.roles)
        found = sorted((tab, page.path) for page in pages for tab in page.tabs if tab.menu == menu)
        return [(path, tab.label) for tab, path in found]

    def see(self, notices: Sequence[Notice]) -> None:
        """Stop pointing this browser to these account notices, which are newest first, or to older ones."""
        if notices and self.person:
            self.cookies.set(seen_cookie(self.person.id), notices[0].id, seconds=_SEEN_SECONDS)
            self.unseen = []

    def start_session(self, secret: str, *, seconds: int) -> None:
        self.cookies.set(SESSION, secret, seconds=seconds)

    def end_session(self) -> None:
        self.cookies.clear(SESSION)

    def render(self, template: str, /, *, status: int = 200, **values: Any) -> Response:
        values = {"notice": self._take_notice(), **values}
        if self.refused:
            status = self.refused.status
        return HTMLResponse(self.html(template, **values), status)

    def html(self, template: str, /, **values: Any) -> str:
        return self._site.templates.get_template(template).render(values, request=self)

    def redirect(self, path: str, *, notice: str | None = None) -> Response:
        """Go to a page of this server, which shows `notice` once."""
        if notice:
            text = quote(notice[:_MAX_NOTICE_LENGTH], safe="")
            self.cookies.set(NOTICE, f"{self._sign(NOTICE, text)}.{text}", seconds=_NOTICE_SECONDS)
        return RedirectResponse(local_path(path), 303)

    def form_fields(self) -> Markup:
        """The hidden fields that every POST form needs: its CSRF token, and an idempotency key of its own."""
        token = self._sign("csrf", self.browser)
        return _HIDDEN.format(CSRF_FIELD, token) + _HIDDEN.format(KEY_FIELD, secrets.token_hex(16))

    def is_csrf_token(self, token: str, *, of: str) -> bool:
        """Whether `token` came from a page that was served to the holder of the cookie `of`."""
        cookie = self.cookies.get(of)
        return bool(cookie) and self._is_signature(token, "csrf", cookie)

    def _take_notice(self) -> str | None:
        if not (cookie := self.cookies.get(NOTICE)):
            return None
        self.cookies.clear(NOTICE)
        signature, _, text = cookie.partition(".")
        return unquote(text) if self._is_signature(signature, NOTICE, text) else None

    def _sign(self, purpose: str, text: str) -> str:
        return self.service.vault.sign(purpose, text.encode())

    def _is_signature(self, signature: str, purpose: str, text: str) -> bool:
        return compare_digest(signature.encode(), self._sign(purpose, text).encode())
