"""Asks an authentication service who the caller is."""

import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from starlette.datastructures import Headers as HeaderMap
from starlette.exceptions import HTTPException
from starlette.requests import Request

from askonce.idempotency.errors import ScopeRequiredError
from askonce.idempotency.proxy.app import forwarded, target
from askonce.idempotency.proxy.errors import UpstreamError
from askonce.idempotency.proxy.upstream import Upstream

log = logging.getLogger("askonce.idempotency")


class AskingScope:
    """A scope that an authentication service vouches for, asked before every protected request.

    It gets a GET with the request's headers, and answers 2xx with the headers that `identity` reads.
    """

    def __init__(self, service: Upstream, identity: Callable[[Any], Any]) -> None:
        self._service = service
        self._identity = identity

    async def __call__(self, request: Request) -> Any:
        asked = {b"x-forwarded-method": request.method.encode(), b"x-forwarded-uri": target(request.scope)}
        headers = [
            header for header in forwarded(request.scope, self._service.host) if header[0] not in asked
        ]
        headers += asked.items()
        try:
            with await self._service.send("GET", self._service.path or b"/", headers, None) as answer:
                async for _ in answer.stream():
                    pass
        except UpstreamError as error:
            log.warning("The authentication service failed: %s", error)
            raise HTTPException(503, "The authentication service is unavailable.") from None
        vouched = HeaderMap(raw=answer.headers)
        if answer.status in (401, 403):
            challenge = {name: value for name, value in vouched.items() if name == "www-authenticate"}
            raise HTTPException(answer.status, headers=challenge)
        if not 200 <= answer.status < 300:
            raise HTTPException(503, f"The authentication service answered {answer.status}.")
        try:
            return self._identity(SimpleNamespace(headers=vouched))
        except ScopeRequiredError:
            log.warning(
                "The authentication service answered 2xx without the scope headers. "
                "Check --scope-header against the headers that it sent: %s.",
                ", ".join(name for name, value in vouched.items() if value),
            )
            raise ScopeRequiredError("The authentication service did not name the caller.") from None
