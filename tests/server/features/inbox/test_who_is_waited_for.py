"""A person's list has exactly the Actions that they may approve, through any change of people and policy."""

import random
import re

import pytest

from tests.support.accounts import write
from tests.support.pages import Visitor
from tests.support.server import data, new_person, new_source


@pytest.mark.parametrize("seed", range(3))
def test_the_list_and_the_decision_agree(empty_server, seed):
    server, luck = empty_server, random.Random(seed)
    people = [new_person(server, is_admin=number == 0) for number in range(4)]
    sources = [new_source(server), new_source(server, requester_may_approve=True), new_source(server)]

    def some(field):
        return [getattr(person, field) for person in luck.sample(people, luck.choice([0, 0, 1, 2, 3]))]

    asked = {}
    for _ in range(60):
        source = luck.choice(sources)
        fields = {"reviewer_user_ids": some("id"), "requested_by": some(luck.choice(["id", "email"]))}
        fields |= luck.choice([{}, {"visibility": "restricted"}, {"interaction": None}])
        fields |= luck.choice([{}, {"approval_policy": {"mode": "quorum", "required_approvals": 2}}])
        if (answer := source.create(dedupe_key=str(luck.randrange(10)), **fields)).is_success:
            asked[data(answer)["id"]] = source
            if "approval_policy" in fields:
                luck.choice(people).decide(data(answer), "approve")
    data(
        write(
            people[0],
            "PATCH",
            f"sources/{sources[2].id}",
            {"policy": {"reviewer_user_ids": [one.id for one in people[1:3]]}},
        )
    )

    outcomes = set()
    for person in luck.sample(people, 2):
        with Visitor(server, person) as visitor:
            waiting = set(re.findall(r"/actions/(act_\w+)", visitor.get("/").text))
        visible = {action["id"] for action in data(person.get("/v1/me/actions", limit=100))}
        for action_id, source in asked.items():
            action = source.read({"id": action_id})
            answer = person.decide(action, "approve" if action["options"] else None)
            assert (action_id in waiting) == answer.is_success, answer.text
            assert (action_id in visible) == (answer.status_code != 404)
            outcomes.add(answer.status_code)
    assert {200, 403} <= outcomes
