"""The files that a question shows or pins, so that a gate can run exactly those."""

import os
import tempfile
import time
from hashlib import sha256
from pathlib import Path
from typing import IO, BinaryIO, Literal, cast

import click
import msgspec

from askonce.cli.pins import digest, name_of
from askonce.client.attachments import DEFAULT_ROOM
from askonce.client.clients import Client
from askonce.client.errors import AskonceError
from askonce.client.fields import Json
from askonce.protocol.attachments import MAX_ATTACHMENT_BYTES, TOO_LARGE

_STDIN = ("-", "/dev/stdin", "/dev/fd/0")
Kind = Literal["code", "diff", "logs"]
_SUFFIX_KINDS: dict[str, Kind] = {"diff": "diff", "patch": "diff", "log": "logs"}


class FileChanged(AskonceError):
    def __init__(self, path: str, *, may_be_meant: bool = False, is_new: bool = False) -> None:
        what, remedy = ("is new", "Remove it") if is_new else ("has changed", "Put it back")
        super().__init__(
            f"{click.format_filename(path)} {what} since the question was asked, so nothing ran. "
            f"{remedy} and run again; or cancel or revoke this gate, and ask the next --attempt."
            + " If it is meant to change, name it with --may-change."
            * may_be_meant
        )


class Shown:
    def __init__(self, client: Client, timeout: float | None) -> None:
        self._client, self._room = client, DEFAULT_ROOM
        #: What uploading has left of it.
        self.timeout = timeout
        self._digests: list[tuple[str, str]] = []
        #: A copy of standard input, if that was shown.
        self.stdin: IO[bytes] | None = None

    def block(self, path: str, kind: Kind | None) -> Json:
        """The context block that shows a file. With no `kind`, its suffix decides."""
        file, is_stdin = Path(path), path in _STDIN
        if is_stdin and self.stdin:
            raise click.UsageError("Standard input (-) can be shown only once.")
        data = read_bytes(path)
        # A pipe cannot be read again, and its name, like a file's folder, may differ when the job runs again.
        is_named = file.is_file() and not is_stdin
        if is_named:
            self._digests.append((path, f"sha256:{sha256(data).hexdigest()}"))
        if is_stdin:
            self.stdin = click.get_current_context().with_resource(tempfile.TemporaryFile())  # noqa: SIM115
            self.stdin.write(data)
            self.stdin.seek(0)
        if kind == "logs":  # Latin-1 gives every byte back as it was.
            data = click.unstyle(data.decode("latin-1")).encode("latin-1")
        suffix, started = file.suffix.lower().removeprefix("."), time.monotonic()
        kind = kind or _SUFFIX_KINDS.get(suffix, "code")
        block = self._client.show(
            data,
            kind=kind,
            title=click.format_filename(file.name) if is_named else None,
            language=suffix if suffix and kind == "code" else None,
            room=self._room,
            timeout=self.timeout,
        )
        self._room -= len(msgspec.json.encode(block))
        self.timeout = self.timeout and max(0, self.timeout - (time.monotonic() - started))
        return block

    def pin(self, path: str) -> tuple[str, str]:
        """Its name and digest."""
        self._digests.append((path, found := digest(path)))
        return name_of(path), found

    def require_unchanged(self) -> None:
        for path, then in self._digests:
            if not os.path.exists(path) or digest(path) != then:
                raise FileChanged(path)


def read_bytes(path: str) -> bytes:
    name = "Standard input" if path == "-" else click.format_filename(path)
    try:
        with click.open_file(path, "rb") as file:
            data = cast(BinaryIO, file).read(MAX_ATTACHMENT_BYTES + 1)
    except OSError as error:
        raise click.UsageError(f"{name} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_ATTACHMENT_BYTES:
        raise click.UsageError(f"{name} {TOO_LARGE}")
    return data
