"""HTTP/1.1 as bytes, apart from any socket: a request is framed, and its answer parsed by httptools."""

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from askonce.idempotency.http.responses import Headers
from askonce.idempotency.proxy.errors import NotSentError, UpstreamError

_MAX_HEAD_BYTES = 100 * 1024


class Upload:
    """A request's body on its way from the client. Without a length it is sent in chunks."""

    finished = False

    def __init__(self, receive: Receive, length: int | None) -> None:
        self._receive, self._left = receive, length
        self.header = (
            (b"transfer-encoding", b"chunked") if length is None else (b"content-length", b"%d" % length)
        )

    async def next_piece(self) -> bytes:
        message = await self._receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        piece: bytes = message.get("body", b"")
        last = not message.get("more_body", False)
        if self._left is None:
            framed = b"%x\r\n%b\r\n" % (len(piece), piece) if piece else b""
            piece = framed + b"0\r\n\r\n" if last else framed
        else:
            self._left -= len(piece)
            # The connection is shared: any difference would become part of another caller's request.
            if self._left < 0 or (last and self._left):
                raise ValueError("The request's body is not as long as its Content-Length.")
        self.finished = last
        return piece


def request_head(method: str, target: bytes, headers: Headers) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (method.encode(), target), *map(b": ".join, headers), b"", b""]
    head = b"\r\n".join(lines)
    if not head.count(b"\r") == head.count(b"\n") == len(lines) - 1:
        raise NotSentError("its target or a header holds a line break")
    return head


class AnswerParser:
    """Takes what the upstream sends after one request. Interim answers and trailers are dropped."""

    #: Zero until the final answer's headers are all in. Their names are in lower case.
    status = 0
    #: The body's declared length, if it has one.
    length: int | None = None
    complete = False
    #: Whether another request may follow on this connection, once the answer is complete.
    reusable = False
    buffered = 0
    _chunked = False
    _since_progress = 0

    def __init__(self, method: str) -> None:
        self.headers: Headers = []
        self._method = method
        self._pieces: list[bytes] = []
        self._parser = HttpResponseParser(self)
        # Small servers write these, and they leave no doubt about where an answer ends.
        self._parser.set_dangerous_leniencies(
            lenient_keep_alive=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def feed(self, data: bytes) -> None:
        self._since_progress += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            raise UpstreamError(f"its answer is not valid HTTP: {error.__context__ or error}") from None
        if self._since_progress > _MAX_HEAD_BYTES:
            raise UpstreamError(f"its headers are over {_MAX_HEAD_BYTES} bytes")

    def feed_eof(self) -> None:
        """The upstream closed in good order, which is how an answer with no length and no chunks ends."""
        if self.status and self.length is None and not self._chunked:
            self.complete = True

    def take(self) -> bytes:
        """The part of the body that has come since the last call."""
        taken, self._pieces, self.buffered = b"".join(self._pieces), [], 0
        return taken

    def close(self) -> None:
        del self._parser  # The two refer to each other, and would wait for the garbage collector.

    # What follows is called by httptools.

    def on_message_begin(self) -> None:
        self.reusable = False  # If the answer is complete, this is a second one that nobody asked for.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        if self.status:
            return
        status, self._since_progress = self._parser.get_status_code(), 0
        if status == 101 or not 100 <= status < 600:
            raise UpstreamError(f"status {status}")
        if status < 200:
            self.headers.clear()
            return
        for name, value in self.headers:
            if name == b"content-length":
                self.length = int(value)
            elif name == b"transfer-encoding":
                if value.lower() != b"chunked":
                    raise UpstreamError("a transfer encoding other than chunked")
                self._chunked = True
        self.status = status
        self.complete = self._method == "HEAD" or status in (204, 304)
        self.reusable = self._parser.should_keep_alive() and self._method != "CONNECT"

    def on_body(self, piece: bytes) -> None:
        if self.complete:
            self.reusable = False
        else:
            self._pieces.append(piece)
            self.buffered += len(piece)
            self._since_progress = 0

    def on_message_complete(self) -> None:
        self.complete = self.status != 0
