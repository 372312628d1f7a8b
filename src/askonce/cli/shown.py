"""The files that a question shows or pins, so that a gate can run exactly those."""

import os
import tempfile
from hashlib import sha256
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import click

from askonce.cli.pins import digest, name_of
from askonce.client.errors import AskonceError
from askonce.protocol.fields import MAX_REQUEST_BYTES

_STDIN = ("-", "/dev/stdin", "/dev/fd/0")
_SUFFIX_BLOCKS = {"diff": "diff", "patch": "diff", "log": "logs"}


class FileChanged(AskonceError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"{click.format_filename(path)} has changed since the question was asked, so nothing ran. "
            "Put it back and run again, or ask under another key."
        )


class Shown:
    def __init__(self) -> None:
        self._digests: list[tuple[str, str]] = []
        #: A copy of standard input, if that was shown.
        self.stdin: IO[bytes] | None = None

    def block(self, path: str, block_type: str | None) -> dict[str, Any]:
        """The context block that shows a file. With no `block_type`, its suffix decides."""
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
        # A stray byte is shown as its escape: it should not hold up a deploy, nor vanish from a review.
        text, suffix = data.decode("utf-8-sig", "backslashreplace"), file.suffix.lower().removeprefix(".")
        block = {
            "type": block_type or _SUFFIX_BLOCKS.get(suffix, "code"),
            "content": click.unstyle(text) if block_type == "logs" else text,
            "title": click.format_filename(file.name) if is_named else None,
        }
        return block | {"language": suffix} if suffix and block["type"] == "code" else block

    def pin(self, path: str) -> tuple[str, str]:
        """Its name and digest."""
        self._digests.append((path, found := digest(path)))
        return name_of(path), found

    def require_unchanged(self) -> None:
        for path, then in self._digests:
            if not os.path.exists(path) or digest(path) != then:
                raise FileChanged(path)


def read_bytes(path: str) -> bytes:
    """A text file's, if it fits in a request."""
    name = "Standard input" if path == "-" else click.format_filename(path)
    try:
        with click.open_file(path, "rb") as file:
            data = cast(BinaryIO, file).read(MAX_REQUEST_BYTES + 1)
    except OSError as error:
        raise click.UsageError(f"{name} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_REQUEST_BYTES:
        raise click.UsageError(
            f"{name} is over the limit of {MAX_REQUEST_BYTES // 1024} KiB; show part, and --pin the whole."
        )
    if b"\0" in data:
        raise click.UsageError(f"{name} is binary or UTF-16; show it as UTF-8 text, or --pin it.")
    return data
