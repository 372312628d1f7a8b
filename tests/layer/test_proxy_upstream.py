"""The proxy's connections to its upstream."""

import asyncio
import ssl

import pytest

from askonce.idempotency import IdempotencyMiddleware
from askonce.idempotency.proxy import Proxy, Upstream
from tests.layer.test_asgi_messages import LAYER, call


def test_the_proxy_frees_no_key_after_an_error_that_it_does_not_know():
    class Garbling(Upstream):
        async def send(self, *request):
            raise ssl.SSLError("bad record mac")

    proxy = Proxy(Garbling("https://127.0.0.1", 1), release_on=(), preserve_host=False)
    app = IdempotencyMiddleware(proxy, **LAYER)
    with pytest.raises(ssl.SSLError):
        asyncio.run(call(app, raw_path=b"/", scheme="http"))
    assert b"idempotency_outcome_unknown" in asyncio.run(call(app))[1]["body"]
