"""The layer as a Django `MIDDLEWARE` entry, configured by `settings.ASKONCE_IDEMPOTENCY`.

The key is reserved in `process_view`: after authentication and the CSRF check, outside `ATOMIC_REQUESTS`.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any
from urllib.parse import quote
from weakref import finalize

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.http import HttpResponse
from django.urls import Resolver404, get_resolver, resolve
from django.utils.module_loading import import_string

from askonce.idempotency.django.callers import Checks, by_user, checks_for
from askonce.idempotency.django.databases import for_tests
from askonce.idempotency.django.views import handlers_in, marker_for
from askonce.idempotency.errors import RefusedError
from askonce.idempotency.http import responses
from askonce.idempotency.http.exchange import Exchange
from askonce.idempotency.http.headers import CGIHeaders
from askonce.idempotency.http.settings import HTTPSettings
from askonce.idempotency.http.streams import AsyncRecordedChunks, RecordedChunks
from askonce.idempotency.rules.keys import WRITE_METHODS
from askonce.idempotency.runs.run import active


class IdempotencyMiddleware:
    """Put it last in `MIDDLEWARE`."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        options: dict[str, Any] = {"store": "django://default", "scope": by_user}
        options |= getattr(settings, "ASKONCE_IDEMPOTENCY", {})
        for name in ("scope", "shape_refusal", "on_outcome"):
            if isinstance(options.get(name), str):
                options[name] = import_string(options[name])
        self._settings = HTTPSettings(for_tests(options.pop("store")), **options)
        self._settings.client().check()
        self._settings.check_routes(handlers_in(get_resolver().url_patterns), ())
        self._get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._is_async:
            return self._acall(request)
        with self._serving(request):
            response = self._get_response(request)
        if _record(request._askonce, response):
            request._askonce.finish()
            request._askonce.raise_mistake()
        return response

    async def _acall(self, request: Any) -> Any:
        """Django cancels a request whose client hangs up. One with a key gets a lease to finish in."""
        if request.method not in WRITE_METHODS and "HTTP_IDEMPOTENCY_KEY" not in request.META:
            return await self._respond(request)
        request._askonce, context = None, copy_context()
        responding = asyncio.create_task(self._respond(request), context=context)
        try:
            return await asyncio.shield(responding)
        except asyncio.CancelledError as error:
            exchange = request._askonce
            try:
                if exchange is not None and exchange.key is not None:
                    await asyncio.wait([responding], timeout=self._settings.lease_ms / 1000)
            finally:
                responding.cancel()
            await asyncio.wait([responding])
            if exchange is not None and exchange.running:  # A stream, which nobody will read.
                await exchange.araised(error)
            raise
        finally:
            for variable, value in context.items():  # Outer middleware sees what the view has set.
                variable.set(value)

    async def _respond(self, request: Any) -> Any:
        with self._serving(request):
            response = await self._get_response(request)
        if _record(request._askonce, response):
            await request._askonce.afinish()
            request._askonce.raise_mistake()
        return response

    def process_view(self, request: Any, view: Any, args: Any, kwargs: Any) -> Any:
        if (exchange := request._askonce or self._open(request, view)) is None:
            return None
        active.set(exchange)
        if exchange.answer is None and (exchange.key is not None or exchange.transactional):
            checks = checks_for(view, request, exchange.body, args, kwargs)
            exchange.make_response = checks.render
            if exchange.key is not None and (refusal := _reserve(exchange, checks)):
                return refusal
        if request._askonce_cancelled and exchange.running:  # While this thread was reserving.
            exchange.nothing_happened = True
            exchange.fail(0, ConnectionAbortedError(), None)
            exchange.post()
        return exchange.answer and _to_django(exchange.answer)

    def process_exception(self, request: Any, error: Exception) -> None:
        if request._askonce is not None:
            request._askonce.error = error

    def process_template_response(self, request: Any, response: Any) -> Any:
        """Such a response, REST framework's among them, is rendered after the view has committed."""
        if request._askonce is not None:
            request._askonce.handler_returned(response.status_code)
        return response

    @contextmanager
    def _serving(self, request: Any) -> Iterator[None]:
        request._askonce, request._askonce_cancelled = None, False
        # The CSRF check consumes an upload before `process_view`, so that must be kept now.
        if request.content_type.startswith("multipart/"):
            with suppress(Resolver404):
                self._open(request, resolve(request.path_info, getattr(request, "urlconf", None)).func)
        token = active.set(None)
        try:
            yield
        except BaseException as error:  # Django has already turned the view's exceptions into responses.
            request._askonce_cancelled = True
            if (exchange := request._askonce) and exchange.running:
                exchange.stop(error)
                exchange.post()
            raise
        finally:
            active.reset(token)

    def _open(self, request: Any, view: Any) -> Exchange | None:
        method = request.method
        marker = self._settings.patterns.over(marker_for(view, method), method, request.path_info)
        if not marker.covers(method):
            return None
        query = request.META.get("QUERY_STRING", "").encode(errors="surrogateescape")
        path, headers = quote(request.path).encode(), CGIHeaders(request.META)
        exchange = request._askonce = Exchange(self._settings, marker, method, path, query, headers)
        try:
            if body := exchange.open_body():
                # Django has no public way to read a body and leave it unread.
                if request._read_started:
                    body.add(request.body)
                else:
                    body.read_from(request._stream, to_end=True)
                    request._stream.close()
                    request._stream = body.stream()
                finalize(request, body.close)  # Outer middleware and a stream may yet read it.
                exchange.body_filled()
        except RefusedError as error:
            exchange.refuse(error)
        return exchange


def _reserve(exchange: Exchange, checks: Checks) -> Any:
    """Take the key, or set the exchange's answer, or return the framework's refusal of the caller."""
    try:
        try:
            caller = checks.authenticate()
        except Exception as error:
            return exchange.found_no_caller(error)
        exchange.reserve(caller)
    except Exception as error:
        return checks.answer(error)
    return None


def _record(exchange: Exchange | None, response: Any) -> bool:
    """Whether the response has ended the run. A stream ends it later, as it is read."""
    if exchange is None:
        return False
    if exchange.running:
        exchange.start(response.status_code, responses.from_text(response.headers.items()))
    if not response.streaming:
        return exchange.running and exchange.add(response.content, last=True)
    if not exchange.running:
        return False
    exchange.may_commit_late = True
    content, close = response.streaming_content, response.close
    if response.is_async:
        response.streaming_content = AsyncRecordedChunks(exchange, content)
    else:
        response.streaming_content = recorded = RecordedChunks(exchange, content, then=lambda: None)

        def close_in_order() -> None:
            """It may go on reading after a hang-up, so it must close before the content that it reads."""
            try:
                recorded.close()
            finally:
                close()

        response.close = close_in_order
    return False


def _to_django(answer: responses.Response) -> Any:
    response = HttpResponse(answer.body, status=answer.status)
    del response["Content-Type"]
    for name, value in answer.text_headers:
        response[name] = value
    return response
