"""The auditor's own check, of a chain that was sealed by servers which were being killed."""

import json
import subprocess


def the_audit_record_verifies(servers, folder):
    """Against every checkpoint that a server logged. It gives the faults found."""
    server, export, keys = servers[0], folder / "audit.jsonl", folder / "keys.json"
    keys.write_text(json.dumps(server.admin("list-receipt-keys")))
    with export.open("wb") as file:
        subprocess.run([*server.program, "admin", "audit"], env=server.environ, stdout=file, check=True)
    logs = [f"--checkpoints={one.log}" for one in servers]
    command = [*server.program, "audit", "verify", export, "--keys", keys, *logs, "--json"]
    findings = json.loads(subprocess.run(command, env=server.environ, stdout=subprocess.PIPE).stdout)
    return findings["faults"] if findings["entries"] else ["the export is empty"]
