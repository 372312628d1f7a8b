"""What a command line means beyond its words: the files that it names, and the folder that it runs in.

They are kept in the gate's metadata, and so are no part of the work that the key stands for: finished work
is still finished once its script has been edited.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from askonce.cli.pins import digest
from askonce.cli.shown import FileChanged
from askonce.client.errors import AskonceError
from askonce.protocol.responses import Action

_FILES, _FOLDER, _IN_CHECKOUT = "command_files", "command_folder", "command_folder_in_checkout"


class FolderChanged(AskonceError):
    def __init__(self, then: str, now: str) -> None:
        super().__init__(
            f"The question was asked in the folder {then!r}, and this is {now!r}, so nothing ran. "
            "Run it there or, if the folder is no matter, add: --may-change ."
        )


class Surroundings:
    def __init__(self, command: Sequence[str], may_change: Iterable[str]) -> None:
        free = set(map(os.path.abspath, may_change))
        self._is_folder_free = os.getcwd() in free
        self._paths = {
            click.format_filename(path): path for path in _paths(command) if os.path.abspath(path) not in free
        }

    def metadata(self) -> dict[str, Any]:
        files = {name: found for name, path in self._paths.items() if (found := _digest(path))}
        return _folder() | ({_FILES: files} if files else {})

    def require_as_asked(self, action: Action) -> None:
        """An earlier run may have asked, on another machine."""
        then, now = action.metadata, _folder()
        name = _IN_CHECKOUT if _IN_CHECKOUT in then and _IN_CHECKOUT in now else _FOLDER
        if then.get(name, now[name]) != now[name] and not self._is_folder_free:
            raise FolderChanged(then[name], now[name])
        for name, path in self._paths.items():
            if (asked := then.get(_FILES, {}).get(name)) and asked != _digest(path):
                raise FileChanged(path, may_be_meant=True)


def _paths(command: Sequence[str]) -> Iterator[str]:
    """Every word that might name a file. A program without a slash is found on the PATH, not here."""
    for word in command[os.sep not in command[0] :]:
        yield from filter(None, [word, word.partition("=")[2]])


def _digest(path: str) -> str | None:
    """`/dev/stdin` may lead to a file, but is not read twice."""
    is_file = os.path.isfile(path) and os.access(path, os.R_OK) and not path.startswith("/dev/")
    return digest(path) if is_file else None


def _folder() -> dict[str, str]:
    """Without what differs between two runners: where each keeps its checkout."""
    here = Path.cwd()
    names = {_FOLDER: here.name}
    if root := next((one for one in (here, *here.parents) if os.path.exists(one / ".git")), None):
        names[_IN_CHECKOUT] = str(here.relative_to(root))
    return {key: click.format_filename(name) for key, name in names.items()}
