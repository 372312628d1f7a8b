"""The layer as a Django `MIDDLEWARE` entry, configured by `settings.ASKONCE_IDEMPOTENCY`.

The key is reserved in `process_view`: after authentication and the CSRF check, outside `ATOMIC_REQUESTS`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.urls import Resolver404, resolve
from django.utils.module_loading import import_string

from askonce.idempotency import responses
from askonce.idempotency.claim import active
from askonce.idempotency.errors import RefusedError
from askonce.idempotency.exchange import Exchange, Layer
from askonce.idempotency.leases import Command
from askonce.idempotency.routes import marker_of
from askonce.idempotency.scopes import Scope
from askonce.idempotency.streams import AsyncRecordedChunks, RecordedChunks
from askonce.idempotency.wsgi import admit


def by_user(request: Any) -> Scope:
    """The signed-in user. Anonymous writes have no scope."""
    return ("user", str(request.user.pk)) if request.user.is_authenticated else None


class IdempotencyMiddleware:
    """Put it last in `MIDDLEWARE`."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        options = dict(getattr(settings, "ASKONCE_IDEMPOTENCY", {}))
        if not {"store", "scope"} <= options.keys():
            raise ImproperlyConfigured(
                'Set ASKONCE_IDEMPOTENCY = {"store": URL, "scope": "askonce.idempotency.django.by_user"}.'
            )
        for name in ("scope", "on_outcome"):
            if isinstance(options.get(name), str):
                options[name] = import_string(options[name])
        self._layer = Layer(**options)
        self._get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._is_async:
            return self._acall(request)
        with self._serving(request):
            response = self._get_response(request)
        if ending := _record(request._askonce, response):
            request._askonce.run(ending)
        return response

    async def _acall(self, request: Any) -> Any:
        with self._serving(request):
            response = await self._get_response(request)
        if ending := _record(request._askonce, response):
            await request._askonce.arun(ending)
        return response

    def process_view(self, request: Any, view: Any, *_: object) -> Any:
        if (exchange := request._askonce or self._admit(request, view)) is None:
            return None
        active.set(exchange)
        if exchange.answer is None and exchange.key is not None:
            try:
                exchange.reserve(self._layer.scope(request))
            except RefusedError as error:
                exchange.refuse(error)
        if request._askonce_cancelled and exchange.running:  # While this thread was reserving.
            exchange.post(exchange.failure(None))
        return exchange.answer and _to_django(exchange.answer)

    def process_template_response(self, request: Any, response: Any) -> Any:
        """Such a response, REST Framework's among them, is rendered after the view has committed."""
        if request._askonce is not None and response.status_code < 400:
            request._askonce.handler_returned()
        return response

    @contextmanager
    def _serving(self, request: Any) -> Iterator[None]:
        request._askonce, request._askonce_cancelled = None, False
        # The CSRF check consumes an upload before `process_view`, so that must be kept now.
        if request.content_type.startswith("multipart/") and "HTTP_IDEMPOTENCY_KEY" in request.META:
            with suppress(Resolver404):
                self._admit(request, resolve(request.path_info, getattr(request, "urlconf", None)).func)
        token = active.set(None)
        try:
            yield
        except BaseException as error:  # Django has already turned the view's exceptions into responses.
            request._askonce_cancelled = True
            if (exchange := request._askonce) and exchange.running:
                exchange.post(exchange.stopped_by(error))
            raise
        finally:
            active.reset(token)

    def _admit(self, request: Any, view: Any) -> Exchange | None:
        marker = self._layer.patterns.over(marker_of(view, request.method), request.method, request.path_info)
        if not marker.covers(request.method):
            return None
        query = request.META.get("QUERY_STRING", "").encode(errors="surrogateescape")
        exchange = Exchange(self._layer, marker, request.method, quote(request.path).encode(), query)
        request._askonce = exchange
        try:
            if body := admit(exchange, request.META):
                # Django has no public way to read a body and leave it unread.
                if request._read_started:
                    body.add(request.body)
                else:
                    body.read_from(request._stream, to_end=True)
                    request._stream.close()
                    request._stream = body.stream()
        except RefusedError as error:
            exchange.refuse(error)
        return exchange


def _record(exchange: Exchange | None, response: Any) -> Command | None:
    """The key's ending, or None if it has none, or will get one as the response streams."""
    if exchange is None:
        return None
    response._resource_closers.append(exchange.close)
    if not exchange.running:
        return None
    exchange.start(response.status_code, responses.from_text(response.headers.items()))
    if not response.streaming:
        return exchange.add(response.content, last=True)
    if response.is_async:
        response.streaming_content = AsyncRecordedChunks(exchange, response.streaming_content)
    else:
        response.streaming_content = RecordedChunks(exchange, response.streaming_content, then=lambda: None)
    # It may go on reading after a hang-up, so it must close before the content that it reads.
    response._resource_closers.insert(0, response._resource_closers.pop())
    return None


def _to_django(answer: responses.Response) -> Any:
    response = HttpResponse(answer.body, status=answer.status)
    del response["Content-Type"]
    for name, value in answer.text_headers:
        response[name] = value
    return response
