"""Whatever is asked, merged, edited or granted, no approval comes that the rules, read plainly, refuse."""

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


def written(index, when, then, **keys):
    # The last test always holds, and keeps a rule that repeats another from being refused.
    return rule(f"r{index}", f'{when} && title != "{index}"', then, **keys)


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
    rules = [
        written(index, when, "ask", grants=True) if then == "grants" else written(index, when, then)
        for index, (when, then) in enumerate(book)
    ]
    data(set_rules(admin, source, *rules))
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


@pytest.fixture(scope="module")
def people(server):
    return [new_person(server, is_admin=True) for _ in range(3)]


circles = st.lists(st.integers(0, 2), unique=True, max_size=3)
ASKS = [([0], 1), ([1], 1), ([0, 1], 1), ([0, 1], 2), ([1, 2], 1), ([], 1), ([], 2)]
effects = st.sampled_from([*ASKS, "approve", "reject"])
ON_CENTS = [when for when in CONDITIONS if "cents" in when]


@seed(14)
@settings(max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.sampled_from(ON_CENTS), effects), min_size=2, max_size=3),
    st.tuples(st.sampled_from(["true", "false"]), effects),
    circles,
)
def test_hiding_a_value_never_lets_anyone_approve_who_could_not_have(server, people, book, last, policy):
    source = new_source(server, reviewer_user_ids=[people[one].id for one in policy])
    rules = []
    for index, (when, effect) in enumerate([*book, last]):
        if isinstance(effect, str):
            rules.append(written(index, when, effect))
        else:
            circle, approvals = effect
            named = {"reviewers": [people[one].email for one in circle]} if circle else {}
            approvals = min(approvals, len(circle or policy or people))
            rules.append(written(index, when, "ask", approvals=approvals, **named))
    data(set_rules(people[0], source, *rules))

    def passing_pairs(subject):
        """The pairs of people, and the people alone, whose yes would be enough."""
        action = source.ask(decision_class="a", subject=subject)
        pairs = {(one, other) for one in range(3) for other in range(3)}
        if action["verdict"] != "pending":
            return pairs | {None} if action["verdict"] == "approved" else set()
        needed = (action["approval_progress"] or {}).get("required_approvals", 1)
        able = [
            number
            for number, person in enumerate(people)
            if person.decide(source.ask(decision_class="a", subject=subject), "approve").is_success
        ]
        assert len(able) >= needed, "It is stranded."
        return {pair for pair in pairs if len(set(pair) & set(able)) >= needed}

    certain = set.intersection(*(passing_pairs({"cents": cents}) for cents in (10, 100, 900)))
    assert passing_pairs({"cents": "100"}) <= certain
    if not any(effect == "reject" for _, effect in book):
        assert passing_pairs({}) <= certain
