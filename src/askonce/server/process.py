"""Running the server as a process of its own, or as several on one port."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from askonce.db import UnavailableError, UnsuitableError
from askonce.server.app import FEATURES, create_app, open_service
from askonce.server.core.service import Service
from askonce.server.core.settings import Settings, SetupError
from askonce.server.feature import Feature
from askonce.server.http.connections import server_config
from askonce.server.http.monitoring import logs
from askonce.server.supervisor import CANNOT_START, supervise

_BACKLOG = 4096
_REFILL_SECONDS = 60.0
_OTHER_FILES = 512  # The database, outgoing deliveries, and connections accepted only to be refused.

log = logging.getLogger(__name__)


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
    """Run until SIGTERM or SIGINT, then finish what is in hand and return."""
    settings = replace(settings, max_connections=_room_for(settings.max_connections))
    if workers == 1:
        _work(settings, None, listener)
        return
    logs.start(settings)
    with TemporaryDirectory(prefix="askonce-metrics-") as shared_folder:
        supervise(partial(_work, settings, Path(shared_folder)), listener, workers)


def _work(settings: Settings, shared_folder: Path | None, listener: socket.socket) -> None:
    app = partial(_worker_app, settings, shared_folder)
    server = uvicorn.Server(server_config(app, settings, factory=True, backlog=_BACKLOG))
    # For before uvicorn takes the signals over, and for when it raises one again once it has stopped,
    # which would end the process as if killed.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    server.run(sockets=[listener])
    if not server.started:
        sys.exit(CANNOT_START)


def _worker_app(settings: Settings, shared_folder: Path | None) -> ASGIApp:
    output = logs.start(settings)
    try:
        service = open_service(settings)
    except SetupError as error:
        log.error("%s", error)
        output.close()
        # The supervisor replaces a worker that found the database away, and stops for any other reason.
        cause = error.__cause__
        is_away = isinstance(cause, UnavailableError) and not isinstance(cause, UnsuitableError)
        sys.exit(1 if is_away else CANNOT_START)
    app = create_app(service, [*FEATURES, Feature(workers=[_keep_reserve])], output, shared_folder)
    # uvicorn waits for requests to end before it tells the application, and held polls would not end.
    _also_on_exit_signal(service.signals.drain)
    # What start-up made lives for good. Left in, it makes each full collection pause every request.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    # A request needs the GIL a dozen times, and would wait 5 ms for each beside a thread with a large one.
    sys.setswitchinterval(0.0005)
    return app


async def _keep_reserve(service: Service) -> float:
    await asyncio.to_thread(service.reserve.refill)
    return _REFILL_SECONDS


def _also_on_exit_signal(action: Callable[[], None]) -> None:
    uvicorn_handler = signal.getsignal(signal.SIGTERM)

    def handle(number: int, frame: FrameType | None) -> None:
        action()
        if callable(uvicorn_handler):
            uvicorn_handler(number, frame)

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)


def _room_for(connections: int) -> int:
    """Raise the limit on open files, often 1,024, as far as allowed. Say how many connections fit."""
    if sys.platform == "win32":
        return connections
    import resource

    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + _OTHER_FILES
    if allowed == resource.RLIM_INFINITY or allowed >= wanted:
        return connections
    with suppress(ValueError, OSError):
        raised = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, most))
        allowed = raised
    return min(connections, max(allowed - _OTHER_FILES, allowed // 2))
