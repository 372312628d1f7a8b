"""New Actions beside the nearest work in Alerta and DBOS, all on one PostgreSQL."""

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


def main(options):
    environment = install("server", Path(__file__).with_name("requirements.txt"))
    with Rig() as rig:
        askonce = rig.askonce(rig.database_url("postgresql"))
        settings = rig.folder / "alertad.conf"
        settings.write_text("PLUGINS = []\nAUTH_REQUIRED = False\nLOG_LEVEL = 'ERROR'\n")
        # Gunicorn's advice for two cores: five workers.
        alerta = "gunicorn alerta:create_app() --workers 5 --preload --log-level error --bind 127.0.0.1:{}"
        dbos = "uvicorn bench.server.dbos_app:app --log-level error --no-access-log --port {}"
        peers = {
            "Alerta": (
                wrk.Load(
                    "POST",
                    "/alert",
                    {"Content-Type": "application/json"},
                    json.dumps(ALERT).encode(),
                    status=201,
                ),
                alerta,
            ),
            "DBOS": (replace(askonce.creates(), contains='"open"'), dbos),
        }
        results = {name: [] for name in ("askonce", *peers)}
        timing = {"connections": 64, "seconds": 2 * options.seconds}
        for _ in range(options.rounds):
            results["askonce"].append(wrk.run(askonce.creates(), port=askonce.port, **timing))
            # Each peer starts afresh, so that workflows waiting in DBOS slow neither it nor the others.
            for name, (load, command) in peers.items():
                variables = {
                    "DATABASE_URL": rig.database_url("postgresql"),
                    "ALERTA_SVR_CONF_FILE": str(settings),
                }
                with serving(environment, command, **variables) as port:
                    wrk.run(load, port=port, connections=4, seconds=1)
                    results[name].append(wrk.run(load, port=port, **timing))

    medians = {name: wrk.median(measured) for name, measured in results.items()}
    print("\npostgresql, 64 connections, beside the peers")
    for name, result in medians.items():
        print(f"  {name:8} {result}")
    print(
        f"  askonce / faster peer: {medians['askonce'].rate / max(medians[name].rate for name in peers):.1f}x"
    )
