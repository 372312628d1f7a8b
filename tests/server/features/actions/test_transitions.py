"""The table of transitions is what the server does, and what the manual draws."""

from askonce.server.features.actions.rules.transitions import TRANSITIONS
from tests.support.examples import manual
from tests.support.server import new_source

# Only a restore and a rule lead to these, and their own tests cover them.
ELSEWHERE = {("resolved", "action.outcome_unknown", "outcome_unknown"), ("open", "action.escalated", "open")}
ARROWS = [(start, kind, end) for start, moves in TRANSITIONS.items() for kind, end in moves.items()]


def test_the_manuals_diagram_is_drawn_from_the_table():
    labels = {}
    for start, kind, end in ARROWS:
        labels.setdefault((start.replace("unasked", "[*]"), end), []).append(kind.removeprefix("action."))
    lines = "".join(f"    {start} --> {end}: {', '.join(kinds)}\n" for (start, end), kinds in labels.items())
    diagram = f"```mermaid\nstateDiagram-v2\n{lines}```\n"
    assert diagram in manual("concepts.md"), f"Put this in concepts.md:\n{diagram}"


def test_callers_can_take_each_transition_and_no_other(server, person):
    source, seen = new_source(server), set()
    steps = {
        "edit": lambda action: source.patch(action, title=action["title"] + "!"),
        "vote": lambda action: person.decide(action, "approve"),
        "cancel": lambda action: source.act(action, "cancel"),
        "claim": source.claim,
        "report": lambda action: source.report(action, worker_id="worker-1" if action["execution"] else None),
        "release": lambda action: source.act(action, "release", worker_id="worker-1"),
        "revoke": lambda action: source.act(action, "revocation"),
        "settle": lambda action: person.report(action, "failed"),
        "wait": lambda action: server.advance_clock(3600),
    }

    def phase(action):
        if action["outcome"] or action["withdrawal"]:
            return "finished" if action["outcome"] else "withdrawn"
        return (action["execution"] or {}).get("state", action["status"])

    def follow(path):
        """Take these steps with a new Action, and give where that leaves it."""
        action = source.ask(expires_in=600, approval_policy={"mode": "any"})
        seen.add(("unasked", "action.created", phase(action)))
        for name in path:
            before, count = phase(action), len(source.events(action))
            answer = steps[name](action)
            assert answer is None or not answer.is_server_error
            action = source.read(action)
            if new := [event["type"] for event in source.events(action)[count:]]:
                seen.update((before, kind, before) for kind in new[:-1])
                seen.add((before, new[-1], phase(action)))
            else:
                assert phase(action) == before
        return phase(action)

    paths, reached = [[]], {"open"}
    for path in paths:
        for name in steps:
            if (end := follow([*path, name])) not in reached:
                reached.add(end)
                paths.append([*path, name])
    follow(["vote", "claim", "wait", "settle", "report"])
    assert seen == set(ARROWS) - ELSEWHERE
