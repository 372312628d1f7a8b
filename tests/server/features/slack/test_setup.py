"""Connecting, checking, linking, and a restored copy."""

import json
import logging
import re
import shlex
import sqlite3
import sys
from contextlib import closing

import pytest

from askonce.cli import main
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.restores import operations as restores
from askonce.server.features.slack import store
from askonce.server.features.slack.listening import MOST_LISTENERS
from askonce.server.features.slack.operations import checking
from askonce.server.features.slack.rules.setup import channel_named
from tests.support.accounts import write
from tests.support.cli import cli_runner
from tests.support.examples import code_blocks
from tests.support.pages import Visitor, end_sessions, text_of
from tests.support.programs import eventually
from tests.support.server import Caller, data, http, new_person, new_source
from tests.support.slack.__main__ import with_page
from tests.support.slack.blocks import buttons, markup, read, refuse
from tests.support.slack.server import StandIn
from tests.support.slack.team import Team
from tests.support.slack.workspace import APP_TOKEN, BOT_TOKEN, OTHER_APPS_TOKEN

PAGE = "/admin/slack"


def admin_command(variables, *arguments, stdin=None):
    return cli_runner().invoke(main, ["admin", *arguments], env=variables, input=stdin)


def test_the_page_names_what_is_wrong_and_never_shows_a_token(alone, caplog):
    caplog.set_level(logging.DEBUG)
    server, slack, source = alone.server, alone.slack, new_source(alone.server)
    browser, seen = Visitor(server, admin := new_person(server, is_admin=True)), []

    def connect(bot_token=BOT_TOKEN, app_token=APP_TOKEN):
        seen.append(browser.submit(PAGE, PAGE, bot_token=bot_token, app_token=app_token))
        return text_of(seen[-1])

    def choose(channel):
        return text_of(browser.submit(PAGE, f"{PAGE}/channels", source_id=source.id, channel=channel))

    assert '"socket_mode_enabled": true' in text_of(browser.get(PAGE))
    assert "swapped" in connect(APP_TOKEN, BOT_TOKEN)
    assert "a user's token" in connect("xoxp-1-standin")
    assert "does not accept the token" in connect("xoxb-2-standin")
    assert "another app" in connect(app_token=OTHER_APPS_TOKEN)
    slack.scopes.remove("groups:history")
    assert "lacks groups:history" in connect()
    slack.scopes.add("groups:history")
    assert "Connected to Stand-in" in connect(f" {BOT_TOKEN}\r\n")

    for number in range(25):
        channel = slack.add_channel(f"deploys-{number}")
    slack.add_channel("partners", is_ext_shared=True)
    source.channel, _ = channel, source.ask()
    assert "in no such channel" in choose("#elsewhere")
    assert "another organization" in choose("partners")
    assert "posts in #deploys-24" in choose(" #Deploys-24")
    assert "Ship build 42?" in read(alone.settled(source)[0])

    eventually(lambda: server.operate(checking.check).is_well)
    channel["is_member"] = False
    assert "#deploys-24, not working: The app is not in" in text_of(browser.get(f"{PAGE}?check=1"))
    slack.tokens.remove(APP_TOKEN)
    assert "app_token" in data(admin.get("/v1/admin/slack/check"))["findings"][0]["detail"]

    stored = b"".join(one.read_bytes() for one in server.service.settings.data.glob("askonce.db*"))
    logged = "".join(one.getMessage() for one in caplog.records if not one.name.startswith("uvicorn"))
    assert "-standin" not in "".join(one.text for one in seen) + logged + stored.decode("latin-1")

    assert "1. Make the app" in text_of(browser.submit(PAGE, f"{PAGE}/disconnect"))
    eventually(lambda: not slack.sockets)


def test_disconnecting_leaves_links_in_place_of_buttons(team, admin):
    closed, _ = team.posted(source := team.source())
    data(admin.decide(closed, "approve"))
    waiting, _ = team.posted(source)
    team.posted(other := team.source())
    assert data(write(admin, "DELETE", "slack"))["workspace"] is None
    [decided, left], [elsewhere] = team.settled(source), team.settled(other)
    assert ("Approved by" in read(decided), buttons(left), buttons(elsewhere)) == (True, {}, {})
    assert "disconnected" in read(left)
    assert markup(left) == [f"{team.server.url}/actions/{waiting['id']}"]

    team.posted(team.connect().source())
    team.slack.faults["chat.update"] = refuse("token_revoked")
    assert data(write(admin, "DELETE", "slack"))["workspace"] is None


def test_without_the_extra_it_is_refused_by_name(alone, monkeypatch):
    monkeypatch.setitem(sys.modules, "slack_sdk", None)
    tokens = {"bot_token": BOT_TOKEN, "app_token": APP_TOKEN}
    assert "askonce[slack]" in write(new_person(alone.server, is_admin=True), "PUT", "slack", tokens).text


def test_a_link_needs_a_fresh_code_and_a_full_member_and_can_be_ended(alone):
    server, slack = alone.connect().server, alone.slack
    person, other, admin = new_person(server), new_person(server), new_person(server, is_admin=True)
    member = slack.add_member("member")

    def linked():
        return [one["email"] for one in data(admin.get("/v1/admin/slack"))["links"]]

    code = alone.code_for(person)
    assert "guest" in slack.command(slack.add_member("guest", is_ultra_restricted=True), f"link {code}")
    assert "another workspace" in slack.command(slack.add_member("x", team_id="T0OTHER"), f"link {code}")
    alone.pass_time(601)
    assert "out of date" in slack.command(member, f"link {code}")
    code = alone.code_for(person)
    end_sessions(server, person)
    assert "out of date" in slack.command(member, f"link {code}")
    assert linked() == []

    code = alone.code_for(person)
    assert person.email in slack.command(member, f" Link `{code.upper()}` ")
    assert "used" in slack.command(slack.add_member("second"), f"link {code}")
    assert "First send" in slack.command(member, f"link {alone.code_for(other)}")
    assert linked() == [person.email]

    def revoke_its_token():
        [token] = [one for one in data(person.get("/v1/me/tokens")) if one["label"] == "Slack: @member"]
        data(person.request("DELETE", f"/v1/me/tokens/{token['id']}"))

    for end in (
        lambda: slack.command(member, "unlink"),
        lambda: Visitor(server, person).submit("/account/slack", "/account/slack"),
        lambda: data(write(admin, "DELETE", f"users/{person.id}/slack-link")),
        revoke_its_token,
    ):
        end()
        assert linked() == []
        assert person.email in slack.command(member, f"link {alone.code_for(person)}")
    log = server.service.database.read(lambda db: db.execute("SELECT type, actor FROM admin_log ORDER BY id"))
    assert [json.loads(by)["id"] for kind, by in log if kind == "user.slack_linked"] == [person.id] * 5
    assert [json.loads(by)["id"] for kind, by in log if kind == "user.slack_unlinked"][-1] == admin.id


def test_a_restored_copy_neither_posts_nor_listens_until_it_is_resumed(tmp_path):
    with StandIn(patience=10) as slack:
        original, copy = (
            {"ASKONCE_DATA": str(tmp_path / name), "ASKONCE_SLACK_API_URL": slack.api_url} for name in "ab"
        )
        with EmbeddedServer(tmp_path / "a", original) as server:
            team = Team(server, slack).connect()
            source, person = team.source(), team.reviewer()
            source.channel["is_member"] = False  # So the backup has its post as waiting.
            action = source.ask()
            assert admin_command(original, "backup", str(tmp_path / "backup")).exit_code == 0
            source.channel["is_member"] = True
            [message] = team.settled(source)
        eventually(lambda: not slack.sockets)
        assert "socket is down" in admin_command(original, "check-slack").output

        assert admin_command(copy, "restore", str(tmp_path / "backup")).exit_code == 0
        slack.calls.clear()
        with EmbeddedServer(tmp_path / "b", copy) as server:
            team, source = Team(server, slack), source.at(server.url)
            source.ask(title="Asked of the copy")
            team.pass_time(120)
            assert "is not resumed" in server.operate(checking.check).findings[1].detail
            assert (slack.sockets, [one for one, _ in slack.calls if one.startswith("chat")]) == ([], [])

            server.operate(restores.resume)
            assert len(team.settled(source)) == 2
            team.pass_time(5)
            eventually(lambda: slack.sockets)
            assert team.click(person.member, message) == "Your answer is recorded."
            assert source.read(action)["verdict"] == "approved"


def test_disconnecting_a_restored_copy_leaves_the_originals_buttons(alone, tmp_path):
    alone.posted(source := alone.connect().source())
    copy, backup = alone.variables | {"ASKONCE_DATA": str(tmp_path / "copy")}, str(tmp_path / "backup")
    assert admin_command(alone.variables, "backup", backup).exit_code == 0
    assert admin_command(copy, "restore", backup).exit_code == 0
    assert "not connected" in admin_command(copy, "disconnect-slack").stdout
    assert buttons(alone.settled(source)[0])


def test_a_server_that_died_in_the_middle_of_a_post_is_followed_by_no_second_one(alone, tmp_path):
    def die(call):
        """Keeps the database as a kill would leave it: Slack has the post, and the server no answer."""
        answer = call()
        with closing(sqlite3.connect(tmp_path / "data/askonce.db")) as now:
            now.execute("VACUUM INTO ?", [str(tmp_path / "left/askonce.db")])
        return answer

    (tmp_path / "left").mkdir()
    source = alone.connect().source()
    alone.slack.faults["chat.postMessage"] = die
    _, message = alone.posted(source)
    alone.slack.calls.clear()
    variables = {"ASKONCE_SLACK_API_URL": alone.slack.api_url}
    variables["ASKONCE_SECRET_KEY"] = alone.server.service.settings.secret_key
    with EmbeddedServer(tmp_path / "left", variables) as server:
        (team := Team(server, alone.slack)).pass_time(40)
        assert team.settled(source) == [message]
    assert ("conversations.history", source.channel["id"]) in alone.slack.calls


def test_where_only_single_sign_on_is_allowed_an_earlier_link_is_no_way_round_it(alone, tmp_path):
    person, (_, message) = alone.connect().reviewer(), alone.posted(alone.source())
    only = {"ASKONCE_SIGN_IN": "sso", "ASKONCE_OIDC_ISSUER": alone.slack.url, "ASKONCE_OIDC_CLIENT_ID": "a"}
    with EmbeddedServer(tmp_path / "data", alone.variables | only):
        eventually(lambda: len(alone.slack.sockets) == 2)
        assert "allows only single sign-on" in alone.click(person.member, message)


def test_a_server_listens_only_while_there_is_a_seat_for_it(alone):
    def take_all_seats(tx):
        tx.execute("DELETE FROM slack_listeners")
        for number in range(MOST_LISTENERS):
            store.keep_listener(tx, str(number), None, tx.now_ms(), 20_000)

    alone.connect().server.service.database.transact(take_all_seats)
    alone.pass_time(1)
    eventually(lambda: not alone.slack.sockets)
    alone.pass_time(20)
    eventually(lambda: alone.slack.sockets)


def test_the_manuals_commands_work_with_the_stand_in_and_its_page(tmp_path):
    with with_page() as slack:
        variables = {"ASKONCE_DATA": str(tmp_path), "ASKONCE_SLACK_API_URL": slack.api_url}
        with EmbeddedServer(tmp_path, variables) as server:
            team, source = Team(server, slack), Caller(server.url, server.add_source("deploys").live_key)
            [source.channel] = slack.channels.values()
            for line in code_blocks("slack.md", "sh")[0].splitlines():
                arguments = shlex.split(line, comments=True)[2:]
                if arguments == ["check-slack"]:
                    eventually(lambda: server.operate(checking.check).is_well)
                done = admin_command(variables, *arguments, stdin=f"\ufeff{BOT_TOKEN}\r\n{APP_TOKEN}\r\n")
                assert done.exit_code == 0, done.output
            action, message = team.posted(source)
            http().post(slack.url, data={"command": f"/askonce link {team.code_for(new_person(server))}"})
            http().post(slack.url, data={"ts": message["ts"], "label": "Approve"})
            team.settled(source)
            assert source.read(action)["verdict"] == "approved"
            assert re.search("Approved by reviewer", http().get(slack.url).text)


@pytest.mark.parametrize(
    "text",
    ["C0123ABCD", "https://x.slack.com/archives/C0123ABCD/", "https://app.slack.com/client/T01/C0123ABCD"],
)
def test_a_channel_can_be_given_by_id_or_link(text):
    assert channel_named(text) == "c0123abcd"
