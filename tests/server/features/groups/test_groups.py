"""Groups wherever reviewers are named, private Sources and auditors."""

import pytest

from tests.server.features.accounts.test_commands import Operator, run
from tests.server.features.inbox.samples import path_of
from tests.support.accounts import update_user, write
from tests.support.groups import change_group, new_group, set_policy
from tests.support.pages import Visitor, text_of
from tests.support.rules import rule, set_rules
from tests.support.server import data, message, new_person, refusal, unique


@pytest.mark.parametrize("where", ["request", "assignee", "policy", "rule"])
def test_a_group_is_whoever_is_in_it_now(server, admin, source, person, where):
    newcomer, group = new_person(server), new_group(admin, person)
    named = {"request": {"reviewer_emails": [group.upper()]}, "assignee": {"assignee_email": group}}
    if where == "policy":
        data(set_policy(admin, source, reviewer_user_ids=[group]))
    elif where == "rule":
        data(set_rules(admin, source, rule("all", "true", "ask", reviewers=[group])))
    action = source.ask(**named.get(where, {}))
    assert refusal(newcomer.decide(action, "approve")) == (403, "FORBIDDEN")
    change_group(admin, group, add=[newcomer], remove=[person])
    assert refusal(person.decide(action, "approve")) == (403, "FORBIDDEN")
    assert data(newcomer.decide(action, "approve"))["state"] == "approved"

    data(write(admin, "DELETE", f"groups/{group}"))
    assert "may no longer approve it" in message(source.claim(action))


def test_an_unknown_group_is_refused_and_a_removed_one_lets_nobody_in(admin, source, person):
    assert "group:none is no group here" in message(source.create(reviewer_emails=["group:none"]))
    assert "add the group first" in message(set_policy(admin, source, reviewer_user_ids=["group:none"]))
    data(set_policy(admin, source, reviewer_user_ids=[group := new_group(admin, person)]))
    assert f"write {group}" in message(set_policy(admin, source, reviewer_user_ids=[group.partition(":")[2]]))
    outside = new_group(admin, admin)
    assert "not one of this Source's reviewers" in message(source.create(reviewer_emails=[outside]))
    data(write(admin, "DELETE", f"groups/{group}"))
    assert refusal(person.decide(source.ask(), "approve")) == (403, "FORBIDDEN")
    data(set_policy(admin, source, requester_may_approve=True))


@pytest.mark.parametrize("name", ["group:finance", " GROUP:finance"])
def test_nobody_joins_a_group_through_an_other_name(person, name):
    assert "only an admin" in message(person.post("/v1/me/other-names", {"other_names": [name]}))


def test_removing_a_member_warns_first_and_then_counts_again(server, admin, source, person):
    leaving = new_person(server)
    both, alone = new_group(admin, person, leaving), new_group(admin, leaving)
    passing = source.ask(title="Passing", reviewer_emails=[both], approval_policy={"mode": "all"})
    assert data(person.decide(passing, "approve"))["approval_progress"]["required_approvals"] == 2
    data(set_rules(admin, source, rule("big", "title == 'Stuck'", "ask", reviewers=[alone])))
    source.ask(title="Stuck")

    browser, path = Visitor(server, admin), f"/admin/groups/{both.removeprefix('group:')}"
    warning = browser.submit(path, path, remove=leaving.id)
    assert "will be approved at once, by the votes already given: “Passing”" in text_of(warning)
    assert source.read(passing)["status"] == "open"
    browser.submit(warning, path)
    assert source.read(passing)["verdict"] == "approved"

    warned = run(Operator(server).environ, "remove-group", alone).stderr
    assert "Nobody will be able to approve 1 open Action: “Stuck”" in warned
    assert f"The rule “big” of “{source.name}” will have fewer" in warned
    stranded = data(admin.get("/v1/admin/open-actions", source_id=source.id, stranded=True))
    assert [one["title"] for one in stranded["first"]] == ["Stuck"]


def test_groups_are_managed_by_command_and_on_pages(server, admin, person):
    operator, name, browser = Operator(server), unique("team"), Visitor(server, admin)
    assert "must be up to 60" in text_of(browser.submit("/admin/groups", "/admin/groups", name="a b"))
    page = browser.submit("/admin/groups", "/admin/groups", name=f"Group:{name.upper()} ")
    browser.fill(page, page.url.path, add=[person.id])
    assert "already" in operator.fails("add-group", name)
    operator.says("update-group", name, "--add", admin.email.upper())
    assert f"group:{name} 2 of 2 {admin.email}, {person.email}" in " ".join(
        operator.says("list-groups").split()
    )
    operator.says("update-group", name, "--add", new_person(server, is_auditor=True).email)
    assert f"group:{name} 2 of 3" in " ".join(operator.says("list-groups").split())
    assert data(person.get("/v1/me"))["groups"] == [name]
    assert f'"group":"group:{name}","added":["{person.email}"]' in admin.get("/v1/admin/audit").text


def test_a_private_source_exists_only_for_its_reviewers(server, admin, source, person, visitor):
    reviewer, ruled, auditor = new_person(server), new_person(server), new_person(server, is_auditor=True)
    assert "needs a list of reviewers" in message(set_policy(admin, source, is_private=True))
    data(set_policy(admin, source, is_private=True, reviewer_user_ids=[new_group(admin, reviewer)]))
    data(set_rules(admin, source, rule("big", "title == 'Big'", "ask", reviewers=[ruled.email])))
    action, big = source.gate("payroll", run_id="run")["action"], source.ask(title="Big")
    watch = {"name": unique("job"), "schedule_type": "interval", "interval_seconds": 600}
    watch = data(source.post("/v1/source/watches", watch))

    def seen(reader):
        return {one["id"] for one in data(reader.get("/v1/me/actions", source_id=source.id))}

    assert seen(reviewer) == seen(auditor) == seen(admin) == {action["id"], big["id"]}
    assert (seen(ruled), seen(person)) == ({big["id"]}, set())
    assert person.get("/v1/gates", key="payroll", source=source.id).status_code == 404
    insider = Visitor(server, reviewer)
    for path in (
        path_of(action),
        insider.get(f"/runs/of/{action['id']}").url.path,
        f"/watches/{watch['id']}",
    ):
        assert (insider.get(path).status_code, visitor.get(path).status_code) == (200, 404)
    for path in ("/?view=open", "/runs", "/watches"):
        assert (source.name in insider.get(path).text, source.name in visitor.get(path).text) == (True, False)


def test_an_auditor_reads_everything_and_is_nobodys_reviewer(server, admin, source, person):
    auditor = new_person(server, is_auditor=True)
    action = source.ask(visibility="restricted", assignee_email=person.email)
    browser = Visitor(server, auditor)
    page = browser.get(path_of(action))
    assert ("An auditor only reads" in page.text, 'method="post"' in page.text) == (True, False)
    audit = browser.get("/admin")
    assert audit.url.path == "/admin/audit"
    assert not {"Save", "Rotate"} & set(text_of(audit).split())
    assert action["id"] in auditor.get("/v1/admin/audit").text
    assert "is an auditor" in message(source.create(assignee_email=auditor.email))
    assert "cannot be an admin too" in message(update_user(admin, auditor, is_admin=True, is_auditor=True))

    warned = run(Operator(server).environ, "update-user", person.email, "--auditor").stderr
    assert "Nobody will be able to approve 1 open Action" in warned
    assert refusal(person.decide(action, "approve")) == (403, "FORBIDDEN")
    assert data(update_user(admin, auditor, is_admin=True))["is_auditor"] is False
