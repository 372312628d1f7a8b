"""Finding, starting and waiting for the real programs that tests run against."""

import os
import shutil
import socket
import time

import pytest


def require(name, package, *, also_in=()):
    """The path of a program. Without it the test is skipped, or fails where no skip is allowed."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, also_in), os.environ["PATH"], "/usr/sbin"]))
    if not found:
        pytest.skip(f"{name} is not installed: apt-get install {package}")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, *, seconds=30):
    """Poll until `check()` is true, and return its value. The limit only ends a failing test."""
    give_up_at = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < give_up_at, f"still not true after {seconds} s"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
