"""Keeping a nearly full disk usable for admins. PostgreSQL's disk is out of sight, so this is for SQLite.

Sources stop asking while there is still room to finish what is open. Should the disk fill all the same, a
file that holds nothing gives up its space, a piece for each change that an admin makes.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from shutil import disk_usage

from askonce.db.sqlite import LOG_BYTES

# All that is in the log may still have to be copied into the database.
_LOW_BYTES = LOG_BYTES + 16 * 1024 * 1024
_RESERVE_BYTES = 8 * 1024 * 1024
_PIECE_BYTES = 256 * 1024

log = logging.getLogger(__name__)


class Reserve:
    def __init__(self, sqlite_path: Path | None) -> None:
        self._path = sqlite_path and sqlite_path.with_name(f"{sqlite_path.name}-reserve")

    def is_disk_low(self) -> bool:
        return self._path is not None and disk_usage(self._path.parent).free < _LOW_BYTES

    def make_room(self) -> None:
        with suppress(OSError):  # There is no reserve; the write that follows says what is wrong.
            if self._path and disk_usage(self._path.parent).free < _PIECE_BYTES // 2:
                os.truncate(self._path, max(self._path.stat().st_size - _PIECE_BYTES, 0))

    def refill(self) -> None:
        if self._path is None or self.is_disk_low():
            return
        try:
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                # Random, since a file system may store zeros in no space.
                file.write(os.urandom(max(_RESERVE_BYTES - file.tell(), 0)))
        except OSError as error:
            log.warning("Cannot set disk space aside for admins: %s", error)
