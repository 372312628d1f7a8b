"""The code of 0.1.0, taken from the repository's history, to run as a program beside today's.

    subprocess.run([*released.python(), "-c", "import askonce; …"])
    ServerProcess(folder, program=released.askonce())

It uses the libraries that are installed now, and reports the installed version as its own.
"""

import atexit
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from io import BytesIO
from pathlib import Path

import pytest

from tests.support.programs import require

COMMIT = "4a07d7a"


def python():
    """The command for a Python in which `askonce` is 0.1.0."""
    return "env", f"PYTHONPATH={tree() / 'src'}", sys.executable


def askonce():
    """The command for 0.1.0's `askonce`."""
    return *python(), "-m", "askonce"


@cache
def tree():
    """A folder with 0.1.0's `src`, `clients` and `actions`. Without the history, the test is skipped."""
    command = [require("git", "git"), "archive", COMMIT, "src", "clients", "actions"]
    archived = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archived.returncode:
        pytest.skip(f"0.1.0 is not in this folder's history: {archived.stderr.decode().strip()}")
    folder = Path(tempfile.mkdtemp(prefix="askonce-0.1.0-"))
    atexit.register(shutil.rmtree, folder)
    with tarfile.open(fileobj=BytesIO(archived.stdout)) as archive:
        archive.extractall(folder)
    return folder
