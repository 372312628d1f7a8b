"""The proxy in front of real servers, and of one that misbehaves byte by byte."""

import asyncio
import hashlib
import json
import random
import socket
import ssl
import struct
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse, IncompleteRead
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest
import uvicorn
import uvloop
from hypothesis import given
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from askonce.idempotency import IdempotencyMiddleware, by_header
from askonce.idempotency.proxy import AskingScope, Proxy, Upstream
from askonce.idempotency.proxy.errors import UpstreamError
from askonce.idempotency.proxy.messages import AnswerParser, Upload
from tests.layer.rig import answer_of
from tests.support.programs import eventually, free_port, is_listening, require

LARGE = random.Random(1).randbytes(1_000_000)
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
MORE_THAN_ANY_BUFFER = 64 * 1024 * 1024


@contextmanager
def uvicorn_thread(app, loop="uvloop"):
    port = free_port()
    options = {"log_config": None, "lifespan": "off", "ws": "none", "interface": "asgi3"}
    server = uvicorn.Server(uvicorn.Config(app, port=port, loop=loop, **options))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: server.started)
        yield port
    finally:
        server.should_exit = server.force_exit = True
        thread.join()


@contextmanager
def socket_server(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class Front:
    """The proxy behind the middleware, on a real server. A request without a key passes unprotected."""

    def to(self, url, timeout=30, scope=None, kind=Upstream):
        proxy = Proxy(kind(url, timeout), preserve_host=False)
        options = {"scope": scope or by_header("x-user"), "routes": {"/*": "key_optional"}}
        self.app = IdempotencyMiddleware(proxy, store="memory://", **options)

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    def start(self, method="POST", path="/", body=b"order", key=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(method, path, body, headers | {"x-user": "a", "idempotency-key": key or ""})
        return connection

    def send(self, *arguments, **how):
        return answer_of(self.start(*arguments, **how))

    @contextmanager
    def raw(self, start):
        with socket.create_connection(("127.0.0.1", self.port), timeout=30) as client:
            client.sendall(start)
            yield client


@pytest.fixture(scope="module", params=["uvloop", "asyncio"])
def front(request):
    front = Front()
    with uvicorn_thread(front, request.param) as front.port:
        yield front


@pytest.fixture
def key():
    return uuid.uuid4().hex


class Peer(StreamRequestHandler):
    """Reads each request's headers, and leaves the rest to the test's script."""

    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        with suppress(OSError):
            while not self.rfile.closed and (line := self.rfile.readline()):
                fields = [field.decode().partition(":") for field in iter(self.rfile.readline, b"\r\n")]
                self.headers = {name: value.strip() for name, _, value in fields}
                self.server.requests.append((line, self.headers))
                self.server.script(self)
        self.server.closed += 1

    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def say(self, data):
        self.request.sendall(data)

    def hang_up(self, reset=False):
        if reset:
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.request.close()


@pytest.fixture
def scripted(front):
    """Puts the proxy in front of a server that answers each request by calling `script(peer)`."""
    with ExitStack() as stack:

        def start(script, tls=None, host="127.0.0.1", **options):
            server = ThreadingTCPServer(("127.0.0.1", 0), Peer)
            server.script, server.requests, server.connections, server.closed = script, [], 0, 0
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            port = stack.enter_context(socket_server(server))
            server.url = f"{'https' if tls else 'http'}://{host}:{port}"
            front.to(server.url, **options)
            return server

        yield start


def saying(data, then="wait"):
    def script(peer):
        peer.body()
        peer.say(data)
        if then != "wait":
            peer.hang_up(reset=then == "reset")

    return script


def response_on(client):
    response = HTTPResponse(client)
    response.begin()
    return response


def settled(count):
    """The value of `count()` once it has stopped rising."""
    before = eventually(count)
    time.sleep(0.2)
    return before if count() == before else settled(count)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "localhost.pem"
    options = [
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-subj",
        "/CN=localhost",
    ]
    options += ["-addext", "subjectAltName=DNS:localhost", "-keyout", path, "-out", path]
    subprocess.run([require("openssl", "openssl"), *options], check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.fixture
def trusted(tls, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    return tls


# Each real server echoes at /echo, echoes without a length at /stream, and answers /NNN with that status
# without reading the request.


async def starlette_route(request):
    if (name := request.path_params["name"]).isdigit():
        return Response(status_code=int(name))
    body = await request.body()
    return Response(body) if name == "echo" else StreamingResponse(iter([body[:1], body[1:]]))


class StandardLibrary(BaseHTTPRequestHandler):
    """HTTP/1.0: it closes after each answer, and reads no chunks."""

    def do_POST(self):
        if self.path[1:].isdigit():
            self.send_response(int(self.path[1:]))
            self.send_header("Content-Length", "0")
            return self.end_headers()
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        if self.path == "/echo":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)

    do_GET = do_HEAD = do_POST

    def log_message(self, *_):
        pass


NODE = """
require("http").createServer((request, response) => {
  if (Number(request.url.slice(1))) return response.writeHead(Number(request.url.slice(1))).end();
  const length = request.headers["content-length"];
  if (request.url === "/echo" && length) response.setHeader("content-length", length);
  response.writeEarlyHints({link: "</style.css>; rel=preload"});
  request.pipe(response);
}).listen(process.argv[1], "127.0.0.1");
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}
http {
  access_log off; client_max_body_size 0; client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {
    listen 127.0.0.1:%d; listen 127.0.0.1:%d ssl; ssl_certificate %s; ssl_certificate_key %s;
    location /413 { client_max_body_size 1k; }
    location / { proxy_pass http://127.0.0.1:%d; }
  }
}
"""


@pytest.fixture(scope="module")
def real_servers(tmp_path_factory, certificate):
    folder, (node, nginx, secure) = tmp_path_factory.mktemp("nginx"), (free_port() for _ in range(3))
    app = Starlette(routes=[Route("/{name}", starlette_route, methods=["GET", "POST"])])
    with ExitStack() as stack:
        ports = {"uvicorn": stack.enter_context(uvicorn_thread(app)), "node": node, "nginx": nginx}
        standard = ThreadingHTTPServer(("127.0.0.1", 0), StandardLibrary, bind_and_activate=False)
        standard.request_queue_size = 64
        standard.server_bind()
        standard.server_activate()
        ports["http.server"] = stack.enter_context(socket_server(standard))
        (folder / "nginx.conf").write_text(
            NGINX % (nginx, secure, certificate, certificate, ports["uvicorn"])
        )
        for command in (
            [require("node", "nodejs"), "-e", NODE, str(node)],
            [require("nginx", "nginx-light"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"],
        ):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        eventually(lambda: all(map(is_listening, (node, nginx, secure))))
        urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        yield urls | {"nginx with TLS": f"https://localhost:{secure}"}


class TestRealServers:
    @pytest.fixture(autouse=True, params=["uvicorn", "nginx", "nginx with TLS", "http.server", "node"])
    def server(self, request, front, real_servers, trusted):
        front.to(real_servers[request.param])
        return request.param

    @pytest.mark.parametrize("path", ["/echo", "/stream"])
    def test_a_body_comes_back_whole_and_is_replayed(self, front, key, path):
        for body in (b"", b"order", LARGE):
            first, again = (front.send("POST", path, body, f"{key}-{len(body)}") for _ in "12")
            assert (first.status, first.replayed, again.replayed) == (200, False, True)
            assert first.body == again.body == body

    def test_a_body_larger_than_every_buffer_streams_through(self, front, server):
        pieces = [LARGE] * 20
        length = {"content-length": str(len(LARGE) * 20)} if server == "http.server" else {}
        with ThreadPoolExecutor() as pool, front.raw(b"") as client:
            connection = HTTPConnection("127.0.0.1")
            connection.sock = client
            pool.submit(connection.request, "POST", "/stream", iter(pieces), length)
            assert response_on(client).read() == b"".join(pieces)

    def test_an_answer_without_a_body_leaves_the_connection_fit_for_the_next(self, front):
        for method, path, status in (("HEAD", "/stream", 200), ("POST", "/204", 204), ("GET", "/304", 304)):
            answer = front.send(method, path, None)
            assert (answer.status, answer.body) == (status, b"")
            assert front.send("POST", "/echo").body == b"order"

    def test_an_early_refusal_reaches_the_caller_and_frees_the_key(self, front, key):
        assert [front.send("POST", "/413", LARGE * 8, key).status for _ in "123"] == [413] * 3
        assert front.send("POST", "/echo").body == b"order"

    def test_callers_never_get_each_others_answers(self, front):
        bodies = [b"%d," % number * (number * 40) for number in range(64)]
        with ThreadPoolExecutor(16) as pool:
            echoed = pool.map(lambda body: front.send("POST", "/stream", body).body, bodies)
            assert list(echoed) == bodies


@pytest.mark.parametrize(
    ("said", "then"),
    [
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nX-Interim: 1\r\n\r\n" + OK, "wait"),
        (b"HTTP/1.0 100 Continue\r\n\r\n" + OK, "wait"),
        (CHUNKED + b"1;note=a\r\no\r\n1 \r\nk\r\n0\r\nX-Interim: trailer\r\n\r\n", "wait"),
        (b"HTTP/1.1 200\nContent-Length: 2 \nX-Empty:\n\nok", "wait"),
        (b"HTTP/1.0 200 OK\r\n\r\nok", "close"),
        (OK, "reset"),
        (OK + b" and more", "wait"),
        (OK + b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong", "wait"),
        (OK + b"HTTP/1.1 200 OK\r\nX-Interim: ", "wait"),
    ],
)
def test_an_unusual_answer_is_understood_and_spoils_no_other(front, scripted, said, then):
    scripted(saying(said, then))
    for _ in range(1 if then == "reset" else 2):
        answer = front.send()
        assert (answer.status, answer.body, answer.headers["x-interim"]) == (200, b"ok", None)


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 304)])
def test_the_length_of_a_body_that_is_not_sent_is_not_waited_for(front, scripted, caplog, method, status):
    server = scripted(saying(b"HTTP/1.1 %d OK\r\nContent-Length: 900000\r\n\r\n" % status))
    answers = [front.send(method, body=None) for _ in "12"]
    assert ([answer.status for answer in answers], server.connections) == ([status] * 2, 1)
    assert method != "HEAD" or answers[0].headers["content-length"] == "900000"
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize(
    ("said", "then"),
    [
        (b"", "close"),
        (b"", "reset"),
        (b"", "wait"),
        (b"HTTP/1.1 100 Continue\r\n\r\n", "close"),
        (b"HTTP/1.1 200 OK\r\nContent-Le", "close"),
        (OK[:-1], "close"),
        (OK[:-1], "wait"),
        (b"HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\n", "close"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\nok", "close"),
        (CHUNKED + b"2\r\nok\r\n", "close"),
        (CHUNKED + b"2\r\nok\r\n", "wait"),
        (CHUNKED + b"2\r\nok\r\nnonsense\r\n", "wait"),
        (b"HTTP/1.0 200 OK\r\n\r\nok", "reset"),
        (b"HTTP/1.0 200 OK\r\n\r\nok", "wait"),
    ],
)
def test_an_answer_that_is_cut_off_is_never_taken_for_whole(front, scripted, key, said, then):
    server = scripted(saying(said, then), timeout=0.2 if then == "wait" else 30)
    with suppress(IncompleteRead):
        answer = front.send(key=key)
        expected = (504, "upstream_timeout") if then == "wait" else (502, "upstream_failed")
        assert (answer.status, answer.code) == expected
    assert (front.send(key=key).code, len(server.requests)) == ("outcome_unknown", 1)


@pytest.mark.parametrize(
    "said",
    [
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 999 What\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        pytest.param(b"HTTP/1.1 200 OK\r\nX-Endless: " + b"a" * 200_000, id="endless header"),
    ],
)
def test_an_answer_that_is_malformed_or_ambiguous_is_refused(front, scripted, key, said):
    server = scripted(saying(said))
    assert [front.send(key=key).code for _ in "12"] == ["upstream_failed", "outcome_unknown"]
    eventually(lambda: server.closed == 1)


@given(pieces=st.lists(st.binary(min_size=1, max_size=30)), chunked=st.booleans(), data=st.data())
def test_an_answer_is_complete_at_its_last_byte_however_it_is_cut(pieces, chunked, data):
    body = b"".join(pieces)
    wire = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    if chunked:
        wire = CHUNKED + b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    cuts = sorted(data.draw(st.sets(st.integers(1, len(wire) - 1), min_size=1)))
    whole, cut_off = AnswerParser("POST"), AnswerParser("POST")
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        assert not whole.complete
        whole.feed(wire[start:end])
    assert (whole.complete, whole.reusable, whole.take()) == (True, True, body)
    cut_off.feed(wire[: cuts[-1]])
    cut_off.feed_eof()
    assert not cut_off.complete


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "GET"])
def test_a_request_is_not_sent_again_when_a_kept_connection_is_dropped(front, scripted, key, method):
    server = scripted(saying(OK))
    front.send()
    server.script = saying(b"", "close")
    assert front.send(method, key=key).code == "upstream_failed"
    assert method == "GET" or front.send(method, key=key).code == "outcome_unknown"
    assert (len(server.requests), server.connections) == (2, 1)


def test_a_connection_is_kept_for_a_second(front, scripted):
    server = scripted(saying(OK))
    assert ([front.send().body for _ in "123"], server.connections) == ([b"ok"] * 3, 1)
    time.sleep(1.05)
    assert (front.send().body, server.connections) == (b"ok", 2)
    eventually(lambda: server.closed == 1)


@pytest.mark.parametrize("last_words", [b"", b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"])
def test_a_connection_that_was_closed_while_the_loop_was_busy_is_not_used(scripted, last_words):
    idle = threading.Event()

    def script(peer):
        peer.say(OK)
        idle.wait(30)
        peer.say(last_words if server.connections == 1 else b"")
        peer.hang_up()

    async def twice(upstream):
        for _ in "12":
            with await upstream.send("GET", b"/", [], None) as answer:
                assert await answer.read() == b"ok"
            idle.set()
            eventually(lambda: server.closed)

    server = scripted(script)
    asyncio.run(twice(Upstream(server.url, 30)))
    assert server.connections == 2


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_reset_that_comes_with_the_last_bytes_is_not_taken_for_the_end(scripted, run):
    begun = threading.Event()

    async def read(upstream):
        with await upstream.send("GET", b"/", [], None) as answer:
            begun.set()
            eventually(lambda: server.closed)
            await answer.read()

    def script(peer):
        peer.say(b"HTTP/1.0 200 OK\r\n\r\n")
        begun.wait(30)
        saying(b"half", "reset")(peer)

    server = scripted(script)
    with pytest.raises(UpstreamError):
        run(read(Upstream(server.url, 30)))


@pytest.mark.parametrize("fault", ["refused", "no handshake", "hangs up", "untrusted", "another name"])
def test_a_request_that_cannot_have_left_frees_its_key(
    front, scripted, key, tls, certificate, monkeypatch, fault
):
    if fault != "untrusted":
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    server = scripted(saying(OK), tls, "127.0.0.1" if fault == "another name" else "localhost")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        if fault == "refused":
            front.to(f"http://127.0.0.1:{free_port()}")
        elif fault == "hangs up":
            threading.Thread(target=lambda: [mute.accept()[0].close() for _ in "12"], daemon=True).start()
            front.to(f"https://127.0.0.1:{mute.getsockname()[1]}", timeout=1)
        elif fault == "no handshake":
            front.to(f"https://127.0.0.1:{mute.getsockname()[1]}", timeout=0.1)
        assert [front.send(key=key).code for _ in "12"] == ["upstream_unreachable"] * 2
    assert server.requests == []


@pytest.mark.parametrize("then", ["close", "reset"])
def test_an_answer_cut_off_under_tls_frees_no_key(front, scripted, key, trusted, then):
    scripted(saying(OK[:-1], then), trusted, "localhost")
    assert [front.send(key=key).code for _ in "12"] == ["upstream_failed", "outcome_unknown"]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("length", [b"Content-Length: 1000000\r\n", b""])
def test_a_slow_reader_loses_nothing_when_tls_is_closed_ahead_of_it(scripted, trusted, run, length):
    def script(peer):
        peer.say(b"HTTP/1.0 200 OK\r\n" + length + b"\r\n" + LARGE)
        if not length:
            peer.request.setblocking(False)
            with suppress(ssl.SSLWantReadError):
                peer.request.unwrap()
        peer.hang_up()

    async def read_slowly(upstream):
        with await upstream.send("GET", b"/", [], None) as answer:
            return b"".join([await asyncio.sleep(0.03, piece) async for piece in answer.stream()])

    assert run(read_slowly(Upstream(scripted(script, trusted, "localhost").url, 30))) == LARGE


def test_an_answer_without_a_length_is_cut_off_unless_tls_says_that_it_has_ended(scripted, trusted):
    async def read(upstream):
        with await upstream.send("GET", b"/", [], None) as answer:
            await answer.read()

    server = scripted(saying(b"HTTP/1.0 200 OK\r\n\r\nhalf", "close"), trusted, "localhost")
    with pytest.raises(UpstreamError, match="without ending TLS"):
        uvloop.run(read(Upstream(server.url, 30)))


def test_an_error_that_the_proxy_does_not_know_frees_no_key(front, key):
    class Garbling(Upstream):
        async def send(self, *request):
            raise ssl.SSLError("bad record mac")

    front.to("https://127.0.0.1:1", kind=Garbling)
    assert front.send(key=key).status == 500
    assert front.send(key=key).code == "outcome_unknown"


def test_only_the_upstreams_own_silence_counts_as_a_time_out(front, scripted):
    def script(peer):
        body = peer.body()
        peer.say(CHUNKED)
        for byte in body:
            time.sleep(0.15)
            peer.say(b"1\r\n%c\r\n" % byte)
        peer.say(b"0\r\n\r\n")

    def slowly():
        yield b"ord"
        time.sleep(0.7)
        yield b"er"

    scripted(script, timeout=0.6)
    assert front.send(body=slowly(), **{"content-length": "5"}).body == b"order"


def test_an_upstream_that_stops_reading_times_out(front, scripted, key):
    finished = threading.Event()
    scripted(lambda peer: (finished.wait(30), peer.hang_up()), timeout=0.2)
    codes = [front.send(body=LARGE * 20, key=key).code for _ in "12"]
    finished.set()
    assert codes == ["upstream_timeout", "outcome_unknown"]


def test_both_directions_stream_at_once(front, scripted):
    def script(peer):
        peer.say(CHUNKED)
        for _ in range(3):
            peer.say(b"1\r\n%b\r\n" % peer.rfile.read(1))
        peer.say(b"0\r\n\r\n")

    scripted(script)
    with front.raw(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\na") as client:
        response = response_on(client)
        for echoed, following in ((b"a", b"b"), (b"b", b"c")):
            assert response.read(1) == echoed
            client.sendall(following)
        assert response.read() == b"c"


def test_an_upstream_that_accepts_early_still_gets_the_whole_request(front, scripted, key):
    got = []
    scripted(lambda peer: (peer.say(OK), time.sleep(0.1), got.append(hashlib.sha256(peer.body()).digest())))
    assert front.send(body=LARGE * 20, key=key).body == b"ok"
    assert eventually(lambda: got) == [hashlib.sha256(LARGE * 20).digest()]


def test_a_client_that_does_not_read_holds_the_upstream_back_until_it_leaves(front, scripted):
    sent = []

    def script(peer):
        peer.say(b"HTTP/1.1 200 OK\r\n\r\n")
        while sum(sent) < MORE_THAN_ANY_BUFFER:
            sent.append(peer.request.send(LARGE))

    server = scripted(script)
    with front.raw(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"):
        assert settled(lambda: sum(sent)) < MORE_THAN_ANY_BUFFER / 2
    eventually(lambda: server.closed)


def test_an_upstream_that_does_not_read_holds_the_client_back(front, scripted):
    reading, sent, got = threading.Event(), 0, []
    scripted(lambda peer: (reading.wait(30), got.append(len(peer.body()))))
    with front.raw(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 900000000\r\n\r\n") as client:
        client.settimeout(0.2)
        with suppress(TimeoutError):
            while sent < MORE_THAN_ANY_BUFFER:
                sent += client.send(LARGE)
    reading.set()
    assert sent < MORE_THAN_ANY_BUFFER / 2
    assert eventually(lambda: got)[0] <= sent


def test_an_upload_that_the_client_breaks_off_does_not_look_finished(front, scripted):
    got = []
    server = scripted(lambda peer: got.append(peer.rfile.read()))
    with front.raw(b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nor\r\n"):
        eventually(lambda: server.requests)
    assert eventually(lambda: got) == [b"2\r\nor\r\n"]


def test_a_body_keeps_its_length_whatever_the_connection_header_names(front, scripted):
    server = scripted(saying(OK))
    assert front.send(connection="content-length, x-hop", **{"x-hop": "1"}).body == b"ok"
    [(_, headers)] = server.requests
    assert (headers["content-length"], "x-hop" in headers) == ("5", False)


def test_a_request_whose_body_the_server_drops_is_not_passed_on_without_it(front, scripted):
    server = scripted(saying(OK))
    start = b"POST / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    with front.raw(start + b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n") as client:
        assert json.load(response_on(client))["code"] == "upgrade_with_body"
    assert server.requests == []


@pytest.mark.parametrize("length", [4, 6])
def test_a_body_of_another_length_than_declared_is_not_sent(scripted, length):
    async def receive():
        return {"type": "http.request", "body": b"order"}

    server = scripted(saying(OK))
    with pytest.raises(ValueError, match="Content-Length"):
        asyncio.run(Upstream(server.url, 30).send("POST", b"/", [], Upload(receive, length)))
    with pytest.raises(UpstreamError, match="line break"):
        asyncio.run(Upstream(server.url, 30).send("GET", b"/", [(b"a", b"1\nb: 2")], None))
    assert server.connections == 0


def test_no_cookie_is_kept_and_no_proxy_variable_is_read(front, scripted, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    server = scripted(saying(b"HTTP/1.1 200 OK\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n" + OK[17:]))
    assert [front.send().headers.get_all("set-cookie") for _ in "12"] == [["a=1", "b=2"]] * 2
    assert ["cookie" in headers for _, headers in server.requests] == [False, False]


def test_an_authentication_service_that_is_cut_off_vouches_for_nobody(front, scripted, key):
    service = scripted(saying(b"HTTP/1.1 200 OK\r\nX-Id: 7\r\n" + OK[17:-1], "close"))
    server = scripted(saying(OK), scope=AskingScope(Upstream(service.url, 30), by_header("x-id")))
    assert (front.send(key=key).status, server.requests) == (503, [])
    service.script = saying(b"HTTP/1.1 200 OK\r\nX-Id: 7\r\n" + OK[17:])
    assert (front.send(key=key).body, "content-length" in service.requests[1][1]) == (b"ok", False)
