"""Signals that end a command with an exception, so that it can tidy up.

A handler raises wherever the program happens to be, and some places swallow that: a finalizer, or msgspec
while it hashes a type. So the exception is kept, and `stop_if_told` raises it again.
"""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_raised: list[BaseException] = []


@contextmanager
def stoppable(**errors: BaseException) -> Iterator[None]:
    """`errors` are by the names of signals. Ctrl-C keeps its meaning."""

    def stop(number: int, _frame: object) -> None:
        _raised.append(errors[signal.Signals(number).name])
        stop_if_told()

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        errors["SIGINT"] = KeyboardInterrupt()
    with ExitStack() as restore:
        restore.callback(_raised.clear)
        for number in signal.Signals:
            if number.name in errors:
                restore.callback(signal.signal, number, signal.signal(number, stop))
        yield


def stop_if_told() -> None:
    if _raised:
        raise _raised[-1]
