"""The first rule that matches decides, and doubt never leads to an approval."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.embedded import EmbeddedServer
from tests.server.features.actions.test_verdicts import FORM, claims_of
from tests.support.rules import SMALL, refund, rule, set_rules
from tests.support.server import data, message, new_person, new_source, refusal

APPROVE_SMALL = rule("small refunds", SMALL, "approve")
APPROVE_ALL = rule("all", "true", "approve")


def test_a_rule_approves_in_the_commit_that_asks_and_is_named_as_no_person(source, admin):
    data(set_rules(admin, source, APPROVE_SMALL))
    action = refund(source, 4200)
    assert (action["verdict"], action["resolved_by_type"], action["resolved_by"]) == (
        "approved",
        "system",
        None,
    )
    for told in (action, claims_of(action["receipt"])):
        assert (told["ruling"]["rule"], told["ruling"]["version"]) == ("small refunds", 1)
    data(source.claim(action), 201)
    assert refund(source, 5001)["verdict"] == "pending"


def test_an_approved_call_takes_two_requests(source, admin):
    data(set_rules(admin, source, APPROVE_ALL))
    for _ in range(2):
        gate = source.gate("call-1", claim={"worker_id": "mine"})
        assert (gate["state"], gate["is_claimed"]) == ("running", True)
    assert source.gate("call-1", claim={"worker_id": "theirs"})["is_claimed"] is False
    data(source.report(gate["action"], worker_id="mine"), 201)
    again = source.gate("call-1", claim={"worker_id": "mine"})
    assert (again["state"], again["is_claimed"]) == ("done", False)


def test_a_rejection_gives_the_asker_its_reason(source, admin):
    data(
        set_rules(
            admin, source, rule("no drops", 'title.contains("DROP")', "Reject", reason="Use a migration")
        )
    )
    gate = source.gate("a", title="DROP TABLE", interaction=FORM)
    assert gate["message"].startswith('Rejected by the rule "no drops": Use a migration.')


@pytest.mark.parametrize(
    "when",
    [
        "subject.cents > 99",
        "subject.cents == 100",
        "100 == subject.cents",
        "!(subject.cents != 100)",
        'subject["cents"] in [100, 200] // or "100"',
        "[subject.cents].exists(one, one == 100)",
        "(has(subject.cents) ? subject.cents : 0) == 100",
        "100 in [subject.cents]",
        "subject.absent == 1",
        "subject.cents",
    ],
)
def test_a_condition_that_cannot_be_evaluated_fails_closed(source, admin, when):
    on_reject = ("pending", None) if "absent" in when else ("rejected", "doubtful")
    outcomes = {"approve": ("pending", None), "ask": ("pending", "doubtful"), "reject": on_reject}
    for then, outcome in outcomes.items():
        later = "" if then == "approve" else APPROVE_ALL
        data(set_rules(admin, source, rule("doubtful", when, then), later))
        action = refund(source, "100")
        assert (action["verdict"], action["ruling"]["rule"]) == outcome
        assert '"doubtful" could not be evaluated' in action["ruling"]["notes"][0]


def test_doubt_goes_to_the_strictest_rule_that_might_apply(server, source, admin, person):
    small = rule("small", "subject.cents < 100", "ask", reviewers=[person.email, admin.email])
    data(set_rules(admin, source, small, rule("large", "true", "ask", approvals=2)))
    verdicts = [data(person.decide(refund(source, cents), "approve"))["verdict"] for cents in (9, "90000")]
    assert verdicts == ["approved", "pending"]

    data(set_rules(admin, source, small, rule("large", "true", "ask", reviewers=[admin.email])))
    assert refusal(person.decide(action := refund(source, "90000"), "approve")) == (403, "FORBIDDEN")
    assert data(admin.decide(action, "approve"))["ruling"]["rule"] == "large"

    others = rule("large", "true", "ask", reviewers=[new_person(server).email])
    for last in (others, rule("large", "true", "reject")):
        data(set_rules(admin, source, small, last))
        action = refund(source, "90000")
        assert action["verdict"] == "rejected"
        assert "wrong type (string, int64) in subject.cents" in action["ruling"]["notes"][0]


def test_a_reject_rule_about_a_missing_field_leaves_the_call_to_people(server, admin):
    developer, lead, platform = (new_person(server) for _ in range(3))
    source = new_source(server, reviewer_user_ids=[developer.id])
    rules = [
        rule("wiping", 'subject.command.contains("rm -rf") || subject.path.startsWith("/etc")', "reject"),
        rule("forcing", 'subject.command.startsWith("git push") && subject.options.force', "reject"),
        rule(
            "infra",
            'decision_class == "Edit" && subject.path.startsWith("infra/")',
            "ask",
            reviewers=[platform.email],
        ),
        rule("deploys", 'decision_class == "deploy"', "ask", reviewers=[lead.email]),
        rule("reading", 'decision_class == "Read"', "approve"),
    ]
    data(set_rules(admin, source, *rules))
    for tool, subject, name, reviewer in [
        ("Bash", {"command": "ls"}, None, developer),
        ("Bash", {"command": "git push", "options": {}}, None, developer),
        ("Edit", {"path": "a.py"}, None, developer),
        ("Edit", {"path": "infra/a.tf", "command": None}, "infra", platform),
        ("deploy", {}, "deploys", lead),
        ("Read", {"path": "a.py"}, None, developer),
    ]:
        action = source.ask(decision_class=tool, subject=subject)
        assert (action["verdict"], action["ruling"]["rule"]) == ("pending", name), subject
        assert data(reviewer.decide(action, "approve"))["verdict"] == "approved"


@pytest.mark.parametrize("subject", [{}, {"cents": None}, {"cents": "90000"}])
def test_leaving_the_amount_out_does_not_choose_the_reviewers(server, source, admin, subject):
    support, finance = new_person(server), new_person(server)
    small = rule("small", "subject.cents <= 50000", "ask", reviewers=[support.email])
    data(set_rules(admin, source, small, rule("large", "true", "ask", reviewers=[finance.email])))
    action = source.ask(subject=subject)
    assert (action["verdict"], "cents" in action["resolution_reason"]) == ("rejected", True)


@pytest.mark.parametrize(
    "when",
    [
        "subject.absent || subject.cents > 99",
        'title != "" && !(subject.absent && subject.cents < 99)',
        "subject.items.exists(one, one.cents > 99)",
    ],
)
def test_a_missing_field_hides_no_value_that_cannot_be_read(source, admin, when):
    data(set_rules(admin, source, rule("large", when, "reject")))
    assert source.ask(subject={"cents": "100", "items": [{}, {"cents": "100"}]})["verdict"] == "rejected"


def test_no_condition_sees_a_nul_at_which_cel_would_end_the_text(source, admin):
    data(set_rules(admin, source, rule("listing", 'subject.line == "ls"', "approve")))
    for subject in ({"line": "ls\0; rm -r /"}, {"line\0": "ls"}):
        assert "NUL" in message(source.create(subject=subject))


def test_what_a_condition_never_reaches_raises_no_doubt(source, admin):
    other = rule("other", 'decision_class == "deploy" && subject.cents == "x == 1"', "reject")
    data(set_rules(admin, source, other, APPROVE_SMALL))
    action = source.ask(decision_class="refund", subject={"cents": 100.0, "unread": 10**30})
    assert (action["verdict"], action["ruling"]["notes"]) == ("approved", [])


@pytest.mark.parametrize(
    ("when", "subject", "why"),
    [
        ("!subject.a.exists(x, subject.b.contains(x))", {"a": ["ab"] * 9000, "b": "a" * 120_000}, "too long"),
        ("subject.b.lowerAscii() in subject.a", {"a": ["a"] * 9000, "b": "é" * 60_000}, "too long"),
        ('subject.b.matches("a.{0,200}c")', {"b": "ab" * 60_000}, "only 25,000 characters"),
        ("subject.a.all(x, x >= 0)", {"a": [0] * 30_000}, "could not be evaluated"),
        (r'subject.a.all(x, x.matches(r"^(\w+/){0,20}\pL*$"))', {"a": ["a"] * 9000}, "too long"),
        ("subject.a.filter(x, x != '').size() > 0", {"a": ["a"] * 9900}, "too long"),
    ],
)
def test_a_subject_cannot_make_a_rule_run_long(source, admin, when, subject, why):
    data(set_rules(admin, source, rule("slow", when, "approve")))
    action = source.ask(subject=subject)
    assert action["verdict"] == "pending"
    assert why in action["ruling"]["notes"][0]


def test_an_ordinary_large_subject_raises_no_doubt(source, admin):
    secrets = '["BEGIN RSA", "password="].exists(word, subject.text.contains(word))'
    data(set_rules(admin, source, rule("secrets", secrets, "reject"), APPROVE_ALL))
    texts = ["x" * 100_000, "x" * 100_000 + "password="]
    actions = [source.ask(subject={"text": text}) for text in texts]
    assert [(one["verdict"], one["ruling"]["notes"]) for one in actions] == [
        ("approved", []),
        ("rejected", []),
    ]


def test_the_rule_says_who_decides_and_a_request_can_only_narrow_that(server, admin):
    junior, first, second = (new_person(server) for _ in range(3))
    source = new_source(server, reviewer_user_ids=[junior.id])
    large = rule("large", "true", "ask", reviewers=[first.email.upper(), second.email], approvals=2)
    data(set_rules(admin, source, APPROVE_SMALL, large))
    assert '"large"' in message(source.create(subject={"cents": 90_000}, reviewer_emails=[junior.email]))
    assert (
        refund(source, 100, approval_policy={"mode": "any"})["approval_progress"]["required_approvals"] == 2
    )
    action = refund(source, 90_000)
    assert refusal(junior.decide(action, "approve")) == (403, "FORBIDDEN")
    assert [data(one.decide(action, "approve"))["verdict"] for one in (first, second)] == [
        "pending",
        "approved",
    ]
    data(source.claim(action), 201)


def test_a_request_that_names_reviewers_goes_to_them(source, admin, person):
    data(set_rules(admin, source, APPROVE_SMALL, rule("the rest", "true", "reject")))
    action = refund(source, 100, reviewer_emails=[person.email])
    assert data(person.decide(action, "approve"))["resolved_by"] == person.id


def test_rules_run_again_on_every_change(source, admin, person):
    data(set_rules(admin, source, APPROVE_SMALL, rule("huge", "subject.cents > 100000", "reject")))
    refund(source, 6000, dedupe_key="k")
    assert refund(source, 10**6, dedupe_key="k")["verdict"] == "rejected"
    assert data(source.patch(refund(source, 6000), subject={"cents": 60}))["verdict"] == "approved"


def test_new_rules_hold_for_what_is_open_or_unspent(source, admin, person):
    data(set_rules(admin, source, APPROVE_SMALL))
    by_rule, by_person, still_open = refund(source, 100), refund(source, 6000), refund(source, 7000)
    data(person.decide(by_person, "approve"))
    data(set_rules(admin, source, rule("admins", "true", "ask", reviewers=[admin.email])))
    assert source.read(still_open)["ruling"]["rule"] == "admins"
    assert refusal(person.decide(still_open, "approve")) == (403, "FORBIDDEN")
    assert "rules have changed" in message(source.claim(by_rule))
    assert "may no longer approve" in message(source.claim(by_person))
    data(set_rules(admin, source, ""))
    data(person.decide(still_open, "approve"))


def test_a_limit_holds_across_servers_and_comes_back(database_url, tmp_path):
    variables = {"ASKONCE_DATABASE_URL": database_url}
    with EmbeddedServer(tmp_path, variables) as one, EmbeddedServer(tmp_path, variables) as other:
        source = new_source(one)
        data(
            set_rules(
                new_person(one, is_admin=True), source, rule("few", "true", "approve", limit="5 per Hour")
            )
        )
        with ThreadPoolExecutor(8) as pool:
            actions = list(pool.map(lambda caller: caller.ask(), [source, source.at(other.url)] * 12))
        assert sum(action["verdict"] == "approved" for action in actions) == 5
        assert "used up" in source.ask()["ruling"]["notes"][0]
        assert source.test.ask()["verdict"] == "approved"
        one.advance_clock(3601)
        assert source.ask()["verdict"] == "approved"


def test_escalation_adds_reviewers_in_time_and_their_decision_says_so(server, source, admin, person):
    steps = f'escalate = [{{ after = "30m", to = ["{admin.email}"] }}]\n'
    data(set_rules(admin, source, rule("slow", "true", "ask", steps, reviewers=[person.email])))
    action, own = source.ask(), source.ask(requested_by=admin.email)
    server.advance_clock(29 * 60)
    assert refusal(admin.decide(action, "approve")) == (403, "FORBIDDEN")
    server.advance_clock(61)
    assert refusal(admin.decide(own, "approve")) == (403, "FORBIDDEN")
    data(admin.decide(action, "approve"))
    _, escalated, resolved = source.events(action)
    assert (escalated["type"], resolved["data"]["is_escalated"]) == ("action.escalated", True)


def test_naming_reviewers_does_not_keep_out_those_it_is_escalated_to(server, source, admin, person):
    lead, colleague = new_person(server), new_person(server)
    steps = f'escalate = [{{ after = "30m", to = ["{lead.email}"] }}]\n'
    everyone = [person.email, colleague.email, lead.email]
    data(set_rules(admin, source, rule("slow", "true", "ask", steps, reviewers=everyone)))
    named, passed_on = source.ask(reviewer_emails=[person.email], visibility="restricted"), source.ask()
    assert refusal(lead.decide(named, "approve")) == (404, "NOT_FOUND")
    server.advance_clock(1801)
    data(person.act(passed_on, "reassignment", to=[person.email]))
    assert refusal(colleague.decide(passed_on, "approve")) == (403, "FORBIDDEN")
    for action in (named, passed_on):
        assert data(lead.decide(action, "approve"))["is_escalated"]


def test_no_rule_approves_what_needs_a_passkey_and_doubt_does_not_waive_one(source, admin):
    middling = rule("middling", "subject.cents < 9000", "ask")
    data(
        set_rules(admin, source, APPROVE_SMALL, middling, rule("large", "true", "ask", require_passkey=True))
    )
    unsigned = [admin.decide(refund(source, cents), "approve") for cents in (6000, 90_000, "90000")]
    assert [answer.is_success for answer in unsigned] == [True, False, False]
    assert "it needs a passkey" in refund(source, 100, require_passkey=True)["ruling"]["notes"][0]
    assert data(source.patch(refund(source, 90_000), subject={"cents": 60}))["verdict"] == "approved"


def test_no_rule_silences_an_alert(source, admin):
    data(set_rules(admin, source, rule("none", "true", "reject")))
    group = {"groupKey": "g", "status": "firing", "alerts": [{"labels": {"alertname": "Down"}}]}
    data(source.post("/v1/integrations/alertmanager", group))
    [action] = data(source.get("/v1/source/actions"))
    assert (action["status"], action["ruling"]) == ("open", None)
