"""Digests of files and folders, by which a gate knows that what it runs is what it asked about."""

import os
from collections.abc import Iterator
from hashlib import file_digest, sha256
from pathlib import Path

import click


def digest(path: str) -> str:
    """A file's SHA-256. For a folder, that of its files' names and digests.

    Times, permissions, empty folders and `.git` are left out: they differ between two checkouts, and do not
    survive as a CI job's artifacts. Links are followed, since what they lead to is what a command reads.
    """
    root = Path(path)
    try:
        if not root.is_dir():
            return f"sha256:{_of_file(root)}"
        listing = sha256()
        for file in _files(root, {root.resolve()}):
            content = _of_file(file) if file.is_file() else file.is_symlink() and os.readlink(file)
            listing.update(os.fsencode(f"{file.relative_to(root)}\0{content}\0"))
        return f"folder-sha256:{listing.hexdigest()}"
    except OSError as error:
        name = click.format_filename(error.filename or path)
        raise click.UsageError(f"{name} cannot be read: {error.strerror}.") from None


def name_of(path: str) -> str:
    """The same however it was typed, and wherever a runner keeps its checkout."""
    whole, here = Path(os.path.abspath(path)), Path.cwd()
    if os.path.isabs(path) and not whole.is_relative_to(here):
        return click.format_filename(whole)
    return click.format_filename(os.path.relpath(whole))


def _of_file(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise click.UsageError(f"{click.format_filename(path)} is a pipe or a device; save it to a file.")
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _files(folder: Path, entered: set[Path]) -> Iterator[Path]:
    """A link to a folder that was entered before counts as a file, which ends any loop."""
    for entry in sorted(folder.iterdir()):
        if entry.name == ".git":
            continue
        if entry.is_dir() and not (entry.is_symlink() and entry.resolve() in entered):
            entered.add(entry.resolve())
            yield from _files(entry, entered)
        else:
            yield entry
