"""Deciding in Slack, and the message that follows the Action, on two servers."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest

from askonce.server.core.retention import apply_retention
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.slack import store
from tests.support.accounts import update_user, write
from tests.support.programs import eventually
from tests.support.server import data
from tests.support.slack.blocks import Refused, buttons, read, refuse
from tests.support.slack.team import Team


@pytest.fixture(scope="module")
def team(server, slack):
    settings = server.service.settings
    team = Team(server, slack).connect()
    with EmbeddedServer(settings.data, settings.variables | {"ASKONCE_PUBLIC_URL": server.url}) as second:
        team.servers.append(second)
        eventually(lambda: len(slack.sockets) == 2)
        yield team


@pytest.fixture(scope="module")
def first(team):
    return team.reviewer()


@pytest.fixture(scope="module")
def second(team):
    return team.reviewer()


def test_votes_the_verdict_and_the_outcome_follow_in_one_message(team, first, second):
    action, message = team.posted(source := team.source(required_approvals=2))
    assert "0 of 2 approvals" in read(message)

    assert team.click(first.member, message) == "Your vote is recorded."
    assert "already voted" in team.click(first.member, message)
    assert f"1 of 2 approvals: {first.email}" in read(team.settled(source)[0])

    assert team.click(second.member, message) == "Your answer is recorded."
    assert f"Approved by {second.email}." in read(team.settled(source)[0])
    assert buttons(message) == {}
    resolved = source.events(action)[-1]
    assert (resolved["actor"]["id"], resolved["data"]["how"]) == (second.id, {"type": "slack"})

    data(source.claim(action))
    assert "The work is running." in read(team.settled(source)[0])
    data(source.report(action, "failed", note="Disk full", worker_id="worker-1"))
    assert team.settled(source) == [message]
    assert "The work failed.\nDisk full" in read(message)


def test_a_rejection_takes_a_reason_and_a_late_one_stays_in_its_form(team, first, second):
    action, message = team.posted(source := team.source())
    for one in (first, second):
        team.open_form(one.member, message)
    assert source.read(action)["status"] == "open"
    assert team.slack.submit(first.member, "Not on a Friday <!here>") == []
    [error] = team.slack.submit(second.member, "Too late")
    assert f"already resolved by {first.email}" in error
    assert source.read(action)["verdict"] == "rejected"
    assert f"Rejected by {first.email}.\nNot on a Friday <!here>" in read(team.settled(source)[0])
    eventually(lambda: read(team.slack.ephemerals[first.member["id"]][-1]) == "Your answer is recorded.")


def test_a_click_is_about_the_version_that_its_message_showed(team, first):
    source = team.source()
    action, message = team.posted(source, dedupe_key="k", subject={"amount": 5})
    old = deepcopy(message)
    source.ask(dedupe_key="k", subject={"amount": 5000})
    assert "changed after this message" in team.click(first.member, old)
    assert source.read(action)["status"] == "open"

    [new] = team.settled(source)
    assert ("5000" in read(new), "Edited: version 2." in read(new)) == (True, True)
    assert "version 2" in buttons(new)["Approve"]["confirm"]["text"]["text"]
    source.ask(dedupe_key="k", subject={"amount": 5000})  # An identical repeat outdates nothing.
    assert team.click(first.member, new) == "Your answer is recorded."
    data(first.act(action, "revocation", reason="Wrong amount"))
    assert f"revoked by {first.email}.\nWrong amount" in read(team.settled(source)[0])


def test_only_another_subject_is_announced_in_the_channel(team):
    source = team.source()
    _, message = team.posted(source, dedupe_key="k", subject={"build": 1})
    team.posted(source, dedupe_key="k", subject={"build": 1}, title="Reworded")
    assert "replies" not in message
    team.posted(source, dedupe_key="k", subject={"build": 2})
    [reply] = message["replies"]
    assert (reply["reply_broadcast"], "Read it again" in reply["text"]) == (True, True)


def test_a_click_delivered_to_both_servers_decides_once(team, first):
    action, message = team.posted(source := team.source())
    click, told = (
        team.slack.click_on(first.member, message, "Approve"),
        team.slack.ephemerals[first.member["id"]],
    )
    told.clear()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda number: team.slack.deliver(click, to=number), (0, 1)))
    eventually(lambda: len(told) == 2)
    assert {read(one) for one in told} == {"Your answer is recorded."}
    assert [one["type"] for one in source.events(action)] == ["action.created", "action.resolved"]


def test_whoever_may_not_decide_changes_nothing_and_is_told_why(team, first, second, admin):
    gone, demoted, unvouched = team.reviewer(), team.reviewer(), team.reviewer()
    source = team.source(reviewer_user_ids=[first.id, gone.id, demoted.id, unvouched.id, admin.id])
    action, message = team.posted(source, requested_by=[first.email])
    data(update_user(admin, gone, is_active=False))
    demoted.member["is_restricted"] = True
    sql = "UPDATE people SET vouched_until_ms = 1 WHERE id = ?"
    team.server.service.database.transact(lambda tx: tx.execute(sql, unvouched.id))
    namesake = team.slack.add_member("namesake", profile={"email": admin.email})
    for member, why in [
        (first.member, "You asked for this"),
        (second.member, "not one of this Source's reviewers"),
        (gone.member, "not linked"),
        (demoted.member, "guest"),
        (unvouched.member, "no longer vouches for you"),
        (namesake, f"Link it at {team.server.url}/account/slack"),
        (team.slack.add_member("partner", team_id="T0OTHER"), "another workspace"),
    ]:
        assert why in team.click(member, message)
    assert len(source.events(action)) == 1


def test_someone_who_has_not_joined_the_channel_is_answered_directly(team):
    _, message = team.posted(team.source())
    visitor = team.slack.add_member("visitor", has_not_joined=True)
    team.slack.deliver(team.slack.click_on(visitor, message, "Approve"))
    assert "not linked" in read(eventually(lambda: team.slack.messages[visitor["id"]])[0])


def test_buttons_that_were_drawn_before_a_change_of_policy_do_not_get_round_it(team, first, admin):
    action, message = team.posted(source := team.source())
    old = deepcopy(message)
    data(write(admin, "PATCH", f"sources/{source.id}", {"policy": {"require_passkey": True}}))
    assert "passkey" in team.click(first.member, old)
    data(write(admin, "DELETE", f"sources/{source.id}/slack-channel"))
    assert "no longer takes answers" in team.click(first.member, old)
    assert "Ship" not in read(team.settled(source)[0])
    assert source.read(action)["status"] == "open"


def test_a_burst_keeps_to_the_rate_and_its_updates_are_coalesced(team):
    source = team.source()
    team.pass_time(60)
    team.slack.too_fast.clear()
    actions = [source.ask(title=f"Question {number}") for number in range(3)]
    team.settled(source)
    for number in range(12):
        data(source.patch(actions[0], title=f"Edit {number}"))
    titles = sorted(read(one).splitlines()[0] for one in team.settled(source))
    assert (titles, team.slack.too_fast) == (["Edit 11", "Question 1", "Question 2"], [])
    assert team.slack.calls.count(("chat.update", source.channel["id"])) < 12


def test_retry_after_holds_the_whole_channel(team, admin):
    source, began = team.source(), team.slack.now()
    team.slack.faults["chat.postMessage"] = refuse("ratelimited", 429, retry_after=7)
    action = source.ask()
    eventually(lambda: data(admin.get("/v1/admin/deliveries", action_id=action["id"]))[0]["detail"])
    source.ask()
    assert [float(one["ts"]) >= int(began) + 7 for one in team.settled(source)] == [True, True]


def test_a_post_whose_answer_was_lost_is_found_and_not_repeated(team, first):
    def lost(call):
        call()
        raise Refused("fatal_error", 500)

    source = team.source()
    team.slack.faults["chat.postMessage"] = lost
    _, message = team.posted(source)
    assert team.settled(source) == [message]

    # One that landed only after it had been looked for.
    team.settled(source).append(double := deepcopy(message) | {"ts": "1.000001"})
    assert team.click(first.member, double) == "Your answer is recorded."
    eventually(lambda: team.settled(source) == [message])
    assert "Approved" in read(message)


def test_a_deleted_message_comes_back_while_it_is_open(team):
    action, _ = team.posted(source := team.source())
    team.settled(source).clear()
    team.slack.faults["chat.postMessage"] = refuse("is_archived")
    data(source.patch(action, title="Still there?"))
    assert ["Still there?" in read(one) for one in team.settled(source)] == [True]


def test_an_update_that_failed_and_was_overtaken_is_not_left_as_a_failure(team, admin):
    def deliveries():
        return data(admin.get("/v1/admin/deliveries", action_id=action["id"]))

    action, _ = team.posted(source := team.source())
    team.slack.faults["chat.update"] = refuse("is_archived")
    data(source.patch(action, title="First"))
    team.pass_time(2)
    eventually(lambda: any(one["detail"] for one in deliveries()))
    data(source.patch(action, title="Second"))
    assert "Second" in read(team.settled(source)[0])
    assert [one["status"] for one in deliveries()] == ["sent"] * 3


def test_clicks_arrive_after_slack_has_the_sockets_refreshed(team, first):
    _, message = team.posted(team.source())
    old = list(team.slack.sockets)
    team.slack.ask_to_refresh()
    eventually(lambda: len(team.slack.sockets) == 2 and not any(one in old for one in team.slack.sockets))
    assert team.click(first.member, message) == "Your answer is recorded."


def test_retention_forgets_a_message_with_its_action(team, first):
    action, message = team.posted(source := team.source())
    old = deepcopy(message)
    data(source.act(action, "cancel"))
    team.settled(source)
    team.pass_time(3 * 24 * 3600)
    team.server.operate(lambda context: apply_retention(context.service, days=1))
    assert team.server.service.database.read(lambda db: store.postings_of(db, [action["id"]])) == []
    eventually(lambda: team.slack.sockets)
    assert "has been deleted" in team.click(first.member, old)
