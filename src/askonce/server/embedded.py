"""A whole server on a thread of the calling process, on a free loopback port. For tests."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import uvicorn

from askonce.protocol.admin import AddSource, NewSource
from askonce.protocol.people import AddUser, NewUser
from askonce.protocol.sources import FirstPolicy
from askonce.server.app import FEATURES, create_app, open_service
from askonce.server.core import timers
from askonce.server.core.callers import OPERATOR
from askonce.server.core.context import Context
from askonce.server.core.settings import Settings, SetupError
from askonce.server.feature import Feature
from askonce.server.features.accounts.operations import people
from askonce.server.features.sources import operations as sources
from askonce.server.http.connections import server_config

T = TypeVar("T")


class EmbeddedServer:
    """Use as a context manager. `variables` are `ASKONCE_…` settings; the process's own are not read."""

    def __init__(
        self, data: Path, variables: Mapping[str, str] | None = None, features: Sequence[Feature] = FEATURES
    ) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        try:
            environ = {"ASKONCE_DATA": str(data), **(variables or {})}
            self.service = open_service(Settings.load(environ, listening_at=self.url), features)
        except BaseException:
            self._socket.close()
            raise
        config = server_config(create_app(self.service, features), self.service.settings)
        self._server = uvicorn.Server(config)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="askonce-embedded", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        while not self._server.started:
            self._thread.join(0.005)
            if not self._thread.is_alive():
                raise SetupError("The embedded server did not start; its log says why.")
        return self

    def __exit__(self, *_: object) -> None:
        self.service.signals.drain()
        self._server.should_exit = True
        self._thread.join()

    def operate(self, operation: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Run an operation as the operator, as `askonce admin` does."""
        return self._wait_for(operation(Context(self.service, OPERATOR), *arguments))

    def add_source(self, name: str, **policy: Any) -> NewSource:
        return self.operate(sources.add, AddSource(name, FirstPolicy(**policy))).read(NewSource)

    def add_user(self, email: str, *, is_admin: bool = False, is_auditor: bool = False) -> NewUser:
        body = AddUser(email, is_admin=is_admin, is_auditor=is_auditor, with_token=True)
        return self.operate(people.add, body).read(NewUser)

    def advance_clock(self, seconds: float, *, run_timers: bool = True) -> None:
        """Jump ahead in time, and let the deadlines and leases that have run out take effect."""
        self.service.database.clock_offset_ms += round(seconds * 1000)
        if run_timers:
            while self._wait_for(timers.catch_up(self.service)) == 0:
                pass
            self.service.signals.publish(None)

    def _wait_for(self, work: Awaitable[T]) -> T:
        async def run() -> T:
            return await work

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._server.serve([self._socket]))
