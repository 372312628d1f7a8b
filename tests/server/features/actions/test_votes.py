"""Who may see an Action, who may decide it, and how many must approve."""

import pytest

from tests.support.server import data, message, new_person, new_source, refusal

FORBIDDEN = (403, "FORBIDDEN")
TWO = {"mode": "quorum", "required_approvals": 2}


@pytest.fixture
def team(server):
    return [new_person(server) for _ in range(3)]


def emails(people):
    return [person.email for person in people]


def counts(action):
    progress = action["approval_progress"]
    return action["status"], progress["state"], progress["approval_count"], progress["remaining_approvals"]


def test_a_quorum_closes_at_its_last_approval_and_each_person_votes_once(source, team):
    action = source.ask(reviewer_emails=emails(team), approval_policy=TWO)
    assert counts(data(team[0].decide(action, "approve"))) == ("open", "pending", 1, 1)
    assert refusal(team[0].decide(action, "approve")) == (409, "ALREADY_VOTED")
    assert refusal(source.claim(action)) == (409, "NOT_APPROVED")
    closed = data(team[1].decide(action, "approve"))
    assert counts(closed) == ("resolved", "approved", 2, 0)
    assert (closed["fingerprint"], closed["resolution_option_id"]) == (action["fingerprint"], "approve")


def test_one_rejection_closes_it(source, team):
    boolean = {"type": "boolean", "label": "Go?"}
    action = source.ask(interaction=boolean, reviewer_emails=emails(team), approval_policy={"mode": "all"})
    assert counts(data(team[0].decide(action, response={"type": "boolean", "value": True})))[2:] == (1, 2)
    closed = data(team[1].decide(action, response={"type": "boolean", "value": False}))
    assert (counts(closed)[:2], closed["response"]["value"]) == (("resolved", "rejected"), False)


@pytest.mark.parametrize("change", ["merge", "content", "deadline", "reviewers"])
def test_a_change_voids_the_votes_and_an_identical_repeat_keeps_them(source, team, change):
    asked = {"dedupe_key": "k", "reviewer_emails": emails(team), "approval_policy": TWO}
    action = source.ask(**asked)
    data(team[0].decide(action, "approve"))
    assert counts(source.ask(**asked))[2] == 1
    changed = {
        "merge": lambda: source.create(**asked, title="Other"),
        "content": lambda: source.patch(action, description="More"),
        "deadline": lambda: source.patch(action, expires_in=600),
        "reviewers": lambda: source.create(**asked | {"reviewer_emails": emails(team[:2])}),
    }[change]()
    assert counts(data(changed)) == ("open", "pending", 0, 2)
    assert counts(data(team[1].decide(data(changed), "approve")))[0] == "open"


def test_a_vote_that_could_never_pass_is_refused_at_create(source, team):
    three = [{"id": letter, "label": letter} for letter in "abc"]
    for fields, problem in [
        ({"reviewer_emails": emails(team[:1])}, "only 1 may"),
        ({"reviewer_emails": emails(team[:2]), "requested_by": team[0].email}, "only 1 may"),
        ({"options": three}, "two options"),
        ({"options": three[:2]}, "two options"),
        ({"interaction": {"type": "text", "label": "Why?"}}, "boolean"),
        ({"reviewer_emails": ["stranger@example.com"]}, "stranger@example.com is not an active person"),
    ]:
        refused = source.create(approval_policy=TWO, **fields)
        assert (refusal(refused)[0], problem in message(refused)) == (422, True), message(refused)


def test_a_policy_can_name_its_two_options(source, team):
    options = [{"id": "ship", "label": "Ship"}, {"id": "hold", "label": "Hold"}]
    policy = TWO | {"approval_option_id": "ship", "rejection_option_id": "hold"}
    shipped, held = (source.ask(options=options, approval_policy=policy) for _ in range(2))
    for person in team[:2]:
        data(person.decide(shipped, "ship"))
    data(team[0].decide(held, "hold"))
    data(source.claim(shipped), 201)
    assert refusal(source.claim(held, option_id="hold")) == (409, "NOT_APPROVED")


def test_a_request_can_tighten_the_sources_policy_but_not_weaken_it(server, team, admin):
    source = new_source(server, reviewer_user_ids=[person.id for person in team], required_approvals=2)
    for policy, required in [(None, 2), ({"mode": "any"}, 2), ({"mode": "all"}, 3)]:
        assert counts(source.ask(approval_policy=policy))[3] == required
    assert "not one of this Source's reviewers" in message(source.create(assignee_email=admin.email))
    assert refusal(source.create(interaction={"type": "text", "label": "Why?"}))[0] == 422
    assert refusal(admin.decide(source.ask(), "approve")) == FORBIDDEN
    assert refusal(team[2].decide(source.ask(reviewer_emails=emails(team[:2])), "approve")) == FORBIDDEN


def test_the_person_who_asked_may_say_no_but_not_yes(server, source, person):
    action = source.ask(requested_by=f" {person.email.upper()}\n")
    assert message(person.decide(action, "approve")) == "You asked for this, so someone else must approve it."
    data(person.decide(action, "reject"))
    data(
        person.decide(
            new_source(server, requester_may_approve=True).ask(requested_by=person.email), "approve"
        )
    )


def test_an_approval_from_someone_since_deactivated_does_not_count(server, source, team):
    action = source.ask(reviewer_emails=emails(team), approval_policy=TWO)
    data(team[0].decide(action, "approve"))
    server.service.database.transact(
        lambda tx: tx.execute("UPDATE people SET is_active = 0 WHERE id = ?", team[0].id)
    )
    assert (
        refusal(team[0].get("/v1/me/actions"))
        == refusal(team[0].decide(action, "approve"))
        == (401, "UNAUTHORIZED")
    )
    assert counts(data(team[1].decide(action, "approve"))) == ("open", "pending", 1, 1)
    assert counts(data(team[2].decide(action, "approve")))[0] == "resolved"


def test_only_the_assignee_decides(source, team):
    action = source.ask(assignee_email=team[0].email.upper())
    assert team[1].read(action)["assignee_user_id"] == team[0].id
    assert refusal(team[1].decide(action, "approve")) == FORBIDDEN
    data(team[0].decide(action, "approve"))


def test_a_restricted_action_does_not_exist_for_other_reviewers(source, team, admin):
    action = source.ask(title=source.name, visibility="restricted", reviewer_emails=emails(team[:1]))
    path = f"/v1/actions/{action['id']}"
    for response in (team[1].get(path), team[1].get(f"{path}/events"), team[1].decide(action, "approve")):
        assert refusal(response) == (404, "NOT_FOUND")
    for person, found in [(team[0], 1), (team[1], 0), (admin, 1)]:
        assert len(data(person.get("/v1/me/actions", search=source.name))) == found
    assert "needs reviewers" in message(source.create(visibility="restricted"))


def test_an_override_needs_leave_a_flag_and_a_reason(server, team):
    source = new_source(server, allow_self_resolve=True)
    override = {"option_id": "approve", "approval_override": True, "reason": "Incident"}
    assert refusal(source.act(source.ask(approval_policy=TWO), "resolve", **override)) == FORBIDDEN
    action = source.ask(approval_policy=TWO | {"allow_source_override": True})
    assert refusal(source.act(action, "resolve", **override | {"reason": ""}))[0] == 422
    assert counts(data(source.act(action, "resolve", **override)))[:2] == ("resolved", "overridden")
    assert refusal(source.claim(action)) == (409, "NOT_APPROVED")


def test_a_test_key_plays_each_reviewer_in_turn(source, team):
    action = source.test.ask(approval_policy=TWO)
    assert [data(source.test.decide(action, "approve"))["status"] for _ in range(2)] == ["open", "resolved"]
