"""`askonce admin`, with no server running."""

import json

import pytest

from askonce.cli.admin import admin
from tests.support.cli import cli_runner


@pytest.fixture
def run(tmp_path):
    runner = cli_runner(env={"ASKONCE_DATA": str(tmp_path), "ASKONCE_DATABASE_URL": ""})

    def run(*arguments, exit_code=0, **options):
        result = runner.invoke(admin, arguments, catch_exceptions=False, **options)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_a_destination_is_added_tested_and_removed(run, receiver):
    run("add-source", "Deploys")
    url = f"json://{receiver.address}/s3cret\r\n"
    added = run("add-destination", "-", "--source", "deploys", "--name", "On call", "--json", input=url)
    assert added["audience"] == "Deploys"
    assert run("test-destination", added["id"]) == "On call took it.\n"
    receiver.answers.append(403)
    assert "HTTP 403" in run("test-destination", added["id"], exit_code=1)
    assert [request.path for request in receiver.received] == ["/s3cret"] * 2

    listed = run("list-destinations") + run("list-deliveries")
    assert ("On call" in listed, "s3cret" in listed) == (True, False)
    [failed] = run("list-deliveries", "--status", "failed", "--json")
    assert "A test from askonce" in run("list-attempts", failed["id"])
    assert run("resend-delivery", failed["id"], "--json")["status"] == "pending"
    header, queued = run("list-deliveries", "--status", "pending").splitlines()
    assert (queued[header.index("ACTION")], queued[header.index("NEXT") :][:2]) == ("-", "20")
    run("remove-destination", added["id"])
    assert "no such destination" in run("test-destination", added["id"], exit_code=1)


def test_personal_services_are_shown_replaced_and_cleared(run):
    run("personal-services", "Slack://", "ntfys://ntfy.example.com/")
    assert run("personal-services") == "ntfys://ntfy.example.com\nslack\n"
    assert run("personal-services", "--none", "--json") == {"allowed": []}
