"""Running the server as a process of its own, or as several on one port."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from askonce.db import UnavailableError
from askonce.server.app import FEATURES, create_app, open_service
from askonce.server.core.settings import Settings, SetupError
from askonce.server.http.connections import server_config
from askonce.server.http.monitoring import logs

_BACKLOG = 4096
_HUNG_WORKER_SECONDS = 30  # Starting takes a good part of this on a loaded machine.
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
    with TemporaryDirectory(prefix="askonce-metrics-") if workers > 1 else nullcontext() as shared_folder:
        config = server_config(
            partial(_worker_app, settings, Path(shared_folder) if shared_folder else None),
            settings,
            factory=True,
            workers=workers,
            backlog=_BACKLOG,
            timeout_worker_healthcheck=_HUNG_WORKER_SECONDS,
        )
        if workers == 1:
            # uvicorn raises the signal again once it has stopped, which would end the process as if killed.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            uvicorn.Server(config).run(sockets=[listener])
            return
        logs.start(settings)
        supervisor = _Supervisor(config, sockets=[listener])
        supervisor.run()
        if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
            sys.exit(STARTUP_FAILURE)


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # While any process has the port open, the system accepts connections that nobody will serve.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def _worker_app(settings: Settings, shared_folder: Path | None) -> ASGIApp:
    output = logs.start(settings)
    try:
        service = open_service(settings)
    except SetupError as error:
        log.error("%s", error)
        output.close()
        # The supervisor replaces a worker that found the database away, and stops for any other reason.
        sys.exit(1 if isinstance(error.__cause__, UnavailableError) else STARTUP_FAILURE)
    app = create_app(service, FEATURES, output, shared_folder)
    # uvicorn waits for requests to end before it tells the application, and held polls would not end.
    _also_on_exit_signal(service.signals.drain)
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=(supervisor,), name="askonce-orphan", daemon=True).start()
    # What start-up made lives for good. Left in, it makes each full collection pause every request.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    return app


def _stop_after(supervisor: multiprocessing.process.BaseProcess) -> None:
    """A killed supervisor's workers would otherwise keep the port from the next server."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)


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
