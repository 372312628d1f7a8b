"""The log: one JSON object a line on standard error, written by a thread of its own.

Requests never wait for whoever reads the log. If it falls far behind, lines are dropped and counted.
"""

import logging
import os
import re
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import msgspec

from askonce.server.runtime import Runtime

Entry = dict[str, Any]

#: The id of the request that the running task serves.
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_MAX_QUEUED = 20_000
_MAX_TEXT = 16_000
_FLUSH_SECONDS = 0.1
_EXIT_SECONDS = 2
_WHOLE_WRITE_BYTES = 4096  # A pipe keeps a write of this size whole, so workers' lines do not mix.

_SECRETS = (
    (re.compile(r"\b(ask_[a-z]+_|whsec_)[\w+/=-]+"), r"\1…"),
    # Of a web or database address only the host is safe. In a notification URL even that may be a token.
    (re.compile(r"\b(https?|postgres(?:ql)?)://(?:[^\s/?#]*@)?([\w.:\[\]-]*)\S*", re.I), r"\1://\2"),
    (re.compile(r"\b(?!https?:|postgres(?:ql)?:)(\w{1,20})://\S+", re.I), r"\1://…"),
)
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_encode = msgspec.json.Encoder().encode


class Log(logging.Handler):
    def __init__(self, descriptor: int, spell: Callable[[Entry], bytes], level: str) -> None:
        super().__init__(level.upper())
        self.shows_requests = self.level <= logging.INFO
        self.dropped = 0
        self._descriptor = descriptor
        self._spell = spell
        self._queue: deque[Entry] = deque()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="askonce-log", daemon=True)
        self._thread.start()

    def add(self, entry: Entry) -> None:
        """Queue an entry that is known to hold no secret."""
        if len(self._queue) < _MAX_QUEUED:
            self._queue.append(entry)
        else:
            self.dropped += 1

    def emit(self, record: logging.LogRecord) -> None:
        try:
            entry = {
                "time": datetime.now(UTC),
                "level": record.levelname.lower(),
                "message": without_secrets(record.getMessage().strip()),
                "logger": record.name,
            }
        except Exception:
            return self.handleError(record)
        if serving := request_id.get():
            entry["request_id"] = serving
        if record.exc_info:
            entry["traceback"] = without_secrets("".join(traceback.format_exception(record.exc_info[1])))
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
            lines = [self._spell(self._queue.popleft()) + b"\n" for _ in range(len(self._queue))]
            for block in _blocks(lines):
                with suppress(OSError):
                    while block:
                        block = block[os.write(self._descriptor, block) :]
                self.dropped += block.count(b"\n")


def start(runtime: Runtime) -> Log:
    """Take over this process's logging."""
    on_terminal = sys.stderr.isatty()
    as_text = (runtime.log_format or ("text" if on_terminal else "json")) == "text"
    level = runtime.log_level or ("warning" if on_terminal else "info")
    log = Log(sys.stderr.fileno(), _as_text if as_text else _encode, level)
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


def _as_text(entry: Entry) -> bytes:
    head = f"{entry.pop('time'):%Y-%m-%d %H:%M:%SZ} {entry.pop('level').upper()} {entry.pop('message')}"
    tail = entry.pop("traceback", "").rstrip()
    fields = "".join(f" {name}={value}" for name, value in entry.items())
    # Indented, so that text with a line break in it cannot pass for an entry.
    return _CONTROL.sub("?", f"{head}{fields}\n{tail}".rstrip()).replace("\n", "\n    ").encode()


def _blocks(lines: Iterable[bytes]) -> Iterator[bytearray]:
    block = bytearray()
    for line in lines:
        if len(block) + len(line) > _WHOLE_WRITE_BYTES:
            yield block
            block = bytearray()
        block += line
    yield block
