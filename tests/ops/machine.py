"""A machine in a temporary folder, on which the lines of the deployment page can be typed.

Files, the server and its admin commands are real. What needs root, systemd or a container engine is played
here, from the unit, the Dockerfile and the Compose file. No other program can be started, and every
absolute path leads into the folder.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from argparse import REMAINDER, ArgumentParser
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.support.examples import ROOT
from tests.support.programs import require
from tests.support.server import ServerProcess

_REAL = ("chmod", "cp", "install", "touch", "openssl")
_ASKONCE = Path(sys.executable).with_name("askonce")


class Machine(ExitStack):
    def __init__(self, root, new_postgres=None):
        super().__init__()
        self.root, self.clone, self._new_postgres = root, root / "clone", new_postgres
        self._users, self._images, self._containers = set(), {}, {}
        shutil.copytree(ROOT / "deploy", self.clone / "deploy")
        for folder in ("bin", "etc/systemd/system"):
            (root / folder).mkdir(parents=True)
        for name in _REAL:
            (root / "bin" / name).symlink_to(require(name, "openssl" if name == "openssl" else "coreutils"))

    def type(self, script):
        """What the last line prints."""
        played = {
            "python3 -m venv": lambda folder: Path(folder, "bin").mkdir(parents=True),
            f"{self.root}/opt/askonce/bin/pip install": self._pip_install,
            "useradd": self._useradd,
            "systemctl enable --now": self._start_unit,
            "systemd-run": self._systemd_run,
            "docker build --tag": self._docker_build,
            "docker run": self._docker_run,
            "docker compose up --detach --build": self._compose_up,
            "docker compose exec": self._exec,
            "docker exec": self._exec,
        }
        for line in self._inside(script).replace("\\\n", " ").splitlines():
            if start := next(filter(line.startswith, played), None):
                printed = played[start](*shlex.split(line.removeprefix(start)))
            else:
                printed = self._run(["/bin/sh", "-ec", line], {"PATH": str(self.root / "bin")})
        return printed

    def _inside(self, text):
        return re.sub(r"(?<![\w/.])/(?!dev/null|/)(?=\w)", f"{self.root}/", text)

    def _run(self, command, environ):
        done = subprocess.run(command, env=environ, cwd=self.clone, capture_output=True, text=True)
        assert done.returncode == 0, (command, done.stderr)
        return done.stdout

    def _serve(self, command, environ):
        at = command.index("serve")
        arguments = [word.replace("0.0.0.0", "127.0.0.1") for word in command[at + 1 :]]
        self.server = ServerProcess(self.root / "server", *arguments, program=command[:at])
        self.server.environ = environ
        self.enter_context(self.server)

    def _pip_install(self, *words):
        """tests/test_install.py installs for real. This lends the tests' own installation."""
        given = _parse(words, "--constraint", "project")
        folder, extra = re.fullmatch(r"(.+)\[(\w+)]", given.project).groups()
        project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        assert extra in project["optional-dependencies"]
        assert (ROOT / given.constraint).is_file()
        (self.root / "opt/askonce/bin/askonce").symlink_to(_ASKONCE)

    def _useradd(self, *words):
        self._users.add(_parse(words, "--home-dir", "--shell", "name", flags=["--system"]).name)

    def _start_unit(self, name):
        unit = _assignments(self._inside((self.root / f"etc/systemd/system/{name}.service").read_text()))
        assert unit["User"] in self._users
        (self.root / "var/lib" / unit["StateDirectory"]).mkdir(parents=True)
        from_file = Path(unit["EnvironmentFile"].removeprefix("-")).read_text()
        self._serve(shlex.split(unit["ExecStart"]), _assignments(f"{unit['Environment']}\n{from_file}"))

    def _systemd_run(self, *words):
        given = _parse(words, "--uid", "--setenv", "--property", "...", flags=["--pty", "--wait"])
        assert given.uid in self._users
        from_file = Path(_assignments(given.property)["EnvironmentFile"]).read_text()
        return self._run(given.command, _assignments(f"{given.setenv}\n{from_file}"))

    def _docker_build(self, tag, folder):
        text = (ROOT / folder / "Dockerfile").read_text()
        sent = re.findall(r"^!(.*)", (ROOT / folder / ".dockerignore").read_text(), re.M)
        for name in " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", text, re.M)).split():
            assert (name in sent, (ROOT / folder / name).exists()) == (True, True), name
        self._images[tag] = dict(re.findall(r"^([A-Z]+) (.*)", text, re.M))

    def _docker_run(self, *words):
        given = _parse(
            words, "--name", "--stop-timeout", "--publish", "--volume", "image", flags=["--detach"]
        )
        self._start_container(given.name, given.image, given.publish, given.volume, {})

    def _compose_up(self):
        def filled(reference):
            name, how, otherwise = reference.groups()
            assert name in dotenv or how == "-", f"{name}: {otherwise}"
            return dotenv.get(name, otherwise)

        dotenv = _assignments((self.clone / ".env").read_text())
        text = re.sub(r"\${(\w+):([-?])(.*?)}", filled, (ROOT / "compose.yaml").read_text())
        services = yaml.safe_load(text)["services"]
        service, postgres = services["askonce"], services["postgres"]["environment"]
        environ, user = dotenv | service["environment"], postgres["POSTGRES_USER"]
        assert environ["ASKONCE_DATABASE_URL"] == f"postgresql://{user}@postgres/{user}"
        assert environ["PGPASSWORD"] == postgres["POSTGRES_PASSWORD"]
        environ["ASKONCE_DATABASE_URL"] = self._new_postgres()
        self._docker_build("built", service["build"])
        [port], [volume] = service["ports"], service["volumes"]
        self._start_container("askonce", "built", port, self._inside(volume), environ)

    def _start_container(self, name, tag, port, volume, environ):
        image = self._images[tag]
        environ = _assignments(self._inside(image["ENV"]).replace(" ", "\n")) | environ
        assert port.rpartition(":")[2] == image["EXPOSE"]
        assert volume.partition(":")[2] == environ["ASKONCE_DATA"]
        self._containers[name] = environ | {"PATH": str(_ASKONCE.parent)}
        self._serve(json.loads(image["ENTRYPOINT"]) + json.loads(image["CMD"]), self._containers[name])

    def _exec(self, name, *command):
        return self._run(command, self._containers[name])


def _assignments(text):
    return dict(re.findall(r"^(\w+)=(.*)", text, re.M))


def _parse(words, *names, flags=()):
    """Any option that is not named fails the test. `...` is the command that follows them."""
    parser = ArgumentParser(allow_abbrev=False)
    for flag in flags:
        parser.add_argument(flag, action="store_true")
    for name in names:
        parser.add_argument("command", nargs=REMAINDER) if name == "..." else parser.add_argument(name)
    return parser.parse_args(words)
