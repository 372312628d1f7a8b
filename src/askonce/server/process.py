"""Running the server as a process of its own, or as several on one port."""

import gc
import logging
import os
import signal
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from askonce.server.app import create_app
from askonce.server.service import Service
from askonce.server.settings import Settings, SetupError

_BACKLOG = 4096
_SHUTDOWN_SECONDS = 15
# Longer than a reverse proxy's usual 60 s, so that it never reuses a connection just as we close it.
_KEEP_ALIVE_SECONDS = 75


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """Take the port, and give the address at which this machine reaches it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on {host} port {port} ({error}); try --host or --port.") from error
    listener.set_inheritable(True)
    name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    return listener, f"http://{name}:{listener.getsockname()[1]}"


def serve(listener: socket.socket, settings: Settings, workers: int) -> None:
    os.environ["ASKONCE_PUBLIC_URL"] = settings.public_url  # Worker processes read their settings afresh.
    config = uvicorn.Config(
        f"{__name__}:{worker_app.__name__}",
        factory=True,
        workers=workers,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,  # It would show the secrets in one-time links.
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    if workers > 1:
        Multiprocess(config, sockets=[listener]).run()
    else:
        uvicorn.Server(config).run(sockets=[listener])


def worker_app() -> ASGIApp:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    service = Service(Settings.load())
    app = create_app(service)
    # uvicorn waits for requests to end before it tells the application, and held polls would not end.
    _also_on_exit_signal(service.signals.drain)
    # What start-up made lives for good. Left in, it makes each full collection pause every request.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    return app


def _also_on_exit_signal(action: Callable[[], None]) -> None:
    uvicorn_handler = signal.getsignal(signal.SIGTERM)

    def handle(number: int, frame: FrameType | None) -> None:
        action()
        if callable(uvicorn_handler):
            uvicorn_handler(number, frame)

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
