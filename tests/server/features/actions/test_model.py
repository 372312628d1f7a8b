"""Random histories, checked step by step against a small model of the contract."""

from copy import copy
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.server import data, new_source, refusal

HOUR = 3600
TITLES = st.sampled_from("AAB")
# No sum of jumps equals a deadline or a key's life, so the real seconds that pass never matter.
DEADLINES = st.sampled_from([None, HOUR + 1800, 30 * HOUR + 1800])
JUMPS = st.sampled_from([HOUR, 2 * HOUR, 25 * HOUR])
RECENT = st.integers(1, 3)


@dataclass
class Model:
    id: str
    title: str
    dedupe_key: str | None
    deadline: int | None
    status: str = "open"
    version: int = 1
    readable_since: int = 1
    count: int = 1
    answer: str | None = None
    outcome: str | None = None

    def revise(self, title, deadline):
        self.title, self.deadline = title, deadline
        self.readable_since = self.version = self.version + 1


class History(RuleBasedStateMachine):
    def __init__(self, server, person):
        super().__init__()
        self.server, self.source, self.person = server, new_source(server), person
        self.now = 0
        self.actions, self.keys, self.snapshots = {}, {}, []

    def pick(self, back):
        snapshot = self.snapshots[-min(back, len(self.snapshots))]
        return snapshot, self.actions[snapshot["id"]]

    @rule(
        key=st.sampled_from([None, "1", "2", "3"]),
        title=TITLES,
        dedupe_key=st.sampled_from([None, "x", "x"]),
        expires_in=DEADLINES,
    )
    def create(self, key, **request):
        response = self.source.create(key=key, **request)
        if key in self.keys and self.now < self.keys[key][0]:
            _, first_request, first = self.keys[key]
            if request == first_request:
                assert data(response, first.status_code) == data(first) | {"idempotent_replay": True}
            else:
                assert refusal(response) == (409, "IDEMPOTENCY_KEY_REUSED")
            return
        title, dedupe_key = request["title"], request["dedupe_key"]
        deadline = request["expires_in"] and self.now + request["expires_in"]
        same = [
            a
            for a in self.actions.values()
            if dedupe_key and (a.dedupe_key, a.status) == (dedupe_key, "open")
        ]
        action = data(response, 200 if same else 201)
        if same:
            [model] = same
            assert action["id"] == model.id
            model.count += 1
            if title == model.title:
                model.version += 1
            else:
                model.revise(title, deadline)
        else:
            assert action["id"] not in self.actions
            model = self.actions[action["id"]] = Model(action["id"], title, dedupe_key, deadline)
        self.snapshots.append(action)
        if key:
            self.keys[key] = (self.now + 24 * HOUR, copy(request), response)

    @precondition(lambda self: self.snapshots)
    @rule(back=RECENT)
    def retry_an_earlier_create(self, back):
        if self.keys:
            key = list(self.keys)[back % len(self.keys)]
            self.create(key, **self.keys[key][1])

    @precondition(lambda self: self.snapshots)
    @rule(back=RECENT, title=TITLES)
    def patch(self, back, title):
        seen, model = self.pick(back)
        response = self.source.patch(seen, title=title)
        if model.status != "open":
            assert refusal(response) == (409, "ACTION_NOT_OPEN")
            return
        self.snapshots.append(data(response))
        if title != model.title:
            model.revise(title, model.deadline)

    @precondition(lambda self: self.snapshots)
    @rule(back=RECENT, option=st.sampled_from(["approve", "reject"]), allow_repeats=st.booleans())
    def decide(self, back, option, allow_repeats):
        seen, model = self.pick(back)
        response = self.person.decide(seen, option, allow_repeats=allow_repeats)
        if model.status != "open":
            assert refusal(response) == (409, "ACTION_NOT_OPEN")
        elif seen["action_version"] < (model.readable_since if allow_repeats else model.version):
            assert refusal(response) == (409, "ACTION_CHANGED")
        else:
            assert data(response)["title"] == seen["title"]
            model.status, model.answer = "resolved", option

    @precondition(lambda self: self.snapshots)
    @rule(back=RECENT)
    def cancel(self, back):
        seen, model = self.pick(back)
        response = self.source.act(seen, "cancel")
        if model.status in ("open", "cancelled"):
            model.status = data(response) and "cancelled"
        else:
            assert refusal(response) == (409, "ACTION_NOT_OPEN")

    @precondition(lambda self: self.snapshots)
    @rule(back=RECENT, status=st.sampled_from(["success", "failed"]))
    def report(self, back, status):
        seen, model = self.pick(back)
        response = self.source.report(seen, status)
        if model.status != "resolved":
            assert refusal(response) == (409, "INVALID_STATE")
        elif seen["action_version"] != model.version:
            assert refusal(response) == (409, "ACTION_CHANGED")
        elif model.outcome not in (None, status):
            assert refusal(response) == (409, "OUTCOME_CONFLICT")
        else:
            model.outcome = data(response, 200 if model.outcome else 201)["status"]

    @rule(seconds=JUMPS)
    def jump(self, seconds):
        self.server.advance_clock(seconds)
        self.now += seconds
        for model in self.actions.values():
            if model.status == "open" and model.deadline and model.deadline <= self.now:
                model.status = "expired"

    @invariant()
    def the_server_agrees_with_the_model(self):
        fields = ("id", "title", "status", "action_version", "occurrence_count", "resolution_option_id")
        listed = data(self.source.get("/v1/source/actions", limit=100))
        stored = [(*map(action.get, fields), (action["outcome"] or {}).get("status")) for action in listed]
        expected = [
            (a.id, a.title, a.status, a.version, a.count, a.answer, a.outcome) for a in self.actions.values()
        ]
        assert stored == expected[::-1]


def test_random_histories(server, person):
    run_state_machine_as_test(
        lambda: History(server, person), settings=settings(max_examples=25, stateful_step_count=25)
    )
