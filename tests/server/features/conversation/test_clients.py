"""The SDKs and the command. The server's own behaviour is tested beside this, on both engines."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce import ActionChanged, AsyncClient, Client, StillOpen
from askonce.cli import main
from askonce.server.embedded import EmbeddedServer
from tests.support.cli import cli_runner
from tests.support.conversation import RETRY, open_action, press, question, said, until_presses_are
from tests.support.examples import ROOT, code_blocks
from tests.support.programs import eventually, require
from tests.support.server import data

ASKING, CONTROL, RECEIVING = code_blocks("conversation.md", "python")


@pytest.fixture(scope="module")
def server(tmp_path_factory, variables):
    with EmbeddedServer(tmp_path_factory.mktemp("data"), variables) as server:
        yield server


@pytest.fixture
def client(server, source):
    with Client(server.url, source.secret) as client:
        yield client


@pytest.fixture
def cli(server):
    def run(caller, *arguments, input=None, status=0):
        env = {"ASKONCE_URL": server.url, "ASKONCE_KEY": caller.secret}
        done = cli_runner().invoke(main, arguments, input=input, env=env, catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        return done

    return run


def questioned(source, person, waiting):
    """The result of `waiting()`, which a person approves once two questions have been answered."""
    with ThreadPoolExecutor() as pool:
        result = pool.submit(waiting)
        action = open_action(source)
        try:
            for text in ("Why?", "Who?"):
                question(person, action, text)
                eventually(lambda: not source.read(action)["pending_questions"], seconds=20)
        finally:
            data(person.decide(action, "approve"))
        assert [text for kind, text in said(person, action) if kind == "reply"] == ["Re: Why?", "Re: Who?"]
        return result.result()


def echo(asked):
    return f"Re: {asked.question}"


def test_the_manuals_gate_answers_while_it_waits(client, source, person):
    ran = []
    names = {"client": client, "explain": lambda text: f"Re: {text}", "refund": ran.append}
    questioned(source, person, lambda: exec(ASKING, names))
    assert ran == [1841]


def test_ask_answers_and_with_async_client_may_await(server, client, source, person):
    async def think(asked):
        await asyncio.sleep(0)
        return echo(asked)

    async def ask():
        async with AsyncClient(server.url, source.secret) as asking:
            return await asking.ask("Ship?", on_question=think)

    assert questioned(source, person, lambda: client.ask("Ship?", on_question=echo)).verdict == "approved"
    assert questioned(source, person, lambda: asyncio.run(ask())).verdict == "approved"


def test_an_unanswered_question_is_logged_and_a_bad_reply_ends_no_wait(client, source, person, caplog):
    question(person, asked := source.ask(), "Why\nnow?")
    for on_question in (None, lambda _: "x" * 10_001):
        with pytest.raises(StillOpen):
            client.wait(asked["id"], timeout=0, on_question=on_question)
    first, second = (one.getMessage() for one in caplog.records if one.name == "askonce.client")
    assert ("'Why\\nnow?'" in first, "was not sent" in second) == (True, True)
    [pending] = client.get(asked["id"]).pending_questions
    assert client.reply(pending, "Secret", unavailable="sensitive").context_request.status == "unavailable"


def test_the_manuals_control_is_pressed_and_reported(server, client, source, person, receiver):
    retried = []
    names = {"client": client, "hook_url": receiver.url, "webhook_secret": source.webhook_secret}
    exec(CONTROL, names)
    with Client(server.url, person.secret) as reviewer:
        action = reviewer.get(open_action(source)["id"])
        reviewer.press(action, "retry")
        exec(RECEIVING, names | {"request": receiver.wait_for()[0], "queue_retry": retried.append})
        [pressed] = reviewer.get(action).control_requests
        assert (retried, pressed.status, pressed.result_message) == ([pressed.id], "succeeded", "Queued.")
        with pytest.raises(ActionChanged, match="has just pressed"):
            reviewer.press(action, "retry")
        action = reviewer.get(action)
        client.update(action, controls=[RETRY | {"label": "Drop"}])
        with pytest.raises(ActionChanged):
            reviewer.press(action, "retry")


@pytest.mark.parametrize("command", ["gate", "wait"])
def test_a_waiting_command_prints_a_question_once_and_as_text(cli, source, person, command):
    gate = ["gate", "Ship?", "--key", "ship", "--timeout", "0.2s"]
    action = {"id": cli(source, *gate, "--ask-only", "--", "true").stdout.strip()}
    question(person, action, "Why?\n::error::\x1b[2J")
    waiting = [*gate, "--", "true"] if command == "gate" else ["wait", action["id"], "--timeout", "0.2s"]
    lines = cli(source, *waiting, status=124).stderr.splitlines()
    assert lines[1:3] == [
        f"{person.email} asks: Why? ::error::<U+001B>[2J",
        f"To answer: askonce reply {action['id']} --question 1 TEXT",
    ]
    assert len(lines) == 4


def test_the_commands_hold_a_whole_conversation(cli, source, person, receiver):
    asking = ["ask", "Backup failed", "--control", "retry=Try again", "--callback-url", receiver.url]
    action = {"id": (one := cli(source, *asking).stdout.strip())}
    cli(person, "on-it", one)
    assert "Snoozed until" in cli(person, "snooze", one, "4h").stdout
    cli(person, "comment", one, "Looking")
    cli(person, "comment", one, "Which disk?", "--ask-source")
    cli(source, "reply", one, "--question", "1", "-", input="sda\nsdb\n")
    assert "not waiting" in cli(source, "reply", one, "--question", "1", "again", status=1).stderr
    assert "Which disk?" in cli(person, "press", one, "retry", input="y\n").stderr
    cli(source, "control-result", receiver.wait_for()[0].json["data"]["control_request_id"], "failed")
    shown = cli(person, "get", one).stdout
    for words in ("On it", "Snoozed until", "pressed Try again: failed", "|     sda\n  |     sdb"):
        assert words in shown
    cli(person, "on-it", one, "--off")
    cli(person, "snooze", one, "--end")
    assert (person.read(action)["on_it"], person.read(action)["snoozed_until"]) == (None, None)


def node(server, source, script):
    program = f'import {{ Client }} from "askonce"; const client = new Client(); {script}'
    done = subprocess.run(
        [require("node", "nodejs"), "--input-type=module", "-e", program],
        cwd=ROOT / "clients/js",
        env=os.environ | {"ASKONCE_URL": server.url, "ASKONCE_KEY": source.secret},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "call", ['gate({ title: "Ship?" }, "k", () => {}, how)', 'ask({ title: "Ship?" }, "k", how)']
)
def test_javascript_answers_while_it_waits(server, source, person, call):
    script = (
        f"const how = {{ onQuestion: async ({{ question }}) => `Re: ${{question}}` }}; await client.{call};"
    )
    questioned(source, person, lambda: node(server, source, script))


def test_javascript_replies_and_reports(server, source, person, receiver):
    action = source.ask(controls=[RETRY], callback_url=receiver.url)
    _, second, pressed = question(person, action), question(person, action), data(press(person, action))
    script = f"""
        await client.reply({json.dumps(second)}, "Secret", {{ unavailable: "sensitive" }});
        await client.reply("{action["id"]}", "A bug");
        await client.reportControl("{pressed["id"]}", "succeeded", {{ message: "Green" }});
    """
    node(server, source, script)
    assert said(person, action)[2:] == [("refusal", "Secret"), ("reply", "A bug")]
    assert source.read(action)["context_request"]["number"] == 1
    until_presses_are(source, action, "succeeded")
