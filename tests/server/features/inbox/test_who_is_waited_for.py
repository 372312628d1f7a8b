"""Lists, pages, notifications and decisions agree on who may approve, through any change of people."""

import random
import re

import pytest

from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.store import actions
from askonce.server.features.inbox import lists
from askonce.server.features.notifications.rules.recipients import Audience, why_not_tell
from tests.server.features.inbox.samples import path_of
from tests.server.features.inbox.test_lists import every_page
from tests.support.groups import change_group, go_away, new_group, quorum, set_policy
from tests.support.kept import check_pending_and_tallies
from tests.support.pages import Visitor
from tests.support.rules import rule, set_rules
from tests.support.server import data, new_person, new_source


class World:
    """A few people, groups and Sources, to which things happen at random."""

    def __init__(self, server, luck):
        self.server, self.luck, self.asked = server, luck, {}
        self.people = [new_person(server, is_admin=at == 0, is_auditor=at == 5) for at in range(6)]
        self.admin, self.reviewers = self.people[0], self.people[:5]
        self.groups = [new_group(self.admin, *luck.sample(self.people, 3)) for _ in range(2)]
        self.sources = [new_source(server) for _ in range(3)]
        for _ in range(3):
            self.leave()

    def some(self, *counts):
        names = [*self.groups, *(person.email for person in self.reviewers)]
        return self.luck.sample(names, self.luck.choice(counts))

    def ask(self):
        luck, source = self.luck, self.luck.choice(self.sources)
        fields = {"reviewer_emails": self.some(0, 0, 1, 2, 3), "requested_by": self.some(0, 0, 1)}
        fields |= luck.choice([{}, {}, {"visibility": "restricted"}])
        fields |= luck.choice([{}, {}, {"priority": "urgent"}, {"expires_in": 60}])
        fields |= luck.choice([{}, {"approval_policy": quorum(2)}, {"approval_policy": quorum(3)}])
        fields |= luck.choice([{}, {}, {}, {"approval_policy": {"mode": "all"}}, {"interaction": None}])
        if (answer := source.create(dedupe_key=str(luck.randrange(8)), **fields)).is_success:
            self.asked[data(answer)["id"]] = source
            self.vote(self.luck.choice(self.people), data(answer))

    def vote(self, person, action):
        return person.decide(action, "approve" if action["options"] else None)

    def reassign(self):
        if self.asked:
            self.admin.act({"id": self.luck.choice([*self.asked])}, "reassignment", to=self.some(1, 2, 3))

    def edit(self):
        if self.asked:
            action_id, source = self.luck.choice([*self.asked.items()])
            source.patch({"id": action_id}, priority=self.luck.choice(["low", "high"]))

    def leave(self):
        go_away(self.server, *self.luck.sample(self.reviewers, 2), until=self.luck.choice([100, 9000]))

    def regroup(self):
        joining, leaving = self.luck.sample(self.people, 2)
        change_group(self.admin, self.luck.choice(self.groups), add=[joining], remove=[leaving])

    def govern(self):
        source = self.luck.choice(self.sources)
        set_policy(self.admin, source, reviewer_user_ids=self.some(2, 3), is_private=self.luck.random() < 0.5)
        steps = f'escalate = [{{ after = "1m", to = {self.some(1)} }}]'
        set_rules(self.admin, self.sources[0], rule("all", "true", "ask", steps, reviewers=self.some(1, 2)))

    def wait(self):
        self.server.advance_clock(40)

    def would_tell(self, person, action_id):
        def read(db):
            now, action = Lookups(db), actions.get(db, action_id)
            audience = Audience("", None, next(one for one in now.people() if one.id == person.id))
            return why_not_tell("reminder", action, now.source(action.source_id).policy, audience) is None

        return self.server.service.database.read(read)


@pytest.mark.parametrize("seed", range(2))
def test_all_agree_and_nobody_counts_twice(empty_server, seed, monkeypatch):
    world = World(empty_server, luck := random.Random(seed))
    others = world.reassign, world.edit, world.leave, world.regroup, world.govern, world.wait
    for step in luck.choices([*[world.ask] * 9, *others], k=70):
        step()
    check_pending_and_tallies(empty_server)

    outcomes = set()
    for person in luck.sample(world.people, 6):
        visitor = Visitor(empty_server, person)
        waiting = set(re.findall(r"/actions/(act_\w+)", visitor.get("/").text))
        with monkeypatch.context() as patched:  # A busy Source is searched through another index.
            patched.setattr(lists, "PAGE_SIZE", 3)
            found = [one for source in world.sources for one in every_page(visitor, f"/?source={source.id}")]
            assert sorted(found) == sorted(waiting)
        visible = {action["id"] for action in data(person.get("/v1/me/actions", limit=100))}
        for action_id in luck.sample([*world.asked], min(12, len(world.asked))):
            action = world.asked[action_id].read({"id": action_id})
            page, is_told = visitor.get(path_of(action)), world.would_tell(person, action_id)
            has_a_yes = bool(
                re.search(r'<button class="primary"( name="answer" value="approve")?>', page.text)
            )
            answer = world.vote(person, action)
            assert {action_id in waiting, has_a_yes, is_told} == {answer.is_success}, answer.text
            assert (action_id in visible) == (page.status_code == 200)
            assert answer.status_code == 403 or (action_id in visible) == (answer.status_code != 404)
            outcomes.add(answer.status_code)
    assert {200, 403, 409} <= outcomes
    check_pending_and_tallies(empty_server)

    for action_id, source in world.asked.items():
        action = source.read({"id": action_id})
        votes = (action["approval_progress"] or {"votes": []})["votes"]
        behind = [one["reviewer_email"] for one in votes]
        behind += [one["stand_in_for"]["name"] for one in votes if one["stand_in_for"]]
        assert len(set(behind)) == len(behind)
        assert set(behind).isdisjoint(action["requested_by"])
        assert action["status"] != "open" or not votes or action["approval_progress"]["remaining_approvals"]
