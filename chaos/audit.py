"""The auditor's own check, of a chain that was sealed by servers which were being killed."""

import json
import subprocess


def keep_checkpoint(server, folder):
    """Servers log one only once a minute, and a short run is over before that."""
    _print_to(folder / "checkpoint.txt", server, "checkpoint")


def the_audit_record_verifies(servers, folder):
    """Against the checkpoint that was kept, and every one that a server logged. It gives the faults found."""
    server, export, keys = servers[0], folder / "audit.jsonl", folder / "keys.json"
    keys.write_text(json.dumps(server.admin("list-receipt-keys")))
    _print_to(export, server, "audit")
    kept = [f"--checkpoints={path}" for path in [folder / "checkpoint.txt", *(one.log for one in servers)]]
    command = [*server.program, "audit", "verify", export, "--keys", keys, *kept, "--json"]
    findings = json.loads(subprocess.run(command, env=server.environ, stdout=subprocess.PIPE).stdout)
    return findings["faults"] if findings["entries"] else ["the export is empty"]


def _print_to(path, server, command):
    with path.open("wb") as file:
        subprocess.run([*server.program, "admin", command], env=server.environ, stdout=file, check=True)
