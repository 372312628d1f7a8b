import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from askonce.cli import main
from tests.support.cli import cli_runner
from tests.support.sandbox import box, embedded, proxy  # noqa: F401


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """An empty folder to work in, with `askonce` on the PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def cli(box):  # noqa: F811
    """Runs a command in this process, with the Source's key unless given another."""

    def run(*arguments, key=box.key, input=None):
        return cli_runner().invoke(
            main, arguments, input=input, env={"ASKONCE_KEY": key}, catch_exceptions=False
        )

    return run


@pytest.fixture
def spawn():
    """Starts `askonce` as a real process, in a process group that is ended with the test."""
    started = []
    # A test run in the background ignores SIGINT, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)

    def start(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        started.append(subprocess.Popen(["askonce", *arguments], start_new_session=True, **options))
        return started[-1]

    yield start
    signal.signal(signal.SIGINT, before)
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with process:
            pass
