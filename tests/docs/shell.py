"""Running a page's shell and JavaScript examples as a reader would."""

import os
import shlex
import subprocess
from pathlib import Path

from tests.support.examples import ROOT
from tests.support.programs import require


def sh(script, **variables):
    """What it prints. Any line that fails, fails the test."""
    environ = os.environ | {"no_proxy": "*"} | variables
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], env=environ, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def program(name, script):
    """Stands in for one of the reader's own."""
    Path(name).write_text(f"#!/bin/sh\n{script}\n")
    Path(name).chmod(0o755)


def js(script):
    """With a `client` at hand."""
    start = f'import {{ Client }} from "{ROOT}/clients/js/index.js"; const client = new Client();'
    command = [require("node", "nodejs"), "--input-type=module", "--eval", start + script]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def made(line):
    """The words of the command in which a `make` line ends. Nothing is run or installed."""
    command = [
        require("make", "make"),
        "--dry-run",
        "--no-print-directory",
        *shlex.split(line, comments=True)[1:],
    ]
    # An outer `make test ARGS=…` would hand its variables down.
    printed = subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)
    return shlex.split(printed.splitlines()[-1])
