from askonce.server.features.inbox.backlog import operations as backlog
from tests.support.accounts import update_user, works, write
from tests.support.pages import Visitor, text_of
from tests.support.server import OPTIONS, data, message, new_person, new_source

TWO = {"mode": "quorum", "required_approvals": 2}


def statuses(source, *actions):
    return [source.read(action)["status"] for action in actions]


def stranded(admin, source):
    found = data(admin.get("/v1/admin/open-actions", source_id=source.name, stranded="true"))
    return {one["id"]: one["stranded"] for one in found["first"]}


def test_an_admin_is_told_what_a_deactivation_strands_and_can_clear_it(server, admin, person):
    other, browser = new_person(server), Visitor(server, admin)
    source, pair = new_source(server), new_source(server, reviewer_user_ids=[person.id])
    assigned = source.ask(title="Refund 7?", assignee_email=person.email, description="x" * 20_000)
    vote = source.ask(reviewer_emails=[person.email, other.email], approval_policy=TWO)
    shared = source.ask(reviewer_emails=[person.email, other.email])

    warning = browser.submit(path := f"/admin/people/{person.id}", f"{path}/deactivate")
    for words in ("approve 2 open Actions", "“Refund 7?”", f"“{pair.name}” will have fewer"):
        assert words in text_of(warning)
    assert len(data(admin.get(f"/v1/admin/users/{person.email}/departure"))["warnings"]) == 2
    assert (works(person), stranded(admin, source)) == (True, {})
    assert "Reactivate" in text_of(browser.submit(warning, f"{path}/deactivate"))
    assert stranded(admin, source) == {
        assigned["id"]: "Nobody who may answer it is active.",
        vote["id"]: "2 must approve it, and only 1 may.",
    }
    assert text_of(browser.get(f"/?view=open&source={source.id}")).count("Stranded") == 2
    assert "Refund 7?" in text_of(browser.get("/admin/open"))

    data(update_user(admin, person, is_active=True))
    assert stranded(admin, source) == {}
    data(update_user(admin, person, is_active=False))
    browser.submit(
        browser.fill(f"/admin/open?source_id={source.id}&stranded=true", "/admin/open"), "/admin/open"
    )
    assert statuses(source, assigned, vote, shared) == ["cancelled", "cancelled", "open"]


def test_an_asker_is_told_that_too_few_reviewers_are_left(server, admin, person):
    source = new_source(server, reviewer_user_ids=[person.id, new_person(server).id], required_approvals=2)
    data(source.ask_gate("before"), 201)
    data(update_user(admin, person, is_active=False))
    assert "2 approvals, and only 1 can be given" in data(source.ask_gate("before"))["message"]
    assert source.ask_gate("after").json()["error"]["message"] == (
        "required_approvals: 2 must approve, but only 1 may; deactivated people do not count. "
        "An admin can give this Source more reviewers."
    )


def test_more_approvals_strand_a_question_that_cannot_be_voted_on(server, admin, person, source):
    three = [*OPTIONS, {"id": "later", "label": "Later"}]
    asked = [
        source.ask(options=options, description="x" * size)
        for options in (three, OPTIONS)
        for size in (0, 9000)
    ]
    data(write(admin, "PATCH", f"sources/{source.id}", {"policy": {"required_approvals": 2}}))
    assert stranded(admin, source).keys() == {action["id"] for action in asked[:2]}


def test_a_bulk_cancel_takes_what_matched_once_and_says_who_did_it(
    server, admin, person, source, monkeypatch
):
    monkeypatch.setattr(backlog, "_AT_ONCE", 2)
    flood = [source.ask(title=f"Disk {number} is full") for number in range(5)]
    spared = [source.ask(), data(person.decide(source.ask(title="Disk 9 is full"), "approve"))]
    other, played = new_source(server), source.test.ask(title="Disk 1 is full")
    others = other.ask(title="Disk 1 is full")

    def cancel():
        body = {"source_id": source.name, "search": "disk", "reason": "A loop"}
        return data(admin.post("/v1/admin/cancellations", body, key=source.id))

    assert cancel()["count"] == 5
    server.advance_clock(1)
    spared.append(source.ask(title="Disk 6 is full"))
    assert cancel()["count"] == 5
    assert statuses(source, *flood, *spared) == ["cancelled"] * 5 + ["open", "resolved", "open"]
    assert statuses(other, others) + statuses(source.test, played) == ["open", "open"]
    closed = source.read(flood[0])
    assert (closed["closed_by"]["name"], closed["resolution_reason"]) == (admin.email, "A loop")
    assert admin.get("/v1/admin/audit", source_id=source.id).text.count('"actions.cancelled"') == 1
    assert "is required" in message(write(admin, "POST", "cancellations", {"search": " "}))


def test_a_retry_finishes_a_bulk_cancel_that_was_cut_short(admin, source, monkeypatch):
    asked = [source.ask() for _ in range(3)]

    def cancel():
        return admin.post("/v1/admin/cancellations", {"source_id": source.id}, key=source.id)

    with monkeypatch.context() as patch:
        patch.setattr(backlog, "stage", None)
        assert cancel().status_code == 500
    assert data(cancel())["count"] == 3
    assert statuses(source, *asked) == ["cancelled"] * 3


def test_the_page_cancels_only_what_it_showed_and_asks_first(server, admin, source):
    browser, shown = Visitor(server, admin), [source.ask(), source.ask()]
    page = browser.get(f"/admin/open?source_id={source.id}")
    server.advance_clock(1)
    later = source.ask()
    warning = browser.fill(page, "/admin/open", reason="A loop")
    assert "Cancel 2 Actions?" in text_of(warning)
    assert statuses(source, *shown) == ["open", "open"]
    for _double_click in range(2):
        assert "Cancelled 2 Actions." in text_of(browser.submit(warning, "/admin/open"))
    assert statuses(source, *shown, later) == ["cancelled", "cancelled", "open"]


def test_an_admins_cancel_is_no_approval_of_a_vote(server, admin, person, source):
    action = source.ask(approval_policy=TWO)
    data(write(admin, "POST", "cancellations", {"search": action["id"]}))
    closed = source.read(action)
    assert (closed["verdict"], closed["approval_progress"]["state"]) == ("not_answered", "cancelled")


def test_a_vote_of_all_closes_when_the_last_one_missing_is_deactivated(server, admin, person):
    leaving = new_person(server)
    source = new_source(server, reviewer_user_ids=[person.id, leaving.id])
    action = data(person.decide(source.ask(approval_policy={"mode": "all"}), "approve"))
    assert data(admin.get(f"/v1/admin/users/{leaving.id}/departure"))["warnings"] == [
        "1 open Action will be approved at once, by the votes already given: “Ship build 42?”."
    ]
    data(update_user(admin, leaving, is_active=False))
    assert source.read(action)["verdict"] == "approved"


def test_an_admin_is_told_which_approvals_a_deactivation_ends_and_their_pages_say_why(server, admin, person):
    source = new_source(server)
    unused, claimed, others = (source.ask(title=title) for title in ("Unused", "Claimed", "Another's"))
    for action, approver in ((unused, person), (claimed, person), (others, admin)):
        data(approver.decide(action, "approve"))
    data(source.claim(claimed))
    assert data(admin.get(f"/v1/admin/users/{person.id}/departure"))["warnings"] == [
        "No worker will be able to claim 1 approval any more: “Unused”."
    ]
    data(update_user(admin, person, is_active=False))
    page = text_of(Visitor(server, admin).get(f"/actions/{unused['id']}"))
    assert f"can no longer claim this approval. {person.email} may no longer approve it." in page
