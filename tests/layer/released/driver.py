"""Runs `shop.py` in a process of its own, under whichever askonce a given Python has."""

import json
import subprocess
from operator import itemgetter
from pathlib import Path

HERE = Path(__file__).parent
#: The ways in which the shop can be called. Those that are transactional need a SQL store.
WAYS = [
    "asgi",
    "asgi multipart",
    "wsgi",
    "wsgi multipart",
    "plain",
    "dataclass",
    "pydantic",
    "typed",
    "method",
]
TRANSACTIONAL_WAYS = ["asgi transactional", "wsgi transactional", "transactional"]


def ways(store):
    return WAYS + (TRANSACTIONAL_WAYS if store.startswith(("sqlite", "postgresql")) else [])


class Shop:
    def __init__(self, python, label, runs_file):
        self.label, self.runs_file = label, runs_file
        runs_file.touch()
        command = [*python, HERE / "shop.py", label, runs_file]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        with self._process:
            self._process.kill()

    def start(self, calls):
        print(json.dumps(calls), file=self._process.stdin, flush=True)

    def outcomes(self):
        return json.loads(self._process.stdout.readline())

    def __call__(self, calls):
        self.start(calls)
        return self.outcomes()

    def runs(self, calls):
        """For each call, the runs of its key so far, by any shop that shares this one's file."""
        runs = [json.loads(line) for line in self.runs_file.read_text().split("\n")[:-1]]
        whose = itemgetter("store", "key", "user")
        return [[run for run in runs if whose(run) == whose({"user": "zoe"} | call)] for call in calls]
