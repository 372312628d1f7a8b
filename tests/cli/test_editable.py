import json
from pathlib import Path

import pytest

from tests.support.rules import rule
from tests.support.server import data, new_person

GATE = ["gate", "Refund?", "--key", "k", "--subject-json", "cents=2500", "--editable", "cents"]
COMMAND = ["--", "sh", "-c", 'echo "$0 {cents}" > paid', "{cents}"]


def test_the_command_runs_with_the_value_that_a_reviewer_gave_in_the_terminal(cli, box):
    action_id = cli(*GATE, "--ask-only", *COMMAND).stdout.strip()
    decided = cli("decide", action_id, "approve", "--amend", "cents=900", key=box.token, input="y\n")
    assert '{"cents":900}' in decided.stderr
    shown = cli("get", action_id).stdout
    assert 'from {"cents": 2500}' in shown
    assert "cannot show" not in shown
    assert cli(*GATE, *COMMAND).exit_code == 0
    assert Path("paid").read_text() == "900 {cents}\n"


@pytest.mark.parametrize(
    ("typed", "amount"),
    [
        ("amount=450.50", "450.50"),
        ('amount="450.50"', "450.50"),
        ('{"amount": "450.50"}', "450.50"),
    ],
)
def test_what_was_asked_as_text_is_amended_as_it_is_typed(cli, box, typed, amount):
    asked = box.client.request("Refund?", key="k", subject={"amount": "900.00"}, editable=["amount"]).action
    cli("decide", asked.id, "approve", "--amend", typed, key=box.token, input="y\n")
    assert box.client.get(asked.id).subject == {"amount": amount}


@pytest.mark.parametrize(
    ("amount", "typed", "cause"),
    [
        ("900.00", "450,50", "decimal comma"),
        (900.0, "450,50", "no decimal comma"),
        ("900.00", "", "'--amend'"),
        ("900.00", '"450', "'--amend'"),
    ],
)
def test_a_mistyped_amendment_decides_nothing(cli, box, amount, typed, cause):
    asked = box.client.request("Refund?", key="k", subject={"amount": amount}, editable=["amount"]).action
    refused = cli("decide", asked.id, "approve", "--amend", f"amount={typed}", key=box.token, input="y\n")
    assert (cause in refused.stderr, box.client.get(asked.id).status) == (True, "open")


@pytest.mark.parametrize("command", [["echo", "2500"], ["echo", "--cents={cents}"]])
def test_a_value_that_would_not_reach_the_command_cannot_be_edited(cli, box, command):
    result = cli(*GATE, "--", *command)
    assert (result.exit_code, box.actions()) == (125, [])
    assert "{cents}" in result.stderr


def test_a_grant_from_the_terminal_approves_the_same_in_that_run(cli, box):
    path = f"/v1/admin/sources/{box.client.whoami().id}/rules"
    text = rule("all", "true", "ask", grants=True)
    data(new_person(box.server, is_admin=True).request("PUT", path, {"text": text}, key=path))

    def ask(key, run_id):
        return box.client.request("Push?", key=key, decision_class="push", run_id=run_id)

    first = ask("a", "run-1").action
    decided = cli("decide", first.id, "approve", "--grant", "1h", "--json", key=box.token, input="y\n")
    assert json.loads(decided.stdout.splitlines()[-1])["verdict"] == "approved"
    assert [ask("b", "run-1").state, ask("c", "run-2").state] == ["approved", "pending"]
