"""`with client.watch(…)`: a block whose start and end are reported to a Watch."""

from collections.abc import Awaitable, Callable

from httpx2 import Request, Response

from askonce.client.flow import arun, run
from askonce.client.watches import WatchedRun


class WatchBlock:
    def __init__(self, reports: WatchedRun, send: Callable[[Request], Response]) -> None:
        self._reports, self._send = reports, send

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        run(self._reports.end_with(error), self._send)

    def start(self, *, holds_up_the_job: bool = True) -> None:
        run(self._reports.start(holds_up_the_job=holds_up_the_job), self._send)

    def end(self, exit_status: int, output: str, refusal: str = "") -> None:
        """For a job that is a command. `refusal` says why a setting had to be left out."""
        run(self._reports.end(exit_status != 0, output, exit_status, refusal), self._send)


class AsyncWatchBlock:
    def __init__(self, reports: WatchedRun, send: Callable[[Request], Awaitable[Response]]) -> None:
        self._reports, self._send = reports, send

    async def __aenter__(self) -> None:
        await arun(self._reports.start(), self._send)

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        from anyio import CancelScope

        with CancelScope(shield=True):
            await arun(self._reports.end_with(error), self._send)
