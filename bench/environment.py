"""A benchmark's own virtual environment, so that peers never enter the project's, and servers run from it."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import eventually, free_port, is_listening

ROOT = Path(__file__).parents[1]


def install(name, requirements, *pip_arguments):
    """Make `.venv-bench-NAME`, unless nothing that it is made from has changed, and return its path."""
    environment = ROOT / f".venv-bench-{name}"
    arguments = ["-r", requirements, *pip_arguments]
    wanted = "\n".join([*map(str, arguments), *(a.read_text() for a in arguments if _is_file(a))])
    stamp = environment / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", *arguments], check=True)
        stamp.write_text(wanted)
    return environment


@contextmanager
def serving(environment, command, **settings):
    """Run one of the environment's programs and yield its port, which stands for `{}` in the command.

    `settings` are environment variables.
    """
    port = free_port()
    program, *arguments = command.format(port).split()
    process = subprocess.Popen(
        [environment / "bin" / program, *arguments], cwd=ROOT, env=os.environ | settings
    )
    try:
        eventually(lambda: process.poll() is not None or is_listening(port))
        if process.returncode is not None:
            raise SystemExit(f"{program} exited with status {process.returncode} before it listened.")
        yield port
    finally:
        process.terminate()
        try:
            process.wait(2)
        except subprocess.TimeoutExpired:  # Some peers leave a thread that never ends.
            process.kill()
            process.wait()


def _is_file(argument):
    return isinstance(argument, Path) and argument.is_file()
