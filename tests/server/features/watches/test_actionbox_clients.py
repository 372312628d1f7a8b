"""ActionBox's own SDK and CLI, unchanged. Both default to a hosted service, so every use sets the URL."""

import json
import subprocess
import sys
from pathlib import Path

import actionbox

from tests.support.server import data
from tests.support.watches import ALL


def test_the_sdk_keeps_a_watch_and_sends_every_signal(server, source):
    watches = actionbox.Actionbox(source.secret, base_url=server.url).watches
    made = watches.create(
        source_id=source.id,
        name="Nightly backup",
        schedule_type="cron",
        cron_expression="0 2 * * *",
        timezone="Europe/Berlin",
        grace_seconds=900,
        max_runtime_seconds=3600,
        priority="high",
        runbook_url="https://wiki.example/backup",
        signal_method="any",
    )
    statuses = [made.status]
    for signal in ("ping", "start", "fail", "success"):
        actionbox.send_heartbeat(made.heartbeat_url, signal)
        statuses += [watch.status for watch in watches.list()]
    assert statuses == ["new", "healthy", "healthy", "down", "healthy"]
    assert (watches.pause(made.id).status, watches.resume(made.id).status) == ("paused", "healthy")
    actionbox.send_heartbeat(watches.rotate_token(made.id).heartbeat_url)
    watches.archive(made.id)
    assert watches.list() == []


def test_the_cli_keeps_watches_and_runs_a_command_under_one(server, source, tmp_path):
    def cli(*arguments, status=0):
        environ = {"ACTIONBOX_API_URL": server.url, "ACTIONBOX_TOKEN": source.secret, "HOME": str(tmp_path)}
        command = [Path(sys.executable).with_name("actionbox"), *arguments]
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=60)
        assert (done.returncode, "warning" in done.stderr.lower()) == (status, False), (
            done.stdout + done.stderr
        )
        return done.stdout

    assert "/hb/hb_" in cli("watch", "create", "hourly")
    flags = ["--schedule", "cron", "--cron", "0 2 * * *", "--timezone", "Asia/Tokyo", "--grace", "15m"]
    made = json.loads(cli("watch", "create", "nightly", *flags, "--max-runtime", "1h", "--json"))
    made = made.get("data", made)
    cli("run", "--watch-url", made["heartbeat_url"], "--", sys.executable, "-c", "exit(3)", status=3)
    assert "down" in cli("watch", "list")
    cli("run", "--watch-url", made["heartbeat_url"], "--", sys.executable, "-c", "pass")
    path = f"{ALL}/{made['id']}"
    assert [run["result"] for run in data(source.get(f"{path}/history"))] == ["success", "failed"]
    for step, status in [("pause", "paused"), ("resume", "healthy")]:
        cli("watch", step, made["id"])
        assert data(source.get(path))["status"] == status
    assert "/hb/hb_" in cli("watch", "rotate-token", made["id"])
    cli("watch", "archive", made["id"])
    assert "nightly" not in cli("watch", "list", "--json")
