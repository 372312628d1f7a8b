"""Keeping several worker processes running on one port."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from ctypes import c_int

#: A worker that exits with this status would do so again, so the server stops instead of replacing it.
CANNOT_START = 3
_ROUND_SECONDS = 0.25
_HUNG_ROUNDS = 120  # Starting takes a good part of this on a loaded machine.

_context = multiprocessing.get_context("spawn")  # A fork would copy the locks of this process's threads.
log = logging.getLogger(__name__)


def supervise(serve: Callable[[socket.socket], None], listener: socket.socket, count: int) -> None:
    """Run `serve` in `count` processes until SIGTERM or SIGINT, replacing any that dies or hangs."""
    stop_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: stop_signals.append(received))
    workers = [_Worker(serve, listener) for _ in range(count)]
    try:
        while not stop_signals:
            for place, worker in enumerate(workers):
                if (status := worker.check()) == CANNOT_START:
                    sys.exit(status)
                if status is not None and not stop_signals:
                    log.warning("Replacing worker %s, which ended with status %d", worker.process.pid, status)
                    workers[place] = _Worker(serve, listener)
            time.sleep(_ROUND_SECONDS)
    finally:
        # While any process has the port open, the system accepts connections that nobody will serve.
        listener.close()
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.join()


class _Worker:
    def __init__(self, serve: Callable[[socket.socket], None], listener: socket.socket) -> None:
        # Counted in rounds, not seconds, so that a machine that was suspended kills nobody on waking.
        self._silent_rounds = _context.RawValue(c_int, 0)
        self.process = _context.Process(target=_work, args=(serve, listener, self._silent_rounds))
        self.process.start()

    def check(self) -> int | None:
        """Kill it if it has hung, and give its exit status if it has ended."""
        self._silent_rounds.value += 1
        if self._silent_rounds.value > _HUNG_ROUNDS:
            self.process.kill()
        return self.process.exitcode


def _work(serve: Callable[[socket.socket], None], listener: socket.socket, silent_rounds: c_int) -> None:
    threading.Thread(target=_report, args=(silent_rounds,), name="askonce-heartbeat", daemon=True).start()
    serve(listener)


def _report(silent_rounds: c_int) -> None:
    while (supervisor := multiprocessing.parent_process()) and supervisor.is_alive():
        silent_rounds.value = 0
        supervisor.join(timeout=1)
    # A killed supervisor's workers would otherwise keep the port from the next server.
    os.kill(os.getpid(), signal.SIGTERM)
