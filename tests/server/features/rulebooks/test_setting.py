"""Rules are refused whole, tried before they are saved, and kept in every version."""

import json
import sys

import pytest

from tests.ops.support import admin as askonce_admin
from tests.ops.support import succeeds
from tests.support.pages import Visitor, text_of
from tests.support.rules import SMALL, refund, rule, set_rules
from tests.support.server import ServerProcess, data, message

GOOD = rule("small", SMALL, "approve", limit="1/hour")


def rules_of(admin, source, **query):
    return data(admin.get(f"/v1/admin/sources/{source.id}/rules", **query))


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (rule("b", "subject.cents >", "ask"), 'rule 2 ("b"), line 9: when: at column 16'),
        (rule("b", "titel == ''", "ask"), "undeclared reference to 'titel'"),
        (rule("b", "1 + 1", "ask"), "true or false"),
        (rule("b", "title.matches('(')", "ask"), "regular expression"),
        (rule("b", "title.matches(subject.pattern)", "ask"), "fixed pattern"),
        (rule("b", "title.indexOf(subject.word) > 0", "ask"), "a fixed string"),
        (rule("b", 'priority == "hihg"', "ask"), '"hihg" is no priority; they are low,'),
        (rule("b", "priority in ['low', 'High']", "ask"), "'High' is no priority"),
        (rule("b", 'priority >= "high"', "ask"), "by the alphabet"),
        (rule("b", 'now.getHours("Europe/Berlinn") > 8', "ask"), "Invalid timezone"),
        (rule("b", 'now - timestamp(subject.at) < duration("1d")', "ask"), '"1d" will not do'),
        (rule("b", "subject.all.exists(title, title == 1)", "ask"), "a name of its own"),
        (rule("b", "true", "ask", reviewers=["group:nobody"]), "add-group nobody"),
        (rule("b", "true", "allow"), 'line 10: then: must be "approve"'),
        (rule("b", "true and false", "ask"), "`&&`"),
        (rule("b", "subject.amount <= 50,00", "ask"), "no decimal comma"),
        (rule("b", "true && (subject.amount <= 50,00)", "ask"), "no decimal comma"),
        (rule("b", "subject.amount in [1,2] and true", "ask"), "`&&`"),
        (rule("b", "double(subject.amount) <= 50", "ask"), "as in 50.0"),
        (rule("b", "tool == ''", "ask"), "decision_class"),
        (rule("b", r'title.matches("rm\s")', "ask"), "raw string"),
        (rule("b", "true", "ask", reviewer=["a"]), "line 11: reviewer"),
        (rule("b", "true", "ask", reviewers=["nobody@example.com"]), "not an active person"),
        (rule("b", "true", "ask", limit="1/day"), "only for"),
        (rule("b", "true", "approve", limit="often"), "20/hour"),
        (rule("b", "true", "approve", limit="3/month"), "no span of time"),
        (rule("b", "true", "ask", grants=True, approvals=2), "one person"),
        (rule("b", "true", "ask", grants=True, require_passkey=True), "without the passkey"),
        (rule("b", "true", "approve", require_passkey=True), "only for"),
        (rule("small", "true", "ask"), "an earlier rule"),
        ("[[rules]]\n", "`rules` is out of place"),
        ("[[rule]]\nname = b\n", "line 8, column 8"),
    ],
)
def test_a_bad_file_is_refused_whole_with_the_rule_and_the_place(source, admin, second, said):
    assert said in message(set_rules(admin, source, GOOD, second))
    assert rules_of(admin, source)["version"] == 0


@pytest.mark.parametrize(
    ("earlier", "later", "is_reached"),
    [
        ("true", "subject.a > 1", False),
        ("decision_class == 'a'", 'subject.n > 1 && decision_class=="a"', False),
        ('decision_class in ["a", "b"]', 'decision_class == "b" && subject.n > 1', False),
        ("has(subject.n) && subject.n > 100", "has(subject.n) && subject.n >= 1000", False),
        ("subject.n > 1000", "subject.n > 100", True),
        ("subject.n > 100", "subject.n >= 100", True),
        ("subject.n > 100", "subject.n < 1000", True),
        ("subject.a", "subject.a && subject.b || subject.c", True),
        ("subject.a", "!(subject.b && subject.a && subject.c)", True),
        ('title == "a b"', 'title == "a  b"', True),
        ('decision_class == "a" && priority == "low"', 'decision_class == "a"', True),
    ],
)
def test_a_rule_that_can_never_be_reached_is_refused(source, admin, earlier, later, is_reached):
    answer = set_rules(admin, source, rule("first", earlier, "approve"), rule("second", later, "reject"))
    assert answer.is_success == is_reached
    if not is_reached:
        assert message(answer).startswith('In rule 2 ("second"), line 8: when: the earlier rule "first"')


def test_what_is_over_a_limit_reaches_a_later_rule_that_asks(source, admin):
    data(set_rules(admin, source, GOOD, rule("the rest", SMALL, "ask")))
    assert [refund(source, 1)["ruling"]["rule"] for _ in range(2)] == ["small", "the rest"]


def test_every_version_is_kept_and_audited_and_a_stale_edit_is_refused(source, admin):
    assert data(set_rules(admin, source, GOOD))["version"] == 1
    assert data(set_rules(admin, source, "\ufeff" + GOOD.replace("\n", "\r\n")))["version"] == 1
    assert "meanwhile" in message(set_rules(admin, source, "", based_on=0))
    assert data(set_rules(admin, source, "", based_on=1))["version"] == 2
    assert rules_of(admin, source, version=1)["text"] == GOOD
    entries = map(json.loads, admin.get("/v1/admin/audit", source_id=source.id).content.splitlines())
    assert [entry["type"] for entry in entries].count("rules.set") == 2


def test_the_page_tries_a_draft_and_then_saves_it(server, source, admin, person):
    data(person.decide(refund(source, 100), "reject"))
    refund(source, 200)
    path = f"/admin/sources/{source.id}/rules"
    with Visitor(server, admin) as browser:
        tried = text_of(browser.submit(path, path, text=GOOD + rule("never", "false", "ask"), **{"try": "1"}))
        for said in (
            "approved 1, rejected 0 and asked people about 1",
            "1 the other way",
            "none: never",
            "used up",
        ):
            assert said in tried
        assert rules_of(admin, source)["version"] == 0
        refused = browser.submit(path, path, text="[[rule]]\nname = 'mine'")
        assert "name = &#39;mine&#39;" in refused.text
        assert "Version 1 is in force" in text_of(browser.submit(path, path, text=GOOD))


def test_the_commands_set_rules_and_a_server_without_the_extra_does_not_start(tmp_path):
    def run(*arguments):
        return succeeds(askonce_admin(*arguments, ASKONCE_DATA=tmp_path / "data"))

    (tmp_path / "data").mkdir()
    (file := tmp_path / "rules.toml").write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    run("add-source", "shop")
    assert "decided none: small" in run("try-rules", "shop", file).stdout
    assert "Version 1" in run("set-rules", "shop", file).stdout
    assert run("show-rules", "shop").stdout == GOOD
    without = "import sys; sys.modules['cel_expr_python'] = None; from askonce.cli import main; main()"
    with pytest.raises(AssertionError, match=r"install askonce\[rules]"):
        ServerProcess(tmp_path / "data", program=(sys.executable, "-c", without)).start()
