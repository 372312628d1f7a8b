"""Random histories of gates, each step through any client, checked against a small model of the rules.

The dice favour steps that can succeed. Left to choose freely, few histories get as far as a second execution.
For a long run, set HISTORIES=100.
"""

import os
import random
from contextlib import closing
from dataclasses import dataclass

from tests.support.accounts import write
from tests.support.gate_clients import CLIENTS, Refused, answer_of
from tests.support.server import data, new_person, new_source

HOUR = 3600
# No sum of jumps equals either, so the real seconds that pass never matter.
LEASE, VALID_FOR = 1800, HOUR + 1800
UNDER_WAY = ("pending", "approved", "running", "outcome_unknown")


@dataclass(eq=False)
class Attempt:
    key: str
    number: int
    build: str
    line: str | None
    sequence: int | None
    action: dict
    #: What has been recorded. An approval may have lapsed since.
    state: str = "pending"
    is_replaced: bool = False
    approver: object = None
    good_until: int = 0
    worker: str | None = None
    #: The last worker that handed it back.
    former_worker: str | None = None
    outcome: str | None = None


class Model:
    """Each step returns what the server must answer: a state, a refusal's code, or `None` for a plain yes."""

    def __init__(self, reviewer):
        self.now, self.reviewer = 0, reviewer
        #: In order of arrival.
        self.attempts = []

    def state(self, one):
        has_lapsed = self.now >= one.good_until or one.approver is not self.reviewer
        return "lapsed" if one.state == "approved" and has_lapsed else one.state

    def of(self, key):
        return [one for one in self.attempts if one.key == key]

    def in_line(self, line):
        return [one for one in self.attempts if line and one.line == line]

    def ask(self, new):
        own, line = self.of(new.key), self.in_line(new.line)
        for one in own:
            one.state = self.state(one)
        done = [one for one in own if one.state == "done"]
        same = [one for one in own if one.number == new.number]
        if found := [one for one in done if one.number <= new.number][-1:] or same or done:
            return self.state(found[0]) if found[0].build == new.build else "IDEMPOTENCY_KEY_REUSED"
        is_from_a_later_run = own and new.sequence is not None and new.sequence > own[-1].sequence
        if own and line and line[-1].key != new.key and not is_from_a_later_run:
            return "superseded"
        if new.sequence is not None:
            if any((one.sequence or 0) > new.sequence for one in line):
                return "superseded"
            rivals = (one for one in line if one.sequence == new.sequence and one.key != new.key)
            if any(self.state(one) in ("pending", "approved") for one in rivals):
                return "VALIDATION_ERROR"
        if new.number != len(own) + 1 or any(self.state(one) in UNDER_WAY for one in own):
            return "ATTEMPT_REFUSED"
        for one in line:
            if one.state == "pending":
                one.state, one.is_replaced = "superseded", True
        self.attempts.append(new)
        return "pending"

    def decide(self, one, option):
        one.state = {"approve": "approved", "reject": "rejected"}[option]
        one.approver, one.good_until = self.reviewer, self.now + VALID_FOR

    def claim(self, one):
        one.state = self.state(one)
        if one.state != "approved":
            return "ALREADY_CLAIMED" if one.worker else "NOT_APPROVED"
        ahead = (line := self.in_line(one.line))[: line.index(one)] if one.line else []
        if any(other.state in ("running", "outcome_unknown") for other in ahead):
            return "LINE_BUSY"
        for other in ahead:
            if other.state == "approved":
                other.state = "superseded"
        one.state = "running"
        return None

    def release(self, one, worker):
        if one.worker is None:
            return "INVALID_STATE"
        if one.outcome or worker != one.worker:
            return "ALREADY_CLAIMED"
        if one.state != "running":
            return "INVALID_STATE"
        one.state, one.worker, one.former_worker = "approved", None, worker
        if any(other.state == "done" for other in self.of(one.key)):
            one.state = "superseded"
        return None

    def revoke(self, one):
        if one.is_replaced:
            return "ACTION_CHANGED"
        if one.state == "approved":
            one.state = "revoked"
        if one.state in ("revoked", "lapsed", "superseded"):
            return None
        return "ALREADY_CLAIMED" if one.worker else "INVALID_STATE"

    def report(self, one, status):
        """A worker that contradicts a person is refused, but one of them says that the work was done."""
        if one.outcome is None:
            one.state, one.outcome = "done" if status == "success" else "failed", status
            return None
        if one.outcome == status:
            return None
        one.state = "done"
        for later in self.of(one.key):
            later.state = {"pending": "not_answered", "approved": "superseded"}.get(later.state, later.state)
        return "OUTCOME_CONFLICT"

    def jump(self):
        self.now += HOUR
        for one in self.attempts:
            if one.state == "running":
                one.state = "outcome_unknown"


class History:
    def __init__(self, server, admin, people, seed):
        self.server, self.admin, self.people, self.dice = server, admin, people, random.Random(seed)
        self.source = new_source(server, reviewer_user_ids=[people[0].id])
        self.clients = [kind(self.source) for kind in CLIENTS]
        self.model = Model(people[0])
        #: Attempts whose worker has yet to report.
        self.working = []
        self.told = []

    def run(self, steps):
        weights = {self.ask_new: 20, self.ask_again: 14, self.decide: 30, self.claim: 22, self.revoke: 5}
        weights |= {self.report: 6, self.record: 6, self.jump: 3, self.change_reviewer: 1, self.release: 10}
        for step in self.dice.choices(list(weights), list(weights.values()), k=steps):
            step()
            listed = data(self.source.get("/v1/source/actions", limit=100))
            current = {one.action["id"]: self.model.state(one) for one in self.model.attempts}
            assert {action["id"]: action["state"] for action in listed} == current, self.told

    def close(self):
        for client in self.clients:
            client.close()

    def ask_new(self):
        line = self.dice.choice([None, "by-arrival", "by-arrival", "by-sequence", "by-sequence"])
        self._ask(f"work-{len(self.told)}", 1, "a", line)

    def ask_again(self):
        if one := self._pick("failed", "done", "revoked", "lapsed", "running"):
            number = one.number + self.dice.choice([0, 0, 1, 1, 1, 2])
            self._ask(one.key, number, self.dice.choice([one.build] * 3 + ["b"]), one.line)

    def decide(self):
        if (one := self._pick("pending")) and one.state == "pending":
            option, person = self.dice.choice(["approve"] * 9 + ["reject"]), self.model.reviewer
            data(person.decide(person.read(one.action), option))
            self._note("decide", one, option, self.model.decide(one, option))

    def claim(self):
        if one := self._pick("approved", "lapsed", "revoked", "running"):
            worker = self._check("claim", one, self.model.claim(one), one.action, LEASE)
            if worker:
                one.worker = worker
                self.working.append(one)

    def release(self):
        # A replaced question's Action has gone to its successor, and a release names no content.
        if (one := self._pick("running", "outcome_unknown")) and not one.is_replaced:
            worker = self.dice.choice([one.worker, one.worker, one.former_worker]) or "a-stranger"
            self._check("release", one, self.model.release(one, worker), one.action, worker)
            self.working = [other for other in self.working if other.worker]

    def revoke(self):
        if one := self._pick("approved", "running"):
            self._check("revoke", one, self.model.revoke(one), one.action)

    def report(self):
        if self.working:
            one, status = self.working.pop(self.dice.randrange(len(self.working))), self._status()
            self._check("report", one, self.model.report(one, status), one.action, one.worker, status)

    def record(self):
        if (one := self._pick("outcome_unknown")) and one.state == "outcome_unknown":
            answer_of(self.admin.report(self.admin.read(one.action), status := self._status()))
            self._note("record", one, status, self.model.report(one, status))

    def jump(self):
        self.server.advance_clock(HOUR)
        self._note("jump", None, self.model.jump())

    def change_reviewer(self):
        self.model.reviewer = next(one for one in self.people if one is not self.model.reviewer)
        policy = {"reviewer_user_ids": [self.model.reviewer.id]}
        data(write(self.admin, "PATCH", f"sources/{self.source.id}", {"policy": policy}))
        self._note("change_reviewer", None)

    def _ask(self, key, number, build, line):
        highest = max((one.sequence or 0 for one in self.model.in_line(line)), default=1)
        sequence = max(highest + self.dice.choice([-1, 0, 1, 1, 1, 1]), 0) if line == "by-sequence" else None
        new = Attempt(key, number, build, line, sequence, {})
        fields = {"title": "Ship?", "subject": {"build": build}, "valid_for": VALID_FOR}
        fields |= {"dedupe_key": line, "sequence": sequence}
        if standing := self._check("ask", new, self.model.ask(new), key, number, **fields):
            new.action = standing.action

    def _check(self, verb, one, expected, *arguments, **named):
        client, result = self.dice.choice(self.clients), None
        try:
            result = getattr(client, verb)(*arguments, **named)
            got = result.state if verb == "ask" else None
        except Refused as refusal:
            got = refusal.code
        self._note(verb, one, type(client).__name__, got)
        assert got == expected, "\n".join(map(str, self.told))
        return result

    def _note(self, verb, one, *more):
        self.told.append((verb, one and f"{one.key}/{one.number} in {one.line} at {one.sequence}", *more))

    def _pick(self, *states):
        recent = self.model.attempts[-10:]
        suited = [one for one in recent if self.model.state(one) in states]
        return self.dice.choice(suited if suited and self.dice.random() < 0.85 else recent or [None])

    def _status(self):
        return self.dice.choice(["success", "failed"])


def test_random_histories_of_gates(server, admin):
    people, told = [new_person(server), new_person(server)], []
    for seed in range(int(os.environ.get("HISTORIES", "3"))):
        with closing(History(server, admin, people, seed)) as history:
            history.run(steps=130)
        told += history.told
    answers = {(verb, said[-1]) for verb, *said in told}
    assert {("ask", state) for state in ("done", "revoked", "superseded", "ATTEMPT_REFUSED")} <= answers
    assert {("claim", code) for code in ("LINE_BUSY", "NOT_APPROVED", "ALREADY_CLAIMED")} <= answers
    assert {("release", code) for code in (None, "INVALID_STATE", "ALREADY_CLAIMED")} <= answers
    assert {said[1] for verb, *said in told if (verb, said[-1]) == ("claim", None)} == {
        kind.__name__ for kind in CLIENTS
    }
