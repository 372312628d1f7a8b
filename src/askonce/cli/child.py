"""Running a command, and passing signals on to everything that it started. POSIX only."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

import psutil

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_STOPPING = _FROM_KEYBOARD | {signal.SIGTERM, signal.SIGHUP}
#: These mean something to the command alone, and would kill the programs that it runs.
_PRIVATE = {signal.SIGUSR1, signal.SIGUSR2}
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05


class Ending(NamedTuple):
    #: As the command gave it: its exit code, or minus the signal that killed it.
    own_status: int
    #: The signal that killed the command or told it to stop, whatever its exit code then was.
    interrupted_by: int | None

    @property
    def exit_code(self) -> int:
        """Never 0 for a command that was interrupted."""
        if self.own_status > 0 or not self.interrupted_by:
            return self.own_status
        return 128 + self.interrupted_by


def run_child(
    command: Sequence[str],
    environment: dict[str, str],
    *,
    stdout_to_stderr: bool,
    stdin: IO[bytes] | None = None,
    outputs: Mapping[int, int] | None = None,
) -> Ending:
    """The command stays in our process group, so it can use the terminal and dies with a killed job.

    If it is interrupted, this returns only once all that it started has ended. A command that ends by
    itself may leave a daemon behind.
    """
    redirections = [(os.POSIX_SPAWN_DUP2, 2, 1)] if stdout_to_stderr else []
    redirections += [(os.POSIX_SPAWN_DUP2, stdin.fileno(), 0)] if stdin else []
    redirections += [(os.POSIX_SPAWN_DUP2, given, number) for number, given in (outputs or {}).items()]
    # As under nohup, a signal that we were started to ignore stays ignored.
    awaited = {number for number in _STOPPING | _PRIVATE if signal.getsignal(number) != signal.SIG_IGN}
    signal.signal(signal.SIGCHLD, lambda *_: None)  # With no handler, some systems discard it.
    with _blocked(awaited | {signal.SIGCHLD}) as mask, _adopting_orphans():
        tree = _Tree()
        pid = os.posix_spawnp(
            command[0],
            list(command),
            environment,
            file_actions=redirections,
            setsigmask=mask,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],  # Python ignores these.
        )
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            number, from_terminal = _next_signal(awaited | {signal.SIGCHLD})
            if number in _STOPPING:
                tree.stop(number, from_terminal)
            elif number in _PRIVATE:
                with suppress(PermissionError):  # It changed user, as sudo does.
                    os.kill(pid, number)
            else:
                tree.reap(but=pid)
        code = os.waitstatus_to_exitcode(ended[1])
        tree.outlast(awaited, is_headless=code < 0)
    return Ending(code, -code if code < 0 else tree.stopped_by)


class _Tree:
    """The processes that start under this one from now on."""

    def __init__(self) -> None:
        # A shell's `2> >(tee log)` is our child too, and ends only after we do.
        self._earlier = set(psutil.Process().children())
        self._seen: dict[psutil.Process, None] = {}
        self.stopped_by: int | None = None

    def stop(self, number: int, from_terminal: bool) -> None:
        """Parents first, so that a script does not go on to its next line."""
        self.stopped_by = number
        for process in self._living():
            with suppress(psutil.Error, ProcessLookupError):
                # The terminal signals our whole group, and many programs take a second Ctrl-C as "abort now".
                if not (from_terminal and os.getpgid(process.pid) == os.getpgrp()):
                    process.send_signal(number)

    def outlast(self, awaited: set[signal.Signals], *, is_headless: bool) -> None:
        """After the command has ended: if it was stopped or killed, wait for the rest."""
        while True:
            if signal.sigpending() & awaited:  # Perhaps one that the command got first.
                number, from_terminal = _next_signal(awaited)
                if number in _STOPPING:
                    self.stop(number, from_terminal)
            elif is_headless and not self.stopped_by:
                self.stop(signal.SIGTERM, from_terminal=False)
            # Twice, since a process may hand over to a new one while the list is being read.
            elif self.stopped_by and (self._living() or self._living()):
                time.sleep(_POLL_SECONDS)
            else:
                return

    def reap(self, *, but: int) -> None:
        """An orphan that has ended would still look alive to a script that waits for it to go."""
        for orphan in self._children():
            if orphan.pid != but:
                os.waitpid(orphan.pid, os.WNOHANG)

    def _children(self) -> list[psutil.Process]:
        return [child for child in psutil.Process().children() if child not in self._earlier]

    def _living(self) -> list[psutil.Process]:
        """Those seen before are remembered, for systems on which an orphan leaves the tree."""
        for child in self._children():
            with suppress(psutil.Error):
                self._seen |= dict.fromkeys([child, *child.children(recursive=True)])
        return [process for process in self._seen if _is_alive(process)]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def _blocked(numbers: set[signal.Signals]) -> Iterator[set[int | signal.Signals]]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield before
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    """On Linux, a process whose parent ends becomes our child, and so stays within reach."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0
    prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))


def _next_signal(awaited: set[signal.Signals]) -> tuple[int, bool]:
    if sys.platform == "darwin":  # It does not tell who sent a signal.
        number = signal.sigwait(awaited)
        return number, number in _FROM_KEYBOARD and os.isatty(2)
    info = signal.sigwaitinfo(awaited)
    return info.si_signo, info.si_signo in _FROM_KEYBOARD and info.si_code > 0
