"""Whatever is asked, merged, edited or granted, no machine approves what the rules, read plainly, do not."""

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from askonce.server.embedded import EmbeddedServer
from tests.support.rules import rule, set_rules
from tests.support.server import data, new_person, new_source


def number(subject):
    cents = subject["cents"]
    if type(cents) not in (int, float):
        raise KeyError
    return cents


#: Each in CEL, and as Python that raises `KeyError` where it cannot be evaluated.
CONDITIONS = {
    "subject.cents <= 50": lambda kind, subject: number(subject) <= 50,
    "subject.cents != 100": lambda kind, subject: number(subject) != 100,
    "subject.cents in [10, 100]": lambda kind, subject: number(subject) in (10, 100),
    'decision_class == "a" && subject.cents > 50': lambda kind, subject: kind == "a" and number(subject) > 50,
    'decision_class == "b"': lambda kind, subject: kind == "b",
    "false": lambda kind, subject: False,
}
amounts = st.sampled_from([10, 100, 100.0, 900, "100", None, True, [100]])
subjects = st.fixed_dictionaries({}, optional={"cents": amounts})
books = st.lists(
    st.tuples(st.sampled_from(sorted(CONDITIONS)), st.sampled_from(["approve", "reject", "ask", "grants"])),
    max_size=12,
)
steps = st.lists(
    st.tuples(
        st.sampled_from(["ask", "merge", "name", "patch", "amend", "grant"]), st.sampled_from("ab"), subjects
    ),
    min_size=3,
    max_size=10,
)


def plainly(book, action):
    """`approve`, the name of a rule under which a grant may, or `None`."""
    for index, (when, then) in enumerate(book):
        try:
            if CONDITIONS[when](action["decision_class"], action["subject"]):
                return (
                    {"approve": "approve", "grants": f"r{index}"}.get(then)
                    if not action["reviewers"]
                    else None
                )
        except KeyError:
            if then != "approve":
                return None
    return None


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with EmbeddedServer(tmp_path_factory.mktemp("data")) as server:
        yield server


@seed(14)
@settings(max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(books, steps)
def test_a_machine_approves_only_what_the_rules_give(server, book, steps):
    source, admin, grants = new_source(server), new_person(server, is_admin=True), set()
    written = [
        rule(f"r{index}", when, "ask", grants=True) if then == "grants" else rule(f"r{index}", when, then)
        for index, (when, then) in enumerate(book)
    ]
    data(set_rules(admin, source, *written))
    action = None
    for step, kind, subject in steps:
        if step in ("ask", "merge", "name") or action is None:
            fields = {"merge": {"dedupe_key": "k"}, "name": {"reviewer_emails": [admin.email]}}.get(step, {})
            answer = source.create(decision_class=kind, subject=subject, editable=list(subject), **fields)
        elif step == "patch":
            answer = source.patch(action, subject=subject, decision_class=kind)
        elif step == "amend":
            answer = admin.decide(action, "approve", amend=subject)
        elif (answer := admin.decide(action, "approve", grant_seconds=60)).is_success:
            grants.add((action["decision_class"], action["ruling"]["rule"]))
        assert not answer.is_server_error
        if answer.is_success:
            action = data(answer)
            allowed = plainly(book, action)
            by_machine = action["verdict"] == "approved" and action["resolved_by_type"] != "user"
            assert not by_machine or allowed == "approve" or (action["decision_class"], allowed) in grants
            assert allowed != "approve" or action["verdict"] == "approved"
