import json

import click
import pytest

from askonce.cli import main
from askonce.cli.admin import admin as admin_group
from tests.support.accounts import is_signed_in, use_link, works
from tests.support.cli import cli_runner
from tests.support.server import Caller, data, http, unique


def run(environ, *arguments):
    return cli_runner(env=environ).invoke(main, ["admin", *arguments], catch_exceptions=False)


class Operator:
    def __init__(self, server):
        self.environ = dict(server.service.settings.variables)

    def says(self, *arguments):
        result = run(self.environ, *arguments)
        assert (result.exit_code, result.stderr) == (0, "")
        return result.stdout

    def gets(self, *arguments):
        return json.loads(self.says(*arguments, "--json"))

    def fails(self, *arguments):
        result = run(self.environ, *arguments)
        assert result.exit_code in (1, 2)
        assert result.stdout == ""
        return result.stderr


@pytest.fixture
def operator(server):
    return Operator(server)


def test_every_command_takes_json():
    context = click.Context(admin_group)
    commands = [admin_group.get_command(context, name) for name in admin_group.list_commands(context)]
    assert {"add-source", "audit", "backup", "add-destination"} <= {command.name for command in commands}
    assert [one.name for one in commands if not any("--json" in option.opts for option in one.params)] == []


@pytest.mark.parametrize(
    ("environ", "missing"),
    [
        ({}, "askonce.db in {}/askonce-data"),
        ({"ASKONCE_DATA": "."}, "askonce.db in {}"),
        ({"ASKONCE_SECRET_KEY": "k" * 32}, "askonce.db in {}/askonce-data"),
        ({"ASKONCE_DATABASE_URL": "sqlite:///other.db"}, "secret.key in {}/askonce-data"),
    ],
)
def test_in_the_wrong_folder_nothing_is_made_and_no_key_is_given(tmp_path, monkeypatch, environ, missing):
    monkeypatch.chdir(tmp_path)
    result = run({"ASKONCE_DATA": None} | environ, "add-source", "deploys")
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert f"There is no {missing.format(tmp_path)}," in result.stderr


def test_the_full_path_of_a_folder_that_exists_sets_data_up_before_the_first_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "askonce-data"
    mistyped = run({"ASKONCE_DATA": str(folder)}, "add-source", "deploys")
    assert (mistyped.exit_code, mistyped.stdout, folder.exists()) == (1, "", False)
    assert f"There is no folder {folder}," in mistyped.stderr
    folder.mkdir()
    first = run({"ASKONCE_DATA": str(folder)}, "add-source", "deploys", "--json")
    assert list(json.loads(first.stdout)) == ["id", "live_key", "test_key", "webhook_secret"]
    assert f"created a new askonce.db in {folder}" in first.stderr
    listed = run({"ASKONCE_DATA": None}, "list-sources")
    assert ("deploys" in listed.stdout, listed.stderr) == (True, "")
    assert f"database at {folder}/askonce.db" in run({"ASKONCE_DATA": None}, "show-source", "other").stderr


def test_people_are_added_changed_and_reset(server, operator, admin):
    email = unique("reviewer") + "@example.com"
    assert list(operator.gets("add-user", f"other-{email}")) == ["id", "invite_url"]
    added = operator.gets("add-user", email.upper(), "--admin", "--token")
    assert list(added) == ["id", "invite_url", "token"]
    token = Caller(server.url, added["token"])
    assert data(token.get("/v1/me"))["is_admin"]

    assert "On call" in operator.says("update-user", email, "--reviewer", "--name", "On call")
    assert not data(token.get("/v1/me"))["is_admin"]
    browser = use_link(server, operator.says("reset-password", email).split()[-1])
    assert is_signed_in(browser)

    second = operator.gets("add-token", email, "--label", "laptop", "--days", "1")
    assert "laptop" in operator.says("list-tokens", email)
    operator.says("revoke-token", email, second["id"])
    assert (works(Caller(server.url, second["secret"])), works(token)) == (False, True)
    assert operator.gets("update-user", email, "--deactivate")["display_name"] == "On call"
    assert (works(token), is_signed_in(browser)) == (False, False)
    assert "deactivated" in operator.says("list-users")


def test_a_sources_policy_and_secrets_are_managed_by_name(server, operator, person, admin):
    name = unique("deploys")
    printed = operator.says("add-source", name, "--reviewer", f"{person.email}, {admin.email}")
    old = Caller(server.url, next(word for word in printed.split() if word.startswith("ask_live_")))
    changed = operator.gets("update-source", name, "--required-approvals", "2", "--requester-may-approve")
    assert changed["policy"] == {
        "require_passkey": False,
        "reviewer_user_ids": [person.id, admin.id],
        "required_approvals": 2,
        "requester_may_approve": True,
        "max_open_actions": 100_000,
        "max_stored_bytes": 10**10,
        "allow_self_resolve": False,
        "require_idempotency_key": False,
        "is_private": False,
    }
    assert person.email in operator.says("list-sources")
    assert "everyone" in operator.says("update-source", name, "--any-reviewer", "--required-approvals", "1")

    data(person.decide(old.ask(title="=1+1"), "approve"))
    assert sum(day["decided"] for day in operator.gets("activity", name)["days"]) == 1
    assert '"\'=1+1"' in operator.says("audit", "--source", name, "--csv")
    assert '"title":"=1+1"' in operator.says("audit", "--source", name)

    new = operator.gets("rotate-key", name)
    assert operator.says("rotate-key", name, "--test", "--overlap-hours", "0").split()[-1][:9] == "ask_test_"
    assert new["id"] in operator.says("show-source", name)
    operator.says("revoke-key", name, new["id"])
    assert (works(old), works(Caller(server.url, new["secret"]))) == (True, False)
    assert operator.gets("rotate-webhook-secret", name)["secret"].startswith("whsec_")


def test_receipt_keys_rotate_and_are_withdrawn(server, operator):
    new, old = (key["kid"] for key in operator.gets("rotate-receipt-key")["keys"])
    assert old in operator.says("list-receipt-keys")
    assert "rotate first" in operator.fails("withdraw-receipt-key", new)
    operator.says("withdraw-receipt-key", old)
    published = http().get(f"{server.url}/.well-known/actionbox-receipt-keys.json").json()
    assert [key["kid"] for key in published["keys"]] == [new]


def test_mistakes_are_named_and_change_nothing(operator, source, person):
    before = operator.says("audit", "--csv")
    mistakes = {
        ("add-source", source.name.upper()): "already a Source",
        ("add-source", ""): "name",
        ("add-source", "x", "--required-approvals", "0"): "required_approvals",
        ("add-user", person.email): "already has an account",
        ("add-user", "\udcff@example.com"): "surrogate",
        ("show-source", "\x1b[2J"): "No Source has the id or name `<U+001B>[2J`",
        ("show-source", "\udcff"): "surrogate",
        ("update-source", source.name, "--reviewer", ""): "blank",
        ("update-source", source.name, "--reviewer", person.email, "--any-reviewer"): "not both",
        ("reset-password", "typo@example.com"): "typo@example.com",
        ("audit", "--csv", "--since", "yesterday"): "2027-01-31",
    }
    for arguments, reason in mistakes.items():
        assert reason in operator.fails(*arguments)
    assert operator.says("audit", "--csv") == before


def test_other_names_are_given_replaced_and_cleared(operator):
    email = unique("new") + "@example.com"
    operator.gets("add-user", email, "--other-name", "Octo-Cat", "--other-name", "bot,runner")
    assert operator.gets("update-user", email, "--name", "On call")["other_names"] == [
        "bot",
        "octo-cat",
        "runner",
    ]
    assert operator.gets("update-user", email, "--other-name", "bot")["other_names"] == ["bot"]
    assert operator.gets("update-user", email, "--other-name", "")["other_names"] == []


def test_deactivating_warns_of_what_it_strands_and_that_can_be_cancelled(operator, source, person):
    stuck, free = source.ask(title="Refund 7?", assignee_email=person.email), source.ask()
    done = run(operator.environ, "update-user", person.email, "--deactivate")
    assert (done.exit_code, done.stderr) == (
        0,
        "Warning: Nobody will be able to approve 1 open Action: “Refund 7?”.\n",
    )
    which = ("--stranded", "--source", source.name)
    assert stuck["id"] in operator.says("list-open", *which)

    def cancel(answer):
        cli_runner(env=operator.environ).invoke(main, ["admin", "cancel-actions", *which], input=answer)
        return [source.read(action)["status"] for action in (stuck, free)]

    assert cancel("n\n") == ["open", "open"]
    assert cancel("y\n") == ["cancelled", "open"]
    assert "is required" in operator.fails("cancel-actions", "--yes")
    assert operator.gets("cancel-actions", "--source", source.name, "--yes")["count"] == 1
