"""What a command line means beyond its words: the files that it names, and the folder that it runs in.

They are kept in the gate's metadata, and so are no part of the work that the key stands for: finished work
is still finished once its script has been edited.
"""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from hashlib import pbkdf2_hmac
from pathlib import Path
from typing import Any

import click

from askonce.cli.command_files import command_files, expanded
from askonce.cli.pins import digest
from askonce.cli.shown import FileChanged
from askonce.client.errors import AskonceError
from askonce.protocol.responses import Action

_FILES, _FOLDER, _IN_CHECKOUT = "command_files", "command_folder", "command_folder_in_checkout"
_SMALL_BYTES = 128


class FolderChanged(AskonceError):
    def __init__(self, then: str, now: str) -> None:
        super().__init__(
            f"The question was asked in the folder {then!r}, and this is {now!r}, so nothing ran. "
            "Run it there or, if the folder is no matter, add: --may-change ."
        )


class Surroundings:
    def __init__(self, key: str, command: Sequence[str], may_change: Iterable[str]) -> None:
        # Expanded as the command's own paths are: no shell does it for the input of a CI step.
        free = {os.path.realpath(path) for path in map(expanded, may_change) if path}
        self._key, self._command, self._is_folder_free = key.strip(), command, os.getcwd() in free
        # `.` must not excuse every file, and nor must what is left of `$UNSET/*`.
        self._free = [one for one in free if not _covers(one, os.getcwd())]
        self._at_start = self._read()

    def metadata(self) -> dict[str, Any]:
        return _folder() | ({_FILES: self._at_start} if self._at_start else {})

    def to_sign(self) -> dict[str, Any]:
        """For the subject of a gate that does not trust the server, since no signature covers metadata."""
        here = _folder()
        folder = {} if self._is_folder_free else {_FOLDER: here.get(_IN_CHECKOUT, here[_FOLDER])}
        return folder | ({_FILES: self._at_start} if self._at_start else {})

    def require_as_asked(self, action: Action, *, read_again: bool = False) -> None:
        """As this run found them, whatever the server says; and as an earlier run did, if that asked."""
        then, now = action.metadata, _folder()
        name = _IN_CHECKOUT if _IN_CHECKOUT in then and _IN_CHECKOUT in now else _FOLDER
        if then.get(name, now[name]) != now[name] and not self._is_folder_free:
            raise FolderChanged(then[name], now[name])
        found = self._read() if read_again else self._at_start
        # Another client notes no folder, and says nothing of which files there were.
        asked = then.get(_FILES, {}) if _FOLDER in then else self._at_start
        # A new file is a change too: a GNUmakefile takes the Makefile's place. So is one that has gone.
        for name in found | self._at_start | asked:
            if not (asked.get(name) == self._at_start.get(name) == found.get(name) or self._is_free(name)):
                raise FileChanged(name, may_be_meant=True, is_new=name not in asked)

    def _read(self) -> dict[str, str]:
        names = (name for name in command_files(self._command) if not self._is_free(name))
        return {click.format_filename(name): _digest(expanded(name), self._key) for name in names}

    def _is_free(self, name: str) -> bool:
        path = os.path.realpath(expanded(name))
        return any(_covers(one, path) for one in self._free)


def _covers(folder_or_pattern: str, path: str) -> bool:
    return Path(path).is_relative_to(folder_or_pattern) or fnmatchcase(path, folder_or_pattern)


def _digest(path: str, salt: str) -> str:
    """Reviewers see it, and a very small file may be a password: `--vault-password-file .pass`."""
    found = digest(path)
    with open(path, "rb") as file:
        start = file.read(_SMALL_BYTES)
    return _slow_to_guess(found, salt) if len(start) < _SMALL_BYTES and start[:2] != b"#!" else found


@cache
def _slow_to_guess(found: str, salt: str) -> str:
    return f"pbkdf2:{pbkdf2_hmac('sha256', found.encode(), os.fsencode(salt), 100_000).hex()}"


def _folder() -> dict[str, str]:
    """Without what differs between two runners: where each keeps its checkout."""
    here = Path.cwd()
    names = {_FOLDER: here.name}
    if root := next((one for one in (here, *here.parents) if os.path.exists(one / ".git")), None):
        names[_IN_CHECKOUT] = str(here.relative_to(root))
    return {key: click.format_filename(name) for key, name in names.items()}
