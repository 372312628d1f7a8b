"""`with client.watch(…)`: a block whose start and end are reported to a Watch.

A start that was not heard is sent again beside the block, until that ends.
"""

import threading
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, suppress

from httpx2 import Request, Response

from askonce.client.flow import arun, run
from askonce.client.threads import in_background
from askonce.client.watches import WatchedRun


class WatchBlock:
    def __init__(self, reports: WatchedRun, send: Callable[[Request], Response]) -> None:
        self._reports, self._send = reports, send
        self._resending = ExitStack()

    def __enter__(self) -> None:
        if not run(self._reports.start(), self._send):
            has_ended = threading.Event()
            thread = in_background(lambda: self.keep_starting(has_ended), "watch")
            self._resending.callback(thread.join)
            self._resending.callback(has_ended.set)

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._resending.close()
        run(self._reports.end_with(error), self._send)

    def keep_starting(self, has_ended: threading.Event) -> None:
        """For a thread beside the job."""

        def pause(seconds: float) -> None:
            if has_ended.wait(seconds):
                raise InterruptedError

        with suppress(Exception):  # The end meets the same, and warns.
            run(self._reports.start(holds_up_the_job=False), self._send, pause)

    def end(self, exit_status: int, output: str, refusal: str = "") -> None:
        """For a job that is a command. `refusal` says why a setting had to be left out."""
        run(self._reports.end(exit_status != 0, output, exit_status, refusal), self._send)


class AsyncWatchBlock:
    def __init__(self, reports: WatchedRun, send: Callable[[Request], Awaitable[Response]]) -> None:
        self._reports, self._send = reports, send
        self._resending = AsyncExitStack()

    async def __aenter__(self) -> None:
        from anyio import create_task_group

        if not await arun(self._reports.start(), self._send):
            group = await self._resending.enter_async_context(create_task_group())
            group.start_soon(self._keep_starting)
            self._resending.callback(group.cancel_scope.cancel)

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        from anyio import CancelScope

        try:
            await self._resending.aclose()  # It is not shown the error, which it would wrap in a group.
        finally:
            with CancelScope(shield=True):
                await arun(self._reports.end_with(error), self._send)

    async def _keep_starting(self) -> None:
        with suppress(Exception):  # It would cancel the job.
            await arun(self._reports.start(holds_up_the_job=False), self._send)
