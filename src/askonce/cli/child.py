"""Running a gate's command, and passing signals on to it. POSIX only."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_STOPPING = _FROM_KEYBOARD | {signal.SIGTERM, signal.SIGHUP}
_RELAYED = _STOPPING | {signal.SIGUSR1, signal.SIGUSR2}


class Ending(NamedTuple):
    exit_code: int
    #: The signal that killed the command or told it to stop, whatever its exit code then was.
    interrupted_by: int | None


def run_child(command: Sequence[str], environment: dict[str, str], *, stdout_to_stderr: bool) -> Ending:
    """The command stays in our process group, so it can use the terminal and dies with a killed job."""
    # As under nohup, a signal that we were started to ignore stays ignored.
    awaited = {number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, lambda *_: None)  # With no handler, some systems discard it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        pid = os.posix_spawnp(
            command[0],
            list(command),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)] if stdout_to_stderr else [],
            setsigmask=mask,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],  # Python ignores these.
        )
        stopped_by = None
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            number, from_terminal = _next_signal(awaited)
            if number in _STOPPING:
                stopped_by = number
            # The terminal signals the whole group, and many programs take a second Ctrl-C as "abort now".
            if number in _RELAYED and not from_terminal:
                with suppress(PermissionError):  # It changed user, as sudo does.
                    os.kill(pid, number)
        for number in signal.sigpending() & awaited & _STOPPING:  # One that the command got first.
            stopped_by = signal.sigwait({number})
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    code = os.waitstatus_to_exitcode(ended[1])
    if code < 0:
        return Ending(128 - code, -code)
    return Ending(code or (128 + stopped_by if stopped_by else 0), stopped_by)


def _next_signal(awaited: set[signal.Signals]) -> tuple[int, bool]:
    if sys.platform == "darwin":  # It does not tell who sent a signal.
        number = signal.sigwait(awaited)
        return number, number in _FROM_KEYBOARD and os.isatty(2)
    info = signal.sigwaitinfo(awaited)
    return info.si_signo, info.si_signo in _FROM_KEYBOARD and info.si_code > 0
