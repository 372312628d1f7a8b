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
        spawn,
        script,
        "--cron",
        "30 2 * * *",
        "--grace",
        "1 hour",
        "--capture",
        "all",
        stdin=subprocess.PIPE,
        env=environ,
    )
    assert (*process.communicate("in "), process.returncode) == ("in " + "x" * 300_000, "oops\n", 3)
    watch, [run] = box.client.get_watch("backup"), box.client.watch_history("backup")
    assert (watch.timezone, watch.grace_seconds, watch.incident_kind) == ("Asia/Tokyo", 3600, "failed")
    assert (run.exit_status, run.output) == (3, "x" * 10_235 + "oops\n")

    process = under_watch(spawn, "echo working; echo done >&2", stderr=subprocess.STDOUT)
    assert (process.communicate()[0], process.returncode) == ("working\ndone\n", 0)
    assert box.client.watch_history("backup")[0].output == "working\ndone\n"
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


@pytest.mark.parametrize(
    ("script", "status", "reported"),
    [("trap 'exit 0' TERM; echo ready; sleep 60 & wait", 0, 0), ("echo ready; exec sleep 60", -15, 143)],
    ids=["handled", "killed"],
)
def test_after_a_signal_it_ends_as_the_command_did(box, spawn, script, status, reported):
    process = under_watch(spawn, script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGTERM)
    assert (process.wait(), box.client.watch_history("backup")[0].exit_status) == (status, reported)


def test_a_script_with_no_first_line_runs_as_it_does_under_cron(box, spawn):
    Path("job").write_text('echo "$1"; exit 5\n')
    Path("job").chmod(0o755)
    process = spawn("run", "--watch", "backup", "./job", "a b")
    assert (*process.communicate(), process.returncode) == ("a b\n", "", 5)


@pytest.mark.parametrize("redirection", [">&- 2>&-", "2>/dev/full"])
def test_a_warning_that_cannot_be_written_leaves_the_exit_code_alone(box, redirection):
    line = f"askonce run --watch backup -- sh -c 'exit 4' {redirection}"
    assert subprocess.run(["sh", "-c", line], env=os.environ | {"ASKONCE_KEY": ""}).returncode == 4


def test_a_dump_and_askonces_own_secrets_are_not_sent(box, spawn):
    url = box.client.create_watch("backup", every=3600).heartbeat_url
    with open("dump", "w") as dump:
        assert under_watch(spawn, 'echo rows; echo "key $ASKONCE_KEY" >&2', stdout=dump).wait() == 0
    assert under_watch(spawn, "echo rows; echo piped >&2").communicate() == ("rows\n", "piped\n")
    http().post(f"{url}/1", content=f"+ curl {url}/start")
    assert [run.output for run in box.client.watch_history("backup")] == [
        f"+ curl {box.url}/hb/hb_.../start",
        "piped\n",
        "key ask_live_...\n",
    ]
    assert Path("dump").read_text() == "rows\n"


@pytest.mark.parametrize(
    "unusable",
    [
        {"ASKONCE_KEY": ""},
        {"ASKONCE_URL": "nowhere"},
        {"ALL_PROXY": "gopher://127.0.0.1:9", "NO_PROXY": "", "no_proxy": ""},
    ],
)
def test_the_command_runs_with_no_usable_settings(box, spawn, unusable):
    process = under_watch(spawn, "echo ran; exit 4", env=os.environ | unusable)
    out, err = process.communicate()
    assert (out, process.returncode, "This run of backup" in err) == ("ran\n", 4, True)


@pytest.mark.parametrize(
    ("option", "cause"), [("--cron=61 * * * *", "bad minute"), ("--max-runtime=soon", "--max-runtime")]
)
def test_a_bad_setting_stops_no_job_and_is_an_incident(box, spawn, option, cause):
    process = under_watch(spawn, "echo ran", option)
    out, err = process.communicate()
    assert (out, process.returncode, cause in err) == ("ran\n", 0, True)
    [incident] = box.actions()
    assert (incident.title, cause in incident.context[1].content) == (
        "backup has run, but reports a problem",
        True,
    )


def test_with_no_watch_or_no_command_nothing_runs(cli):
    assert [cli("run", *words).exit_code for words in (["true"], ["--watch=a", "--grace=soon"])] == [2, 2]


def test_a_zone_that_somebody_chose_stays(box, cli, monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "Asia/Tokyo")
    for name, chosen in [("a", None), ("b", "UTC")]:
        box.client.create_watch(name, cron="@daily", timezone=chosen)
        cli("watch", "ping", name, "--cron", "@daily")
    assert [watch.timezone for watch in box.client.list_watches()] == ["Asia/Tokyo", "UTC"]


def test_a_command_that_cannot_start_or_whose_output_is_lost_has_failed(box, spawn):
    assert spawn("run", "--watch", "backup", "./missing.sh").wait() == 127
    with open("/dev/full", "w") as full:
        assert under_watch(spawn, "echo dump", "--capture", "all", stdout=full).wait() == 1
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
    assert (
        "already ended"
        in cli("runs", "start", "build 7", "--title", "Release", "--stall-after", "10m").stderr
    )
    assert "State failed Stage test Questions 1," in " ".join(cli("runs", "get", "build 7").stdout.split())
