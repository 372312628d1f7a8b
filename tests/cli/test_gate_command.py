import fcntl
import json
import os
import pty
import signal
import sys
import termios
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from askonce import Client
from askonce.client import endpoint
from tests.support.lossy_proxy import Fault
from tests.support.programs import eventually, free_port
from tests.support.server import ServerProcess, new_person

GATE = ("gate", "Deploy build 42?", "--key", "deploy-42")
DEPLOY = ("--", "sh", "-c", "echo ran >> runs; echo deployed $ASKONCE_ACTION_ID")
SLOW = ("--", "sh", "-c", "echo ran >> runs; until [ -e finish ]; do sleep 0.05; done")
# Counts signals until told to finish, so that a doubled one shows.
COUNTER = """
import os, signal, sys, time
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda number, _: open("signals", "a").write(f"{number} "))
open("runs", "a").write("ran\\n")
while not os.path.exists("finish"):
    time.sleep(0.01)
"""


def runs():
    return Path("runs").read_text().count("ran") if Path("runs").exists() else 0


def signals():
    return [int(number) for number in Path("signals").read_text().split()] if Path("signals").exists() else []


def test_the_command_runs_once_although_answers_are_lost(box, proxy, spawn, cli):
    for path in ["gates$", "execution$", "outcome$"]:
        proxy.inject(Fault.DROP_RESPONSE, "POST", path)
    gate = spawn(*GATE, "--subject", "image=sha256:ab=", "--url", proxy.url, *DEPLOY)
    waiting = gate.stderr.readline()
    (action,) = box.actions()
    assert waiting == f"Waiting for a decision: {action.review_url}\n"
    assert action.subject == {"image": "sha256:ab=", "command": f"sh -c '{DEPLOY[-1]}'"}
    box.reviewer.approves()
    assert (gate.wait(), gate.stdout.read()) == (0, f"deployed {action.id}\n")

    again = cli(*GATE, "--subject", "image=sha256:ab=", "--json", *DEPLOY)
    assert (again.exit_code, json.loads(again.stdout)["result"], runs()) == (0, "already_done", 1)
    other = cli(*GATE, "--subject", "image=sha256:ab=", *SLOW)
    assert (other.exit_code, "differs in its subject" in other.stderr, runs()) == (125, True, 1)


def test_everyone_who_approved_is_named(box, cli):
    people = [new_person(box.server) for _ in range(2)]
    gate = (*GATE, *(f"--reviewer={one.email}" for one in people), "--approvals", "2")
    cli(*gate, "--ask-only", *DEPLOY)
    for person in people:
        person.decide(person.read({"id": box.actions()[0].id}), "approve")
    assert f"Approved by {people[0].email} and {people[1].email}." in cli(*gate, *DEPLOY).stderr


def test_each_reason_not_to_run_has_its_exit_code(box, cli):
    def gate(key, *options):
        result = cli("gate", f"Deploy {key}?", "--key", key, "--json", *options, *DEPLOY)
        report = json.loads(result.stdout)
        return result.exit_code, report.get("result") or report["error"]["code"]

    assert gate("a", "--dedupe-key", "prod", "--timeout", "0") == (124, "still_open")
    assert gate("b", "--dedupe-key", "prod", "--timeout", "0") == (124, "still_open")
    assert gate("a", "--dedupe-key", "prod") == (122, "superseded")
    box.advance_clock(8 * 86400)
    assert gate("b", "--dedupe-key", "prod") == (121, "not_answered")
    box.reviewer.rejects()
    assert gate("c") == (120, "rejected")
    assert gate("c", "--attempt", "3") == (125, "ATTEMPT_REFUSED")
    assert gate("d", "--timeout", "soon") == (125, "USAGE")
    assert gate("") == (125, "VALIDATION_ERROR")
    assert gate("f", "--dedupe-key", "eu", "--sequence", "101", "--ask-only") == (0, "asked")
    assert gate("e", "--dedupe-key", "eu", "--sequence", "100", "--ask-only") == (122, "superseded")
    assert gate("e", "--sequence", "100") == (125, "USAGE")
    assert runs() == 0


def test_an_approval_that_is_revoked_or_old_exits_121(box, cli):
    for key in "ab":
        asked = cli("gate", "Deploy?", "--key", key, "--valid-for", "1h", "--ask-only", *DEPLOY)
        box.reviewer.client.decide(box.client.get(asked.stdout), "approve")
    cli("revoke", "--key", "a")
    box.advance_clock(3600)
    for key, result in [("a", "revoked"), ("b", "lapsed")]:
        ended = cli("gate", "Deploy?", "--key", key, "--valid-for", "1h", "--json", *DEPLOY)
        assert (ended.exit_code, json.loads(ended.stdout)["result"], runs()) == (121, result, 0)


def test_a_server_that_cannot_be_reached_runs_nothing(cli, monkeypatch):
    monkeypatch.setattr("askonce.Retry.pause", lambda *_: 0)
    result = cli(*GATE, "--url", f"http://127.0.0.1:{free_port()}", *DEPLOY)
    assert (result.exit_code, "No answer from" in result.stderr, runs()) == (125, True, 0)


def test_mistakes_are_caught_before_anybody_is_asked(box, cli):
    for arguments in [("--", "./missing.sh"), ("true",), ("--subject", "command=x", *DEPLOY), ("--",)]:
        assert cli(*GATE, *arguments).exit_code == 125
    assert "--allow-test" in cli(*GATE, *DEPLOY, key=box.test_key).stderr
    assert box.actions() == []


@pytest.mark.parametrize("title", ["--help", "-h", "-hh"])
def test_a_title_that_reads_as_a_call_for_help_is_no_approval(cli, title):
    assert cli("gate", title, "--key", "k", *DEPLOY).exit_code == 125
    assert cli("ask", title, "--wait").exit_code == 125
    assert cli("gate", title).exit_code == 0


def test_the_command_gets_the_environment_less_the_key(box, spawn):
    box.reviewer.approves()
    environment = spawn(*GATE, "--", "env").communicate()[0]
    assert (f"ASKONCE_URL={box.url}" in environment, box.key in environment) == (True, False)


@pytest.mark.parametrize(("own", "ours"), [(3, 3), (120, 1), (125, 1), (126, 126)])
def test_a_failure_keeps_its_exit_code_and_is_not_repeated(box, spawn, cli, own, ours):
    box.reviewer.approves()
    failing = (*GATE, "--json", "--", "sh", "-c", f"echo noise; exit {own}")
    gate = spawn(*failing)
    out, err = gate.communicate()
    assert (gate.returncode, "noise" in err.splitlines()) == (ours, True)
    assert json.loads(out)["action"]["outcome"]["reason_code"] == f"exit_{own}"
    assert cli(*failing).exit_code == 123


def test_after_kill_9_of_the_worker_nobody_else_runs_it(box, spawn, cli):
    box.reviewer.approves()
    worker = spawn(*GATE, *SLOW)
    eventually(runs)
    assert "Another worker" in cli(*GATE, *SLOW).stderr
    os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()
    box.advance_clock(61)
    rerun = cli(*GATE, "--json", *SLOW)
    assert (rerun.exit_code, json.loads(rerun.stdout)["result"]) == (123, "outcome_unknown")

    action_id = box.actions()[0].id
    assert action_id in cli("list", "--execution", "outcome_unknown", key=box.token).stdout
    assert cli("outcome", action_id, "success", "--note", "It is live.", key=box.token).exit_code == 0
    assert (cli(*GATE, *SLOW).exit_code, runs()) == (0, 1)


def test_kill_9_of_the_server_while_waiting_and_while_running(tmp_path, spawn):
    with ServerProcess(tmp_path / "data") as server:
        environ = os.environ | {"ASKONCE_URL": server.url, "ASKONCE_KEY": server.source().secret}
        token = server.person().secret
        gate = spawn(*GATE, *SLOW, env=environ)
        assert "Waiting" in gate.stderr.readline()
        server.kill()
        assert "Still waiting" in gate.stderr.readline()
        server.start()
        with Client(server.url, token) as reviewer:
            action = reviewer.decide(reviewer.list().data[0], "approve")
            eventually(runs)
            server.kill()
            Path("finish").touch()
            server.start()
            assert (gate.wait(), runs(), reviewer.get(action).outcome.status) == (0, 1, "success")


def test_signals_reach_the_command_and_interrupted_work_reports_nothing(box, spawn):
    box.reviewer.approves()
    gate = spawn(*GATE, "--", sys.executable, "-c", COUNTER)
    eventually(runs)
    sent = []
    for number in [signal.SIGUSR1, signal.SIGINT, signal.SIGTERM]:
        gate.send_signal(number)
        sent.append(number)
        eventually(lambda: signals() == sent)
    Path("finish").touch()
    assert (gate.wait(), box.actions()[0].outcome) == (143, None)
    eventually(lambda: box.actions()[0].state == "outcome_unknown", seconds=20)  # The lease is for 60.


def test_on_a_terminal_there_is_a_waiting_line_and_ctrl_c_arrives_once(box, spawn):
    terminal, device = pty.openpty()
    gate = spawn(
        *(*GATE, "--", sys.executable, "-c", COUNTER),
        stdin=device,
        stderr=device,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(device)
    screen = b""
    while b"Ctrl-C stops waiting" not in screen:
        screen += os.read(terminal, 1000)
    box.reviewer.approves()
    eventually(runs)
    gate.send_signal(signal.SIGSTOP)  # So that a relayed signal could not merge with the terminal's.
    os.write(terminal, b"\x03")
    eventually(signals)
    gate.send_signal(signal.SIGCONT)
    gate.send_signal(signal.SIGUSR1)
    eventually(lambda: signal.SIGUSR1 in signals())
    Path("finish").touch()
    assert (gate.wait(), signals()) == (130, [signal.SIGINT, signal.SIGUSR1])
    os.close(terminal)


def test_a_signal_while_waiting_leaves_the_question_open(box, spawn):
    gate = spawn(*GATE, *DEPLOY)
    gate.stderr.readline()
    gate.terminate()
    assert (gate.wait(), box.actions()[0].status, runs()) == (143, "open", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_job_withdraws_its_question_and_the_next_run_asks_again(box, spawn, cli, number):
    gate = spawn(*GATE, "--cancel-on-signal", *DEPLOY)
    gate.stderr.readline()
    gate.send_signal(number)
    assert (gate.wait(), cli(*GATE, "--timeout", "0", *DEPLOY).exit_code) == (128 + number, 124)
    assert [action.state for action in box.actions()] == ["abandoned", "pending"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("moment", "state"), [("waiting", "abandoned"), ("approved", "approved"), ("claiming", "approved")]
)
@pytest.mark.usefixtures("spawn")  # For Ctrl-C.
def test_a_stop_counts_although_a_library_swallows_it(box, cli, monkeypatch, number, moment, state):
    def decode(*arguments):
        if moment != "claiming" or "Execution" in str(arguments[1]):
            monkeypatch.setattr(endpoint, "read_json", real)
            with suppress(BaseException):
                signal.raise_signal(number)
        return real(*arguments)

    cli(*GATE, "--ask-only", *DEPLOY)
    if moment != "waiting":
        box.reviewer.client.decide(*box.actions(), "approve")
    real = endpoint.read_json
    monkeypatch.setattr(endpoint, "read_json", decode)
    stopped = cli(*GATE, "--cancel-on-signal", "--timeout", "5s", *DEPLOY)
    assert (stopped.exit_code, box.actions()[0].state, Path("runs").exists()) == (128 + number, state, False)


@pytest.mark.parametrize(
    ("script", "target"),
    [('"$@"; echo ran >> runs', "gate"), ('(setsid "$@" &); sleep 600', "gate"), ('"$@"; true', "command")],
    ids=["a child", "an orphan in its own session", "its shell is killed"],
)
def test_the_whole_tree_is_told_to_stop_and_the_gate_outlasts_it(box, spawn, script, target):
    box.reviewer.approves()
    gate = spawn(*GATE, "--", "sh", "-c", script, "sh", sys.executable, "-c", COUNTER)
    try:
        eventually(runs)
        process = psutil.Process(gate.pid)
        (process if target == "gate" else process.children()[0]).terminate()
        eventually(lambda: signals() == [signal.SIGTERM])
        gate.send_signal(signal.SIGINT)  # Only a gate that is still there can pass this on.
        eventually(lambda: signals() == [signal.SIGTERM, signal.SIGINT])
    finally:
        Path("finish").touch()
    assert (gate.wait(), runs(), box.actions()[0].outcome) == (143, 1, None)


def test_a_command_that_ends_by_itself_may_leave_a_daemon(box, spawn):
    box.reviewer.approves()
    assert spawn(*GATE, "--", "sh", "-c", "sleep 600 &").wait() == 0
