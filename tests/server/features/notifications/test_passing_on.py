"""Who is told when a question comes to other people."""

from tests.support.groups import go_away, new_group, set_policy
from tests.support.rules import rule, set_rules
from tests.support.server import data, new_person


def kinds(admin, action, *destinations):
    log = admin.log(action)
    return [[one["kind"] for one in log if one["destination_id"] == to["id"]] for to in destinations]


def test_only_those_who_are_added_are_told(server, admin, source, receiver):
    people = first, lead, other, stand_in = [new_person(server) for _ in range(4)]
    heard = [admin.listen(receiver, user_id=one.id) for one in people]
    heard += [admin.listen(receiver, source_id=source.id), admin.listen(receiver)]
    data(set_policy(admin, source, is_private=True, reviewer_user_ids=[first.id]))
    steps = f'escalate = [{{ after = "1m", to = ["{new_group(admin, lead)}"] }}]'
    data(set_rules(admin, source, rule("all", "true", "ask", steps, reviewers=[first.email])))
    action = source.ask()
    server.advance_clock(61)
    assert kinds(admin, action, *heard) == [["new"], ["escalated"], [], [], ["new", "escalated"], []]

    data(set_rules(admin, source, rule("all", "true", "ask", steps, reviewers=[first.email, other.email])))
    data(first.act(action, "reassignment", to=[first.email, lead.email]))
    assert kinds(admin, action, *heard[:3]) == [["new"], ["escalated", "reassigned"], ["new"]]

    data(go_away(server, lead, stand_in, after=60))
    server.advance_clock(61)
    assert admin.settled(heard[3], 1) == [("handed_over", "sent")]
    decided = data(stand_in.decide(action, "approve"))
    assert (decided["is_escalated"], decided["stand_in_for"]["id"]) == (True, lead.id)
