"""Serving one page: find the session, check the form, run the handler, and turn any refusal into a page."""

from urllib.parse import quote, urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from askonce.protocol.decoding import require_storable
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import MAX_REQUEST_BYTES
from askonce.server.api.endpoint import as_refusal, read_body
from askonce.server.inbox.cookies import SESSION, VISITOR
from askonce.server.inbox.fields import Fields
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import CSRF_FIELD, KEY_FIELD, Visit, local_path
from askonce.server.operations.context import Context
from askonce.server.rules.callers import NOBODY, PEOPLE, Caller
from askonce.server.service import Service
from askonce.server.store.credentials import PREFIXES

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
# The API's words for these speak of headers.
_MESSAGES = {
    Code.IDEMPOTENCY_KEY_REUSED: (
        "This form was already sent, with other values, and that took effect. Go back to see the result."
    ),
    Code.INTERNAL_ERROR: "The server failed; its log says why. Reloading is safe: nothing is done twice.",
    Code.UNAVAILABLE: (
        "The server cannot reach its database. Reload in a moment. That is safe: nothing is done twice."
    ),
}


class PageEndpoint:
    def __init__(self, page: PageRoute, service: Service) -> None:
        self._page = page
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = Visit(Request(scope, receive), self._service)
        try:
            response = await self._run(visit)
        except Exception as error:
            response = self._refused(visit, as_refusal(error))
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        visit.cookies.write_to(response)
        await response(scope, receive, send)

    async def _run(self, visit: Visit) -> Response:
        page, request = self._page, visit.request
        visit.context = Context(self._service, await self._caller(visit.cookies.get(SESSION)))
        if visit.context.caller.role not in page.roles:
            if visit.person:
                raise Refusal(Code.FORBIDDEN, "This page is for admins.")
            raise Refusal(Code.UNAUTHORIZED, "Sign in first.")
        for name, value in request.path_params.items():
            require_storable(name, value)
        visit.query = Fields.parse(request.scope["query_string"])
        if page.method == "POST":
            await self._read_form(visit)
        return await page.handler(visit, **request.path_params)

    async def _caller(self, secret: str) -> Caller:
        """Only a session counts: keys and tokens are for the API."""
        if not secret.startswith(PREFIXES["session"]):
            return NOBODY
        try:
            remembered = await self._service.authenticate(secret, PEOPLE)
            # Checked afresh, since not every page goes on to read or write.
            return await Context(self._service, remembered).read(lambda db, caller: caller)
        except Refusal:
            return NOBODY

    async def _read_form(self, visit: Visit) -> None:
        request = visit.request
        length = request.headers.get("content-length", "").encode()
        visit.form = Fields.parse(await read_body(request.receive, length, MAX_REQUEST_BYTES))
        token, key = visit.form.take(CSRF_FIELD), visit.form.take(KEY_FIELD)
        owners = (SESSION, VISITOR) if self._page.is_public else (SESSION,)
        is_from_here = request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if not (is_from_here and any(visit.is_csrf_token(token, of=owner) for owner in owners)):
            raise Refusal(
                Code.FORBIDDEN,
                "This form is out of date, or came from another site, so nothing was done. Open the page "
                f"again at {self._service.settings.public_url}, with cookies allowed.",
            )
        if self._page.needs_key:
            visit.context = visit.context.keyed(key, (request.scope["path"], visit.form.values))
            if visit.context.key is None:
                raise Refusal(Code.IDEMPOTENCY_KEY_REQUIRED, "This form is incomplete. Open the page again.")

    def _refused(self, visit: Visit, refusal: Refusal) -> Response:
        if refusal.code is Code.UNAUTHORIZED and not self._page.is_public:
            query = {"next": _last_page(visit.request)} | (
                {"unsent": "1"} if self._page.method == "POST" else {}
            )
            return visit.redirect("/sign-in?" + urlencode(query, safe="/"))
        response = visit.render(
            "refused.html",
            status=refusal.code.status,
            heading=_HEADINGS.get(refusal.code, "That did not work"),
            message=_MESSAGES.get(refusal.code, refusal.message),
            back=_last_page(visit.request) if self._page.method == "POST" else None,
        )
        if refusal.code is Code.UNAVAILABLE:
            response.headers["retry-after"] = "1"
        return response


def _last_page(request: Request) -> str:
    """The page that the visitor asked for, or the one that their form was on."""
    if request.method == "POST":
        try:
            _, _, path, query, _ = urlsplit(request.headers.get("referer", ""))
        except ValueError:
            return "/"
    else:
        path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    return local_path(f"{path}?{query}" if query else path)
