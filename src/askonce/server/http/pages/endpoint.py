"""Serving one page: find the session, check the form, run the handler, and turn any refusal into a page."""

from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from askonce.db import Connection
from askonce.protocol.decoding import require_storable
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import MAX_REQUEST_BYTES
from askonce.server.core import notices, sign_ins
from askonce.server.core.callers import EVERYONE, NOBODY, PEOPLE, Caller, Role
from askonce.server.core.context import Context
from askonce.server.core.credentials import PREFIXES
from askonce.server.core.service import Service
from askonce.server.http.endpoint import as_refusal, read_body
from askonce.server.http.pages.cookies import SESSION, VISITOR
from askonce.server.http.pages.drawing import Refused
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.forms import ALREADY_SENT
from askonce.server.http.pages.request import CSRF_FIELD, KEY_FIELD, PageRequest, Site, seen_cookie
from askonce.server.http.pages.route import PageRoute

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # An invite's address is its secret.
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
_HEADINGS = {
    Code.FORBIDDEN: "Not allowed",
    Code.NOT_FOUND: "Not found",
    Code.RATE_LIMITED: "Too many tries",
    Code.IDEMPOTENCY_KEY_REUSED: "Already sent",
    Code.INTERNAL_ERROR: "Something went wrong",
    Code.UNAVAILABLE: "Briefly unavailable",
}
# The API's words for these speak of headers, unless details name a particular cause.
_MESSAGES = {
    Code.IDEMPOTENCY_KEY_REUSED: f"{ALREADY_SENT} Go back to see the result.",
    Code.INTERNAL_ERROR: "The server failed; its log says why. Reloading is safe: nothing is done twice.",
    Code.UNAVAILABLE: (
        "The server cannot reach its database. Reload in a moment. That is safe: nothing is done twice."
    ),
}


async def _no_such_page(request: PageRequest) -> Response:
    raise Refusal(Code.NOT_FOUND, "There is no page at this address.")


LOST = PageRoute("GET", "/{path:path}", _no_such_page, EVERYONE)


class PageEndpoint:
    def __init__(self, page: PageRoute, service: Service, site: Site) -> None:
        self._page = page
        self._service = service
        self._site = site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = PageRequest(Request(scope, receive), self._service, self._site)
        try:
            response = await self._run(request)
        except Exception as error:
            response = self._refused(request, as_refusal(error))
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        request.cookies.write_to(response)
        await response(scope, receive, send)

    async def _run(self, request: PageRequest) -> Response:
        page, http = self._page, request.http
        request.context = Context(self._service, await self._caller(request))
        if request.context.caller.role not in page.roles:
            if request.person:
                is_for_reviewers = Role.REVIEWER in page.roles
                raise Refusal(
                    Code.FORBIDDEN,
                    "An auditor only reads." if is_for_reviewers else "This page is for admins.",
                )
            raise Refusal(Code.UNAUTHORIZED, "Sign in first.")
        for name, value in http.path_params.items():
            require_storable(name, value)
        request.query = Fields.parse(http.scope["query_string"])
        if page.method == "POST":
            await self._read_form(request)
        return await page.handler(request, **http.path_params)

    async def _caller(self, request: PageRequest) -> Caller:
        """Only a session counts, begun in a way that is still allowed: keys and tokens are for the API."""

        def read(db: Connection, caller: Caller) -> Caller:
            sign_in, person_id = sign_ins.of_session(db, caller.credential), caller.actor.id or ""
            if not (sign_in and sign_in.is_allowed(self._service.settings)):
                return NOBODY
            request.unseen = notices.unseen(db, person_id, request.cookies.get(seen_cookie(person_id)))
            return caller

        secret = request.cookies.get(SESSION)
        if not secret.startswith(PREFIXES["session"]):
            return NOBODY
        try:
            remembered = await self._service.authenticate(secret, PEOPLE)
            # Checked afresh, since not every page goes on to read or write.
            return await Context(self._service, remembered).read(read)
        except Refusal:
            return NOBODY

    async def _read_form(self, request: PageRequest) -> None:
        http = request.http
        length = http.headers.get("content-length", "").encode()
        form = Fields.parse(await read_body(http.receive, length, MAX_REQUEST_BYTES))
        token, key = form.take(CSRF_FIELD), form.take(KEY_FIELD)
        owners = (SESSION, VISITOR) if self._page.is_public else (SESSION,)
        if request.is_from_here:
            # A refusal shows what was typed, which must never be another site's words.
            request.form, request.form_key = form, key
        if not (request.is_from_here and any(request.is_csrf_token(token, of=owner) for owner in owners)):
            raise Refusal(
                Code.FORBIDDEN,
                "This form is out of date, or came from another site, so nothing was done. Open the page "
                f"again at {self._service.settings.public_url}, with cookies allowed.",
            )
        if self._page.needs_key:
            request.context = request.context.keyed(key, (http.scope["path"], request.form.values))
            if request.context.key is None:
                raise Refusal(Code.IDEMPOTENCY_KEY_REQUIRED, "This form is incomplete. Open the page again.")

    def _refused(self, request: PageRequest, refusal: Refusal) -> Response:
        if refusal.code is Code.UNAUTHORIZED and not self._page.is_public:
            query = {"next": request.last_page} | ({"unsent": "1"} if self._page.method == "POST" else {})
            return request.redirect("/sign-in?" + urlencode(query, safe="/"))
        response = request.render(
            "refused.html",
            entries=Refused(request.form, refusal).homeless(),
            status=refusal.code.status,
            heading=_HEADINGS.get(refusal.code, "That did not work"),
            message=refusal.message if refusal.details else _MESSAGES.get(refusal.code, refusal.message),
            back=request.last_page if self._page.method == "POST" else None,
        )
        if refusal.code is Code.UNAVAILABLE:
            response.headers["retry-after"] = "1"
        return response
