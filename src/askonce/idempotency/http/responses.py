"""Responses as the layer stores, replays and makes them."""

import gzip
import logging
import re
from collections.abc import Callable, Iterable
from http.client import responses as _phrases
from typing import Any

import msgspec

from askonce.idempotency.errors import RefusedError
from askonce.idempotency.runs.foreign import is_a

log = logging.getLogger("askonce.idempotency")

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_REPLAYED = (b"idempotent-replayed", b"true")
_NOT_STORED = _HOP_BY_HOP | {b"set-cookie", b"set-cookie2", b"idempotent-replayed"}
_ACCEPTS_GZIP = re.compile(rb"(gzip|\*)(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)


class Response(msgspec.Struct, array_like=True, gc=False):
    status: int
    headers: Headers
    body: bytes

    @property
    def replayed(self) -> bool:
        return _REPLAYED in self.headers

    @property
    def status_line(self) -> str:
        return f"{self.status} {_phrases.get(self.status, 'Unknown')}"

    @property
    def text_headers(self) -> list[tuple[str, str]]:
        return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self.headers]


_encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Response).decode


def encode(status: int, headers: Headers, body: bytes) -> bytes:
    return _encode((status, end_to_end(headers, _NOT_STORED), body))


def end_to_end(headers: Headers, dropped: frozenset[bytes] = _HOP_BY_HOP) -> Headers:
    """Without the headers that belong to one connection. Names must be in lower case."""
    for name, value in headers:
        if name == b"connection":
            dropped = dropped | {token.strip() for token in value.lower().split(b",")}
    return [header for header in headers if header[0] not in dropped]


def from_text(headers: Iterable[tuple[str, str]]) -> Headers:
    return [(name.encode("latin-1").lower(), value.encode("latin-1")) for name, value in headers]


def replay(stored: bytes, accept_encoding: bytes) -> Response:
    response = decode(stored)
    # Compression inside the layer was chosen for the first request; the retry may not understand it.
    if (b"content-encoding", b"gzip") in response.headers and not _ACCEPTS_GZIP.search(accept_encoding):
        varies = b",".join([value for name, value in response.headers if name == b"vary"])
        if b"accept-encoding" in varies.lower():
            response.body = gzip.decompress(response.body)
            response.headers = end_to_end(
                response.headers, frozenset({b"content-encoding", b"content-length"})
            )
    response.headers.append(_REPLAYED)
    return response


def problem(status: int, code: str, detail: str) -> Response:
    document = {"type": "about:blank", "title": _phrases[status], "status": status}
    return _json(status, b"application/problem+json", document | {"code": code, "detail": detail})


def _json(status: int, content_type: bytes, document: object) -> Response:
    body = msgspec.json.encode(document)
    return Response(status, [(b"content-type", content_type), (b"content-length", b"%d" % len(body))], body)


def refusal(error: RefusedError, shape: Callable[[RefusedError], Any] | None) -> Response:
    """A problem document, or what the application makes of the error. The headers are there either way."""
    response = problem(error.status, error.code, str(error))
    if shape is not None:
        try:
            shaped = shape(error)
            if isinstance(shaped, dict):
                response = _json(error.status, b"application/json", shaped)
            elif shaped is not None:
                response = from_framework(shaped)
        except Exception:
            log.exception("shape_refusal failed.")
    added = [(b"idempotency-error", error.code.encode())]
    if error.retry_after:
        added.append((b"retry-after", b"%d" % error.retry_after))
    own = dict(response.headers)
    response.headers = response.headers + [header for header in added if header[0] not in own]
    return response


def from_framework(response: Any) -> Response:
    """A finished response of Starlette, Litestar, Flask, Quart or Django."""
    if is_a(response, "litestar.Response") and not hasattr(response, "iterator"):
        media_type = response.media_type or "application/json"
        body = response.render(response.content, media_type)
        headers = {"content-type": str(getattr(media_type, "value", media_type)), **response.headers}
        return Response(response.status_code or 200, from_text(headers.items()), body)
    if is_a(response, "quart.Response") and hasattr(response.response, "data"):
        return Response(response.status_code, from_text(response.headers.items()), response.response.data)
    if hasattr(response, "raw_headers") and hasattr(response, "body"):
        return Response(response.status_code, response.raw_headers, bytes(response.body))
    if getattr(response, "is_sequence", False):
        return Response(response.status_code, from_text(response.headers.items()), response.get_data())
    if getattr(response, "streaming", None) is False:
        return Response(response.status_code, from_text(response.headers.items()), response.content)
    # A bare dict would be stored without the status and the filtering that the framework applies later.
    raise TypeError(
        "Record the response that the handler returns (JSONResponse, jsonify, JsonResponse and the like; "
        f"not a stream), not {type(response).__name__}."
    )
