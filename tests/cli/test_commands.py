import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce.cli.common import Duration, one_line
from tests.support.programs import eventually, free_port
from tests.support.server import new_person

HOSTILE = "::error::a\x1b[2J\x9bb\u202ec\rd\n ::error::e ##[error]f ##vso[task.complete]"


def asked(cli, *arguments, **options):
    result = cli("ask", *arguments, "--json", **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_ask_prints_the_id_and_wait_prints_the_answer(box, cli):
    question = ("ask", "Which region?", "--option", "eu=Europe", "--option", "us", "--key", "region-1")
    first = cli(*question)
    (action,) = box.actions()
    assert (first.stdout, first.stderr) == (f"{action.id}\n", f"Asked: {action.review_url}\n")
    assert cli("wait", action.id, "--timeout", "0").exit_code == 124
    assert cli("wait", action.id, "--content-fingerprint", "sha256:" + "0" * 64).exit_code == 122
    assert cli("decide", action.id, key=box.token, input="asia\nEUROPE\nCloser\n").exit_code == 0
    box.advance_clock(3 * 86400)
    for result in [cli("wait", action.id), cli(*question, "--wait")]:
        assert (result.exit_code, result.stdout) == (0, "eu\n")
    assert [action.resolution_reason for action in box.actions()] == ["Closer"]


def test_ask_wait_fails_unless_the_answer_is_a_yes(box, cli):
    box.reviewer.rejects()
    for options in [(), ("--type", "boolean"), ("--option", "ship", "--option", "abort")]:
        result = cli("ask", "Ship?", "--wait", *options)
        assert (result.exit_code, result.stdout) == (120, "")


def test_the_answer_to_an_editable_question_is_the_subject_as_approved(box, cli):
    question = ("ask", "Refund?", "--subject-json", "cents=2500", "--subject", "order=7", "--key", "refund-7")
    assert "--editable cent needs a --subject" in cli(*question, "--editable", "cent").stderr
    cli(*question, "--editable", "cents")
    [action] = box.actions()
    box.reviewer.client.decide(action, "approve", amend={"cents": 900})
    for result in [cli("wait", action.id), cli(*question, "--editable", "cents", "--wait")]:
        assert (result.exit_code, json.loads(result.stdout)) == (0, {"cents": 900, "order": "7"})


def test_a_notice_can_be_waited_for(box, cli):
    box.reviewer.approves()
    assert cli("ask", "Read me", "--type", "notice", "--wait").exit_code == 0
    assert box.actions()[0].interaction is None


def test_a_subject_can_hold_any_json(cli):
    options = (
        "--subject-json",
        "cents=2500",
        "--subject-json",
        '\ufeff{"to": ["eu"]}\r\n',
        "--subject",
        "n=1",
    )
    assert asked(cli, "Refund?", *options)["subject"] == {"cents": 2500, "to": ["eu"], "n": "1"}


def test_a_gate_is_shown_cancelled_rejected_and_revoked_by_its_key(box, cli):
    form = {"type": "form", "label": "Scale", "fields": [{"id": "n", "type": "integer", "label": "N"}]}
    open_one, scale, slip = (
        box.client.request("Ship?", key=key, interaction=form).action for key in ("open", "scale", "slip")
    )
    shown = cli("get", "--key", "open", "--events").stdout
    assert all(text in shown for text in (open_one.source_name, "action.created", "No answer yet"))
    assert cli("revoke", "--key", "open").exit_code == 1
    assert cli("cancel", "--key", "open").exit_code == 0
    assert cli("decide", scale.id, "--reject", key=box.token, input="y\n").exit_code == 0
    box.reviewer.client.decide(slip, {"n": 300})
    by_key = ("--key", "slip", "--source", slip.source_name)
    assert cli("revoke", *by_key, "--reason", "A slip", key=box.token).exit_code == 0
    assert (cli("wait", slip.id).exit_code, "A slip" in cli("get", slip.id).stdout) == (121, True)
    states = [
        json.loads(cli("get", "--key", key, "--json").stdout)["state"] for key in ("open", "scale", "slip")
    ]
    assert states == ["not_answered", "rejected", "revoked"]
    for arguments in [(), (slip.id, "--key", "slip"), (slip.id, "--attempt", "1")]:
        assert cli("get", *arguments).exit_code == 2


def test_a_gate_is_awaited_and_settled_by_its_key(box, cli):
    for key in ("old", "new"):
        action = box.client.request("Ship?", key=key, dedupe_key="prod").action
    assert [cli("wait", "--key", key, "--timeout", "0").exit_code for key in ("old", "new")] == [122, 124]
    box.reviewer.client.decide(action, "approve")
    assert cli("wait", "--key", "new").stdout.strip() == "approve"
    assert "revoke it" in cli("cancel", "--key", "new").stderr
    box.client.claim(action, worker_id="lost")
    box.advance_clock(61)
    for arguments in [("--key", "new"), ("--key", "new", "fine"), (action.id,)]:
        assert cli("outcome", *arguments, key=box.token).exit_code == 2
    assert (
        cli("outcome", "--key", "new", "--source", action.source_name, "failed", key=box.token).exit_code == 0
    )
    assert box.client.status("new").state == "failed"


def test_files_and_stdin_become_context(cli):
    Path("change.PATCH").write_bytes(b"\xef\xbb\xbf-old\r\n+caf\xe9\r\n")
    Path("main.tf").write_text("count = 2\n")
    files = ("--file", "./change.PATCH", "--file", str(Path("main.tf").resolve()), "--logs", "-")
    rest = ("--fact", "region=eu", "--link", "Run=https://ci.example.com/?a=1")
    assert asked(cli, "Apply?", *files, *rest, input="\x1b[32m+ create\x1b[0m")["context"] == [
        {"type": "key_value", "items": {"region": "eu"}},
        {"type": "links", "items": [{"label": "Run", "url": "https://ci.example.com/?a=1"}]},
        {"type": "diff", "title": "change.PATCH", "content": "-old\r\n+caf\\xe9\r\n"},
        {"type": "code", "title": "main.tf", "content": "count = 2\n", "language": "tf"},
        {"type": "logs", "content": "+ create"},
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--diff", "/dev/zero"), "32 MiB"),
        (("--diff", "wide.txt"), "UTF-16"),
        (("--diff", "missing"), "does not exist"),
        (("--diff", "-", "--logs", "-"), "only once"),
        (("--subject", "a=1", "--subject", "a=2"), "two values"),
        (("--subject", "a"), "name=value"),
        (("--subject-json", "cents=25,50"), "Write JSON"),
        (("--subject-json", "region=eu"), "Write JSON"),
        (("--subject-json", '{"a": 1}', "--subject", "a=1"), "two values"),
        (("--pin", "/dev/null"), "device"),
        (("--dedupe-key", ""), "empty"),
        (("--timeout", "1h"), "--wait"),
        (("--expires-in", "0"), "expires_in"),
        (("--key", ""), "empty"),
        (("--approvals", "2"), "--reviewer"),
        (("--option", "a", "--type", "text"), "only one"),
    ],
)
def test_bad_input_is_refused_with_its_cause(box, cli, arguments, cause):
    Path("wide.txt").write_text("plan", "utf-16")
    result = cli("ask", "Ship?", *arguments)
    assert (result.exit_code, cause in result.stderr, box.actions()) == (125, True, [])


def test_an_askers_text_stays_text_in_the_terminal(box, cli):
    action = box.client.create(
        HOSTILE,
        description=HOSTILE,
        options=[{"id": "approve", "label": HOSTILE}],
        subject={"path": "prod\u200b"},
        metadata={HOSTILE: HOSTILE},
        context=[
            *({"type": kind, "title": HOSTILE, "content": HOSTILE} for kind in ["diff", "logs", "command"]),
            {"type": "json", "value": [HOSTILE]},
            {"type": "key_value", "items": {HOSTILE: HOSTILE}},
            {"type": "metrics", "items": [{"label": HOSTILE, "value": HOSTILE, "unit": HOSTILE}]},
            {"type": "links", "items": [{"label": HOSTILE, "url": "https://example.com/"}]},
        ],
    )
    cli("cancel", action.id, "--reason", HOSTILE)
    shown, as_json = cli("get", action.id, "--events").output, cli("get", action.id, "--json").output
    assert ("prod<U+200B>" in shown, "a<U+001B>[2J" in shown, json.loads(as_json)["title"]) == (
        True,
        True,
        HOSTILE,
    )
    box.reviewer.answers(HOSTILE)
    answered = cli("ask", "Why?", "--type", "text", "--wait")
    assert answered.exit_code == 0
    for text in [shown, as_json, cli("list").output, cli("wait", action.id).output, answered.output]:
        assert set(text) & set("\x1b\x9b\u202e\r") == set()
        assert not re.search(r"(?m)^\s*::|##\[|##vso\[", text)


def test_a_title_cannot_pass_for_a_fact_and_an_address_is_not_a_runners_command(box, cli):
    action = box.client.create("Fingerprint rotation?", description="::1 localhost")
    shown = cli("get", action.id).stdout
    assert re.findall(r"(?m)^Fingerprint +(.*)", shown) == [action.fingerprint]
    assert "| ::1 localhost" in shown


@pytest.mark.parametrize("pin", ["", "sha256:" + "0" * 64])
def test_an_empty_or_stale_pin_touches_nothing(box, cli, pin):
    action = box.client.create("Ship?", options=["approve"])
    assert cli("cancel", action.id, "--content-fingerprint", pin).exit_code == 1
    box.reviewer.client.decide(action, "approve")
    assert cli("wait", action.id, "--content-fingerprint", pin).exit_code == (122 if pin else 125)
    assert cli("outcome", action.id, "success", "--content-fingerprint", pin).exit_code == 1
    assert (
        cli("outcome", action.id, "failed", "--content-fingerprint", action.content_fingerprint).exit_code
        == 0
    )


def test_a_bare_id_neither_cancels_nor_spends_a_later_requests_question(box, cli):
    for build in (41, 42):
        action = box.client.create("Ship?", options=["approve"], dedupe_key="prod", subject={"build": build})
    assert cli("cancel", action.id).exit_code == 1
    box.reviewer.client.decide(action, "approve")
    refused = cli("outcome", action.id, "success")
    assert (refused.exit_code, action.content_fingerprint in refused.stderr) == (1, True)


def test_a_decision_is_bound_to_what_was_shown(box, cli, spawn, monkeypatch):
    action = box.client.create("Ship?", options=["approve", "reject"], subject={"digest": 1})
    monkeypatch.setenv("ASKONCE_KEY", box.token)
    decide = spawn("decide", action.id, "approve", stdin=subprocess.PIPE)
    eventually(lambda: '"digest": 1' in decide.stderr.readline())
    changed = box.client.update(action, subject={"digest": 2})
    decide.communicate("y\n")
    assert decide.returncode == 1
    for options in [(), ("--fingerprint", action.fingerprint), ("--fingerprint", "")]:
        assert cli("decide", action.id, "approve", *options, key=box.token).exit_code == 1
    declined = cli("decide", action.id, "approve", "--json", key=box.token, input="n\n")
    assert (declined.exit_code, '"code":"INTERRUPTED"' in declined.stdout) == (1, True)
    assert box.client.get(action).status == "open"
    assert (
        cli("decide", action.id, "approve", "--fingerprint", changed.fingerprint, key=box.token).exit_code
        == 0
    )
    assert box.reviewer.email in cli("decide", action.id, "reject", key=box.token).stderr


def test_the_person_who_asked_cannot_approve(box, cli):
    action = asked(cli, "Ship?", "--requested-by", box.reviewer.email.upper())
    result = cli("decide", action["id"], "approve", "--json", key=box.token, input="y\n")
    assert (result.exit_code, json.loads(result.stdout.splitlines()[-1])["error"]["code"]) == (1, "FORBIDDEN")


def test_two_approvals_are_counted(box, cli):
    second = new_person(box.server)
    action = asked(
        cli, "Ship?", "--reviewer", box.reviewer.email, "--reviewer", second.email, "--approvals", "2"
    )
    assert "1 of 2" in cli("decide", action["id"], "approve", key=box.token, input="y\n").stdout
    cli("decide", action["id"], "approve", key=second.secret, input="y\n")
    assert cli("wait", action["id"]).stdout == "approve\n"


def test_a_form_is_answered_field_by_field(box, cli):
    options = [{"id": "eu", "label": "Europe"}, {"id": "us", "label": "America"}]
    fields = [
        {"id": kind, "type": kind, "label": kind} for kind in ["boolean", "integer", "number", "rating"]
    ]
    fields += [{"id": "regions", "type": "multi_choice", "label": "Regions", "options": options}]
    fields += [{"id": "note", "type": "text", "label": "Note", "required": False}]
    Path("form.json").write_text(json.dumps({"type": "form", "label": "Scale", "fields": fields}))
    action = asked(cli, "Scale?", "--interaction", "form.json")
    cli("decide", action["id"], key=box.token, input="No\nmany\n3\n0.5\n4\neu, America\n\n\n")
    expected = {"boolean": False, "integer": 3, "number": 0.5, "rating": 4, "regions": ["eu", "us"]}
    assert json.loads(cli("wait", action["id"], "--timeout", "0").stdout) == expected


def test_list_follows_pages_up_to_its_limit(box, cli):
    for number in range(103):
        box.client.create(f"Question {number}")
    result = cli("list", "--limit", "102", "--status", "OPEN", "--json")
    assert (len({action["id"] for action in json.loads(result.stdout)}), "--limit" in result.stderr) == (
        102,
        True,
    )


def test_doctor_names_what_is_wrong(box, cli):
    def doctor(*options, **key):
        result = cli("doctor", "--json", *options, **key)
        return result.exit_code, [check["status"] for check in json.loads(result.stdout)["checks"]]

    assert doctor() == doctor(key=box.token) == (0, ["ok", "ok", "ok"])
    assert doctor(key=box.test_key) == (0, ["ok", "ok", "warning"])
    assert doctor(key="ask_live_wrong") == doctor(key="") == (1, ["ok", "ok", "failed"])
    assert doctor("--url", f"http://127.0.0.1:{free_port()}") == (1, ["ok", "failed"])


def test_bash_completes_options_and_open_actions(box):
    box.client.cancel(box.client.create("Closed"))
    action = box.client.create("Open")
    script = """eval "$(askonce completion bash)"
    complete_last() { COMP_WORDS=("$@"); COMP_CWORD=2; _askonce_completion askonce; echo $COMPREPLY; }
    (complete_last askonce gate --dedu); (complete_last askonce cancel act_)"""
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == ["--dedupe-key", action.id]


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99), st.sampled_from(["", " "]))
def test_durations_add_up(days, hours, minutes, space):
    assert (
        Duration()(f"{days}d{space}{hours}H{space}{minutes}m") == days * 86400 + hours * 3600 + minutes * 60
    )


@given(st.text())
def test_any_text_becomes_one_line(text):
    assert len(one_line(text).splitlines()) <= 1
