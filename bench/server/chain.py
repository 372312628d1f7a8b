"""What the audit chain costs creates, and how long a million entries take to verify."""

import os
import subprocess
import sys
import time
from collections import defaultdict

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from askonce.protocol import chain
from askonce.protocol.admin import AuditEntry
from askonce.protocol.canonical import content_fingerprint
from askonce.protocol.chain import Ending
from askonce.protocol.receipts import KeySet, PublicKey, base64url
from askonce.server.core.callers import SYSTEM
from bench import wrk
from bench.server.rig import Deployment, Rig
from tests.support.server import ServerProcess, data

ENTRIES = int(os.environ.get("ENTRIES", "1000000"))
_GATES_A_BLOCK = 2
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
            print(f"{engine}: {chained:,.0f} creates a second, {chained / without:.0%} of {without:,.0f}")
    if ENTRIES:
        _verify_many()


def _verify_many():
    """The entries of one real gate, repeated under new ids and with new subjects, and sealed here."""
    with Rig() as rig:
        askonce = rig.askonce(rig.database_url("sqlite"))
        action = askonce.source.gate("a", subject={"command": "./deploy.sh --build 42"})["action"]
        data(askonce.person.decide(action, "approve"))
        data(askonce.source.claim(action))
        data(askonce.source.report(action, worker_id="worker-1"))
        lines = askonce.server.person("--admin").get("/v1/admin/audit").content.splitlines()
        entries = [msgspec.json.decode(line, type=AuditEntry) for line in lines]
        export, keys, key = (
            rig.folder / "export.jsonl",
            rig.folder / "keys.json",
            Ed25519PrivateKey.generate(),
        )
        public = PublicKey(kid="bench", x=base64url(key.public_key().public_bytes_raw()))
        keys.write_bytes(msgspec.json.encode(KeySet([public])))
        with export.open("wb") as file:
            ending = msgspec.convert(entries[-1].data, Ending)
            file.writelines(_export([one for one in entries if one.action_id], ending.statement, key))
        command = [sys.executable, "-m", "askonce", "audit", "verify", export, "--keys", keys]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        assert status == 0
        seconds, busy = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        size, memory = export.stat().st_size / 1e6, usage.ru_maxrss / 1024
        print(f"{size:,.0f} MB in {seconds:.1f} s ({busy:.1f} s of CPU), in {memory:.0f} MiB")


def _export(steps, statement, key):
    def line(kind, said):
        entry = AuditEntry(id=kind, at=steps[0].at, type=kind, actor=SYSTEM, data=msgspec.to_builtins(said))
        return msgspec.json.encode(entry) + b"\n"

    last_hash, count = "", ENTRIES // len(steps) // _GATES_A_BLOCK
    for number in range(count):
        links = ""
        for gate in range(number * _GATES_A_BLOCK, (number + 1) * _GATES_A_BLOCK):
            content = replace(steps[0].content, subject={"command": f"./deploy.sh --build {gate}"})
            same = {
                "action_id": f"act_{gate:030x}",
                "content": content,
                "content_fingerprint": content_fingerprint(content),
            }
            for sequence, step in enumerate(steps, 1):
                entry = replace(step, id=f"evt_{gate:030x}_{sequence}", **same)
                links += chain.link_of(entry).line()
                yield msgspec.json.encode(entry) + b"\n"
        block = chain.Block(
            number=number,
            previous_hash=last_hash,
            sealed_at_ms=statement.made_at_ms,
            links_hash=chain.hash_of_links(links),
            earliest_ms=0,
            latest_so_far_ms=statement.made_at_ms,
            has_retirements=False,
            follows_break=False,
        )
        last_hash = block.hash
        yield line("chain.block", chain.ExportedBlock(block, links))
    statement = replace(statement, complete_to=count, last_hash=last_hash)
    yield line("chain.end", Ending(statement, key.sign(statement.message()).hex()))
