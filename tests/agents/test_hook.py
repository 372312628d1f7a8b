import json
import signal
import socket
import subprocess
import sys

import pytest

from askonce import Unavailable
from askonce.agents import ToolGate
from askonce.cli import main
from tests.support.cli import cli_runner
from tests.support.passkeys import Authenticator, encode
from tests.support.programs import eventually

EDIT = {"file_path": "/app/limits.py", "old_string": "a = 1\nb = 2", "new_string": "a = 1\nb = 3"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "askonce/hook"


def event(name="PreToolUse", tool="Bash", given=None, id="toolu_1", **more):
    fields = {"session_id": "s-1", "cwd": "/app", "transcript_path": "/t.jsonl", "permission_mode": "default"}
    call = {"tool_name": tool, "tool_input": given or {"command": "make deploy"}, "tool_use_id": id}
    return json.dumps({"hook_event_name": name, **fields, **call, **more})


def hook(text, *arguments, **environment):
    return cli_runner().invoke(main, ["hook", *arguments], input=text, env=environment)


def settings(*arguments):
    hooks = json.loads(hook("", "--print-config", *arguments).stdout)["hooks"]
    return {name: entries[0]["hooks"][0] for name, entries in hooks.items()}


def test_the_printed_settings_allow_record_and_block_even_without_askonce(box, proxy, cache, tmp_path):
    handlers = settings("--url", proxy.url, "--timeout", "2m")
    (tmp_path / "click.py").write_text("raise SystemExit(0)")

    def run(name, command=None):
        command, text = command or handlers[name]["command"], event(name, "Read", {"file_path": "/a"})
        return subprocess.run(command, shell=True, input=text, capture_output=True, text=True, cwd=tmp_path)

    allowed = run("PreToolUse")
    assert json.loads(allowed.stdout)["hookSpecificOutput"]["permissionDecision"] == "allow"
    assert (allowed.returncode, run("PostToolUse").returncode) == (0, 0)
    assert [(one.title, one.state, one.run_id) for one in box.actions()] == [("Read: /a", "done", "s-1")]
    assert len(proxy.seen) == 2
    assert list(cache.iterdir()) == []
    assert (
        run("PreToolUse", handlers["PreToolUse"]["command"].replace(sys.executable, "/gone")).returncode == 2
    )
    assert "--timeout 120s" in handlers["PreToolUse"]["command"]
    assert handlers["PreToolUse"]["timeout"] > 120
    assert box.key not in json.dumps(handlers)


def test_a_rejection_blocks_with_its_reason(box):
    box.reviewer.rejects(reason="Not on a Friday.")
    result = hook(event())
    assert (result.exit_code, result.stdout) == (2, "")
    assert "Not on a Friday." in result.stderr


def test_an_event_passes_once_and_the_same_command_under_a_new_id_asks_afresh(box):
    box.reviewer.approves()
    assert [hook(event(id=id)).exit_code for id in ("toolu_1", "toolu_1", "toolu_2")] == [0, 2, 0]
    assert len(box.actions()) == 2


def test_an_edit_replaces_the_input_and_a_failure_is_recorded(box):
    def amend(action):
        box.reviewer.client.decide(action, "approve", amend={"command": "make plan"})

    box.reviewer.answers(amend)
    answer = json.loads(hook(event(), "--editable", "Bash.command").stdout)["hookSpecificOutput"]
    assert answer["updatedInput"] == {"command": "make plan"}
    assert hook(event("PostToolUseFailure", given=answer["updatedInput"], error="exit 1")).exit_code == 0
    [action] = box.actions()
    assert (action.state, action.title) == ("failed", "Bash: make deploy")
    assert action.outcome.reason_code is None
    hook(event(id="toolu_2"), "--editable", "Bash.command")
    hook(event("PostToolUse", id="toolu_2"))
    assert box.actions()[1].outcome.reason_code == "amendment_ignored"


def test_an_outcome_that_the_server_missed_goes_with_the_next(box, monkeypatch):
    def absent(*_):
        raise Unavailable("It is down.", "UNAVAILABLE")

    for id in ("toolu_1", "toolu_2"):
        hook(event(tool="Read", id=id))
    with monkeypatch.context() as patch:
        patch.setattr(ToolGate, "report", absent)
        assert hook(event("PostToolUseFailure", tool="Read")).exit_code == 0
    hook(event("PostToolUse", tool="Read", id="toolu_2"))
    assert [action.state for action in box.actions()] == ["failed", "done"]
    assert "never approved" in hook(event("PostToolUse", id="toolu_3")).stderr


def test_an_interrupted_call_is_left_unknown(box):
    hook(event(tool="Read"))
    assert hook(event("PostToolUseFailure", tool="Read", is_interrupt=True)).exit_code == 0
    box.advance_clock(3601)
    eventually(lambda: box.actions()[0].state == "outcome_unknown")


def test_a_question_names_the_command_or_the_file_and_the_folder(box):
    box.reviewer.rejects()
    hook(event())
    hook(event(tool="Edit", given=EDIT))
    command, edit = box.actions()
    assert (command.title, edit.title) == ("Bash: make deploy", "Edit: /app/limits.py")
    assert (edit.subject, edit.context[0].items) == (EDIT, {"Folder": "/app"})


@pytest.mark.parametrize(
    ("text", "environment", "cause"),
    [
        ("", {}, "not a tool's hook event"),
        (b"\xff{", {}, "not a tool's hook event"),
        ('{"hook_event_name": "PreToolUse"}', {}, "session_id"),
        (event("BeforeTool"), {}, "BeforeTool"),
        (event(given={"command": "a\0b"}), {}, "NUL"),
        (event(given={"content": "x" * 300_000}), {}, "256"),
        (event(), {"ASKONCE_KEY": ""}, "ASKONCE_KEY"),
        (event(), {"ASKONCE_KEY": "ask_live_wrong"}, "key"),
        (event(), {"ASKONCE_URL": "nowhere"}, "ASKONCE_URL"),
        (event(), {"XDG_CACHE_HOME": "/dev/null"}, "/dev/null"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_whatever_goes_wrong_blocks(box, text, environment, cause):
    box.reviewer.approves()
    result = hook(text, **environment)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_an_unanswered_question_is_withdrawn_at_the_timeout(box):
    result = hook("\ufeff" + event(), "--timeout", "2s")
    assert (result.exit_code, box.actions()[0].status) == (2, "cancelled")
    assert "Nobody answered in time" in result.stderr


def test_a_hook_that_is_stopped_blocks_and_withdraws_its_question(box):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "askonce", "hook"], **pipes) as process:
        process.stdin.write(event())
        process.stdin.close()
        eventually(lambda: {one.id for one in box.actions()} & set(box.server.service.signals.topics()))
        process.send_signal(signal.SIGTERM)
        assert (process.wait(), box.actions()[0].status) == (2, "cancelled")


def test_a_server_that_never_answers_blocks_at_the_timeout():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        command = [sys.executable, "-m", "askonce", "hook", "--url", url, "--timeout", "1s"]
        result = subprocess.run(command, input=event(), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (2, "askonce did not answer in time.\n")


@pytest.mark.parametrize(
    ("editable", "meant"),
    [("read.file_path", "Read"), ("Read.filepath", "file_path"), ("Read.limit", None), ("Edit.x", None)],
)
def test_a_name_in_editable_that_nearly_fits_the_call_is_pointed_out(box, caplog, editable, meant):
    assert hook(event(tool="Read", given={"file_path": "/a"}), "--editable", editable).exit_code == 0
    said = [record.message for record in caplog.records if record.name == "askonce.agents"]
    assert [one.partition("Did you mean ")[2] for one in said] == [f"{meant!r}?"] * bool(meant)


def test_reviewers_keys_go_into_the_settings_and_then_a_rule_is_not_enough(box, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    device = Authenticator("localhost", "http://localhost")
    key = {
        "user_id": "usr_1",
        "email": "ana@example.com",
        "credential_id": device.credential_id,
        "public_key": encode(device.public_key),
    }
    (tmp_path / "keys.json").write_text(
        json.dumps({"rp_id": "localhost", "origin": "http://localhost", "keys": [key]})
    )
    assert (
        f"--reviewer-keys={tmp_path / 'keys.json'}"
        in settings("--reviewer-keys", "keys.json")["PreToolUse"]["command"]
    )
    box.reviewer.rejects()
    assert hook(event(tool="Read"), "--reviewer-keys", "keys.json").exit_code == 2
    [action] = box.actions()
    assert (action.state, action.resolved_by_type) == ("rejected", "user")
    assert (
        "only a gate"
        in cli_runner().invoke(main, ["wait", action.id], env={"ASKONCE_REVIEWER_KEYS": "keys.json"}).stderr
    )
