"""Decisions and gates with one ES256 signature, beside unsigned ones. The server is in this process."""

import statistics
import subprocess
import sys
import uuid
from collections import defaultdict
from functools import partial
from pathlib import Path

import msgspec

from askonce import Client
from askonce.protocol.signatures import challenge
from askonce.server.embedded import EmbeddedServer
from bench.server.rig import Rig
from bench.server.timing import elapsed_ms
from tests.support.reviewers import Reviewer, keys_file, statement
from tests.support.server import data, new_source

DIFFS = {"small": "+ one line\n", "with a 400 KB diff": "+ one of many lines\n" * 20_000}


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            variables = {"ASKONCE_DATABASE_URL": rig.database_url(engine)}
            server = rig.enter_context(EmbeddedServer(rig.folder / "data", variables))
            source, reviewer = new_source(server), Reviewer(server)
            keys = keys_file(rig.folder / "reviewers.json", reviewer)
            taken = defaultdict(lambda: ([], []))
            for _ in range(7 * options.rounds):
                for is_signed in (False, True):
                    for name, call in _steps(source, reviewer, keys if is_signed else None):
                        taken[name][is_signed].append(elapsed_ms(call))
            print(f"\n{engine}, one call at a time: unsigned, then signed")
            for name, both in taken.items():
                print(f"  {name:40}", *(f"{statistics.median(each):7.1f} ms" for each in both))


def _steps(source, reviewer, keys):
    """Named calls to time, each once the one before has been made. With `keys`, all is signed and checked."""

    def approval(action):
        signed = {"signature": reviewer.device.get(challenge(statement(action)))} if keys else {}
        return lambda: data(reviewer.person.decide(msgspec.to_builtins(action), "approve", **signed))

    with Client(source.url, source.secret, reviewer_keys=keys) as client:

        def gate(asked):
            with client.gate(**asked):
                pass

        for size, diff in DIFFS.items():
            asked = {
                "title": "Ship?",
                "key": uuid.uuid4().hex,
                "context": [{"type": "diff", "content": diff}],
            }
            yield f"decision, {size}", approval(client.request(**asked).action)
            yield f"SDK gate, {size}", partial(gate, asked)

        key = uuid.uuid4().hex
        command = [Path(sys.executable).with_name("askonce"), "gate", "Ship?", "--key", key]
        command += ["--reviewer-keys", keys] if keys else []
        environment = {"ASKONCE_URL": source.url, "ASKONCE_KEY": source.secret}
        run = partial(subprocess.run, env=environment, capture_output=True)
        run([*command, "--timeout", "0", "--", "/bin/true"])
        approval(client.status(key).action)()
        yield "CLI gate", partial(run, [*command, "--", "/bin/true"], check=True)
