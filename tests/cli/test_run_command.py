"""`askonce run`, `askonce watch` and `askonce runs`."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import eventually, free_port
from tests.support.server import http


def under_watch(spawn, script, *options, **process):
    return spawn("run", "--watch", "backup", *options, "--", "sh", "-c", script, **process)


def test_it_makes_the_watch_in_the_machines_zone_and_passes_everything_through(box, spawn):
    script = "cat; head -c 300000 /dev/zero | tr '\\0' x; sleep 0.1; echo oops >&2; exit 3"
    environ = os.environ | {"TZ": "Asia/Tokyo"}
    process = under_watch(
        spawn, script, "--cron", "30 2 * * *", "--grace", "1 hour", stdin=subprocess.PIPE, env=environ
    )
    assert (*process.communicate("in "), process.returncode) == ("in " + "x" * 300_000, "oops\n", 3)
    watch, [run] = box.client.get_watch("backup"), box.client.watch_history("backup")
    assert (watch.timezone, watch.grace_seconds, watch.incident_kind) == ("Asia/Tokyo", 3600, "failed")
    assert (run.exit_status, run.output) == (3, "x" * 10_235 + "oops\n")

    process = under_watch(spawn, "echo dump; echo done >&2", "--capture", "stderr")
    assert (*process.communicate(), process.returncode) == ("dump\n", "done\n", 0)
    assert box.client.watch_history("backup")[0].output == "done\n"
    assert [action.status for action in box.actions()] == ["resolved"]


def test_a_signal_reaches_the_command_and_the_run_is_reported_as_failed(box, spawn):
    process = under_watch(spawn, "trap 'echo cleaned; exit 7' TERM; echo ready; sleep 60 & wait")
    assert process.stdout.readline() == "ready\n"
    eventually(lambda: [watch for watch in box.client.list_watches() if watch.running])
    process.send_signal(signal.SIGTERM)
    assert (process.communicate()[0], process.returncode) == ("cleaned\n", 7)
    [run] = box.client.watch_history("backup")
    assert (run.result, run.duration_ms is not None) == ("failed", True)


def test_the_command_runs_while_the_server_is_away(box, spawn):
    process = under_watch(spawn, "echo ran", "--url", f"http://127.0.0.1:{free_port()}")
    assert process.stdout.readline() == "ran\n"


@pytest.mark.parametrize("unusable", [{"ASKONCE_KEY": ""}, {"ASKONCE_URL": "nowhere"}])
def test_the_command_runs_with_no_usable_settings(box, spawn, unusable):
    process = under_watch(spawn, "echo ran; exit 4", env=os.environ | unusable)
    out, err = process.communicate()
    assert (out, process.returncode, "This run of backup" in err) == ("ran\n", 4, True)


def test_a_bad_schedule_stops_no_job_and_is_an_incident(box, spawn):
    process = under_watch(spawn, "echo ran", "--cron", "61 * * * *")
    out, err = process.communicate()
    assert (out, process.returncode, "bad minute" in err) == ("ran\n", 0, True)
    assert "bad minute" in box.actions()[0].context[1].content


def test_a_command_that_cannot_start_or_whose_output_is_lost_has_failed(box, spawn):
    assert spawn("run", "--watch", "backup", "./missing.sh").wait() == 127
    with open("/dev/full", "w") as full:
        assert under_watch(spawn, "echo dump", stdout=full).wait() == 1
    lost, missing = box.client.watch_history("backup")
    assert (lost.result, "No space left" in lost.output, "is not found" in missing.output) == (
        "failed",
        True,
        True,
    )


def test_a_daemon_that_the_command_leaves_holds_nothing_up_and_keeps_its_output(box, spawn):
    script = "echo 1; echo 2 >&2; echo 3; (until [ -e go ]; do sleep 0.05; done; echo late) &"
    with open("log", "w") as log:
        assert under_watch(spawn, script, stdout=log, stderr=log).wait() == 0
    Path("go").touch()
    eventually(lambda: Path("log").read_text() == "1\n2\n3\nlate\n")


def test_keeping_a_watch(box, cli):
    assert "--every, --cron or --on-calendar" in cli("watch", "create", "db/dump").stderr
    url = cli("watch", "create", "db/dump", "--every", "1h30m").stdout.strip()
    assert http().post(f"{url}/2").status_code == 204
    assert cli("watch", "list").stdout.splitlines()[1].split()[0] == "failed"
    for step, state in [("skip", "healthy"), ("pause", "paused"), ("resume", "healthy")]:
        assert f"State {state}" in " ".join(cli("watch", step, "db/dump").stdout.split())
    assert (
        "Mon 09:00 (UTC)"
        in cli("watch", "edit", "DB/dump", "--name", "dump", "--on-calendar", "Mon 09:00").stdout
    )
    cli("watch", "ping", "dump")
    assert [run["result"] for run in json.loads(cli("watch", "history", "dump", "--json").stdout)] == [
        "success",
        "failed",
    ]
    assert cli("watch", "rotate-token", "dump").stdout.strip() != url
    assert "archived" in cli("watch", "archive", "dump").stdout
    assert "no Watch named 'dump'" in cli("watch", "get", "dump").stderr


def test_following_a_run(box, cli, monkeypatch):
    cli("runs", "start", "build 7", "--title", "Release", "--stall-after", "10m")
    monkeypatch.setenv("ASKONCE_RUN", "build 7")
    box.reviewer.approves()
    assert cli("gate", "Ship?", "--key", "ship", "--", "true").exit_code == 0
    box.advance_clock(601)
    assert "stalled" in cli("runs", "list").stdout
    cli("runs", "progress", "build 7", "--stage", "test")
    cli("runs", "complete", "build 7", "FAILED")
    assert "State failed Stage test Questions 1," in " ".join(cli("runs", "get", "build 7").stdout.split())
