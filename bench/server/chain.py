"""What the audit chain costs creates, and how long a million entries take to export and to verify."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict

from askonce.protocol.receipts import KEY_SET_PATH
from bench import wrk
from bench.server.rig import Deployment, Rig
from tests.support.server import ServerProcess, http

ENTRIES = int(os.environ.get("ENTRIES", "1000000"))
_UNCHAINED = """
from askonce.server.features import audit
audit.FEATURE.reactions.clear()
from askonce.cli import main
main()
"""


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            url = rig.database_url(engine)
            program = (sys.executable, "-c", _UNCHAINED)
            bare = rig.enter_context(
                ServerProcess(rig.folder / "data", program=program, ASKONCE_DATABASE_URL=url)
            )
            servers = {"without": Deployment(bare, url), "with": rig.askonce(rig.database_url(engine))}
            runs = defaultdict(list)
            for _ in range(options.rounds):
                for name, server in servers.items():
                    runs[name].append(
                        wrk.run(server.creates(), port=server.port, connections=64, seconds=options.seconds)
                    )
            without, chained = (wrk.median(runs[name]).rate for name in servers)
            print(
                f"{engine}: {chained:,.0f} new Actions a second, and {without:,.0f} with no chain ({chained / without:.0%})"
            )
    if ENTRIES:
        _verify_many()


def _verify_many():
    with Rig() as rig:
        askonce, made = rig.askonce(rig.database_url("sqlite")), 0
        while made < ENTRIES:
            made += wrk.run(askonce.creates(), port=askonce.port, connections=64, seconds=5).correct
        export, keys = rig.folder / "export.jsonl", rig.folder / "keys.json"
        keys.write_bytes(http().get(askonce.server.url + KEY_SET_PATH).content)
        command = [sys.executable, "-m", "askonce"]
        with export.open("wb") as file:
            _timed("export", [*command, "admin", "audit"], stdout=file, env=askonce.server.environ)
        with (rig.folder / "result").open("w+b") as file:
            _timed("verify", [*command, "audit", "verify", export, "--keys", keys, "--json"], stdout=file)
            file.seek(0)
            print(f"{json.load(file)['entries']:,} entries in {export.stat().st_size / 1e6:,.0f} MB")


def _timed(name, command, **options):
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, **options).pid, 0)
    assert status == 0
    seconds = time.perf_counter() - started
    print(
        f"{name}: {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MiB at most"
    )
