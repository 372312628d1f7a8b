"""The log: one JSON object a line on standard error, written by a thread of its own.

Requests never wait for whoever reads the log. If it falls far behind, lines are dropped and counted.
"""

import logging
import multiprocessing
import os
import re
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from askonce.server.core.settings import Settings

#: The id of the request that the running task serves.
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_MAX_QUEUED = 20_000
_MAX_TEXT = 16_000
_FLUSH_SECONDS = 0.1
_EXIT_SECONDS = 2
_WHOLE_WRITE_BYTES = 4096  # A pipe keeps a write of this size whole, so workers' lines do not mix.

_SECRETS = (
    (re.compile(r"\b(ask_[a-z]+_|whsec_|hb_|xox[a-z]-|xapp-)[\w+/=-]+"), r"\1…"),
    # Of a web or database address only the host is safe. In a notification URL even that may be a token.
    (re.compile(r"\b(https?|postgres(?:ql)?)://(?:[^\s/?#]*@)?([\w.:\[\]-]*)\S*", re.I), r"\1://\2"),
    (re.compile(r"\b(?!https?:|postgres(?:ql)?:)(\w{1,20})://\S+", re.I), r"\1://…"),
    # Nor may quoted text pass for a checkpoint, which an auditor would take for a sign of tampering.
    (re.compile(r"(?<!^The audit log so far: )askonce-checkpoint:"), "askonce-checkpoint…"),
)
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class LogLine(Struct, omit_defaults=True, gc=False):
    time: datetime
    level: str
    message: str
    request_id: str | None = None
    method: str | None = None
    route: str | None = None
    status: int | None = None
    ms: float | None = None
    client: str | None = None
    action_id: str | None = None
    logger: str | None = None
    traceback: str | None = None


class Log(logging.Handler):
    def __init__(self, descriptor: int, spell: Callable[[list[LogLine]], bytes], level: str) -> None:
        super().__init__(level.upper())
        self.shows_requests = self.level <= logging.INFO
        self.dropped = 0
        self._descriptor = descriptor
        self._spell = spell
        self._write_bytes = _WHOLE_WRITE_BYTES if multiprocessing.parent_process() else sys.maxsize
        self._queue: deque[LogLine] = deque()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="askonce-log", daemon=True)
        self._thread.start()

    def add(self, entry: LogLine) -> None:
        """Queue an entry that is known to hold no secret."""
        if len(self._queue) < _MAX_QUEUED:
            self._queue.append(entry)
        else:
            self.dropped += 1

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = without_secrets(record.getMessage().strip())
        except Exception:
            return self.handleError(record)
        entry = LogLine(
            datetime.now(UTC), record.levelname.lower(), message, request_id.get(), logger=record.name
        )
        if record.exc_info:
            entry.traceback = without_secrets("".join(traceback.format_exception(record.exc_info[1])))
        return self.add(entry)

    def close(self) -> None:
        """Write what is queued, unless nobody reads it."""
        if not self._stopping.is_set():
            self._stopping.set()
            self._thread.join(_EXIT_SECONDS)

    def _keep_writing(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopping.wait(_FLUSH_SECONDS)
            self._write(self._spell([self._queue.popleft() for _ in range(len(self._queue))]))

    def _write(self, lines: bytes) -> None:
        done = 0
        with suppress(OSError):
            while done < len(lines):
                limit = min(done + self._write_bytes, len(lines))
                end = lines.rfind(b"\n", done, limit) + 1 or lines.index(b"\n", done) + 1
                done += os.write(self._descriptor, lines[done:end])
        self.dropped += lines.count(b"\n", done)


def start(settings: Settings) -> Log:
    """Take over this process's logging."""
    on_terminal = sys.stderr.isatty()
    as_text = (settings.log_format or ("text" if on_terminal else "json")) == "text"
    level = settings.log_level or ("warning" if on_terminal else "info")
    log = Log(
        sys.stderr.fileno(), as_lines_of_text if as_text else msgspec.json.Encoder().encode_lines, level
    )
    # Libraries are heard only from warnings up: below that, they quote the requests that they send.
    logging.basicConfig(level=logging.WARNING, handlers=[log], force=True)
    logging.getLogger("askonce").setLevel(log.level)
    logging.captureWarnings(True)
    return log


def without_secrets(text: str) -> str:
    """A second line of defence, for the messages of libraries and of exceptions."""
    for pattern, replacement in _SECRETS:
        text = pattern.sub(replacement, text)
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]} … {text[-_MAX_TEXT // 2 :]}"
    return text.encode(errors="replace").decode()


def as_lines_of_text(entries: list[LogLine]) -> bytes:
    return "".join(map(_as_text, entries)).encode()


def _as_text(entry: LogLine) -> str:
    fields = ((name, getattr(entry, name)) for name in LogLine.__struct_fields__[3:-1])
    named = "".join(f" {name}={value}" for name, value in fields if value is not None)
    text = f"{entry.time:%Y-%m-%d %H:%M:%SZ} {entry.level.upper()} {entry.message}{named}"
    # Indented, so that text with a line break in it cannot pass for an entry.
    return _CONTROL.sub("?", f"{text}\n{entry.traceback or ''}".rstrip()).replace("\n", "\n    ") + "\n"
