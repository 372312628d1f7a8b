"""Whether a command can start, found out before anybody is asked, so that no approval is spent on it."""

import codecs
import os
import re
import shutil

import click

#: Linux reads no more of a `#!` line than this.
_HEAD_BYTES = 256
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
#: GNU make puts its one-letter flags first, in one word with no dash. Others write `-n`.
_DRY_RUN = re.compile(r"^[A-Za-z]*[nqt][A-Za-z]*( |$)|(^| )-[nqt]( |$)")


def require_real_run() -> None:
    """Make runs a line with `$(MAKE)` even under -n, -t or -q, and the make within then does nothing."""
    flags, _, _variables = os.environ.get("MAKEFLAGS", "").partition(" -- ")
    if _DRY_RUN.search(flags):
        raise click.UsageError(
            "This is a dry run of make (see MAKEFLAGS), so nothing was asked. "
            "It would spend an approval, and record work that was not done."
        )


def require_runnable(program: str) -> None:
    if not (path := shutil.which(program)):
        hint = " For a shell command line, use: -- sh -c '...'" if " " in program else ""
        raise click.UsageError(f"{program!r} is not found, or is not executable.{hint}")
    if os.access(path, os.R_OK):  # Only a binary can run without being readable.
        with open(path, "rb") as file:
            if fault := _fault(file.read(_HEAD_BYTES)):
                raise click.UsageError(f"{program!r} cannot be started: {fault}.")


def _fault(head: bytes) -> str | None:
    if head.startswith(_BYTE_ORDER_MARKS):
        return "it begins with a byte order mark; save it as UTF-8 without one"
    if head.startswith((b"#\0", b"\0#")):
        return "it is UTF-16; save it as UTF-8"
    if not head.startswith(b"#!"):  # A binary holds a NUL, and text does not.
        return None if b"\0" in head else "it does not begin with a line such as #!/bin/sh"
    line = head[2:].partition(b"\n")[0]
    if b"\r" in line:
        return "its lines end in a carriage return, as on Windows; save it with LF line endings"
    interpreter, *arguments = [os.fsdecode(word) for word in line.split()] or [""]
    if not shutil.which(os.path.abspath(interpreter)):
        return f"its #! line names {interpreter!r}, which is not found"
    if os.path.basename(interpreter) == "env" and len(arguments) == 1 and arguments[0][0] != "-":
        return None if shutil.which(arguments[0]) else f"it needs {arguments[0]!r}, which is not on the PATH"
    return None
