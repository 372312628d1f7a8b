"""New Actions and whole gates, beside the nearest work in Alerta and DBOS, all on one PostgreSQL."""

import json
from dataclasses import replace
from pathlib import Path

from bench import wrk
from bench.environment import install, serving
from bench.server.rig import Rig

ALERT = {
    "resource": "prod-{n}",
    "event": "Ship",
    "environment": "Production",
    "service": ["ci"],
    "text": "Ship?",
}


# Gunicorn's advice for two cores: five workers.
ALERTA = "gunicorn alerta:create_app() --workers 5 --preload --log-level error --bind 127.0.0.1:{}"
DBOS = "uvicorn bench.server.dbos_app:app --log-level error --no-access-log --port {}"


def main(options):
    with Rig() as rig:
        askonce = rig.askonce(rig.database_url("postgresql"))
        creates, gates = askonce.creates(), askonce.gates()
        body = json.dumps(ALERT).encode()
        alerts = wrk.Load("POST", "/alert", {"Content-Type": "application/json"}, body, status=201)
        peers = {"Alerta": (alerts, ALERTA), "DBOS": (replace(creates, contains='"open"'), DBOS)}
        print("\npostgresql, 64 connections: new Actions")
        compare(rig, askonce, creates, peers, options.rounds, 2 * options.seconds)
        # Longer, since the gates that are under way at the end do not count, and that costs the slower more.
        print("\npostgresql, 64 connections: whole gates, with the latency of one step")
        compare(rig, askonce, gates, {"DBOS": (gates, DBOS)}, options.rounds, 10 * options.seconds)


def compare(rig, askonce, own_load, peers, rounds, seconds):
    environment = install("server", Path(__file__).with_name("requirements.txt"))
    settings = rig.folder / "alertad.conf"
    settings.write_text("PLUGINS = []\nAUTH_REQUIRED = False\nLOG_LEVEL = 'ERROR'\n")
    results = {name: [] for name in ("askonce", *peers)}
    for _ in range(rounds):
        results["askonce"].append(wrk.run(own_load, port=askonce.port, connections=64, seconds=seconds))
        # Each peer starts afresh, so that workflows waiting in DBOS slow neither it nor the others.
        for name, (load, command) in peers.items():
            variables = {
                "DATABASE_URL": rig.database_url("postgresql"),
                "ALERTA_SVR_CONF_FILE": str(settings),
            }
            with serving(environment, command, **variables) as port:
                wrk.run(load, port=port, connections=4, seconds=1)
                results[name].append(wrk.run(load, port=port, connections=64, seconds=seconds))
    medians = {name: wrk.median(measured) for name, measured in results.items()}
    for name, result in medians.items():
        print(f"  {name:8} {result}")
    print(
        f"  askonce / faster peer: {medians['askonce'].rate / max(medians[one].rate for one in peers):.1f}x"
    )
