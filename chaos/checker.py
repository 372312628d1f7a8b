"""Reading the clients' history against the database. It uses plain SQL, and none of the server's rules."""

import json
from collections import Counter, defaultdict
from contextlib import closing
from itertools import pairwise
from urllib.parse import urlsplit

from askonce.db import Database
from askonce.idempotency.rules import digest
from chaos import gate_checker
from chaos.watches import is_incident, no_incident_lost_or_doubled

#: Whether the stored Action shows this call's effect.
_SHOWS = {
    "decision": lambda call, action: action.get("closing", {}).get("reason") == call.key,
    "cancel": lambda call, action: action["status"] == "cancelled",
    "execution": lambda call, action: (
        action.get("lease", {}).get("worker_hash") == digest(call.body["worker_id"])
    ),
    "outcome": lambda call, action: action.get("outcome", {}).get("note") == call.body["note"],
}


def stored_actions(database_url):
    """Each Action by its id: its stored state, with its `content` and its `events` in order."""
    with closing(Database(database_url).connect(writes=False)) as db:
        actions = {
            action_id: json.loads(state) | {"status": status, "content": json.loads(content), "events": []}
            for action_id, status, state, content in db.execute(
                "SELECT id, status, state, content FROM actions"
            )
        }
        for action_id, event in db.execute("SELECT action_id, event FROM events ORDER BY sequence"):
            if action_id in actions:  # One may have been made since the first query.
                actions[action_id]["events"].append(json.loads(event))
    return actions


def every_acknowledged_write_is_there(history, actions):
    asked = {
        (event["action_id"], event["action_version"])
        for action in actions.values()
        for event in action["events"]
        if event["type"] in ("action.created", "action.updated")
    }
    is_there = {
        "create": lambda call, action: (action["id"], call.answer["action_version"]) in asked
    } | _SHOWS
    for verb, check in is_there.items():
        for call in history.acknowledged(verb):
            action_id = (call.seen or call.answer)["id"]
            if action_id not in actions or not check(call, actions[action_id]):
                yield f"{action_id} does not show the {verb} {call.key or call.body['worker_id']}"
    for action_id, action in actions.items():
        if [event["sequence"] for event in action["events"]] != list(range(1, action["event_count"] + 1)):
            yield f"{action_id} has gaps in its events"


def one_action_for_each_key(history, actions):
    answers = defaultdict(set)
    for call in history.acknowledged("create"):
        answers[call.key].add((call.status, call.answer["id"], call.answer["action_version"]))
    for key, different in answers.items():
        if len(different) > 1:
            yield f"the key {key} got different answers: {sorted(different)}"
    # Every create was retried until it was answered, so an Action that nobody was told of is a duplicate.
    made = {
        action_id for different in answers.values() for status, action_id, _ in different if status == 201
    }
    for action_id in actions.keys() - made:
        yield f"no client was told that it had made {action_id}"


def one_open_action_for_each_dedupe_key_with_an_exact_count(history, actions):
    keys = defaultdict(set)
    for call in history.acknowledged("create"):
        keys[call.answer["id"]].add(call.key)
    lives = defaultdict(list)
    for action_id, action in actions.items():
        if (counted := action.get("occurrence_count", 1)) != len(keys[action_id]):
            yield f"{action_id} counts {counted} occurrences, of {len(keys[action_id])} requests"
        if dedupe_key := action.get("dedupe_key"):
            closed_at_ms = action.get("closing", {}).get("at_ms", float("inf"))
            lives[dedupe_key].append((action["created_at_ms"], closed_at_ms, action_id))
    for dedupe_key, spans in lives.items():
        for (_, closed_at_ms, earlier), (created_at_ms, _, later) in pairwise(sorted(spans)):
            if created_at_ms < closed_at_ms:
                yield f"{earlier} and {later} were open at once under {dedupe_key}"


def no_decision_on_unseen_content(history, actions):
    decisions = {call.key: call for call in history.calls if call.verb == "decision"}
    for action_id, action in actions.items():
        if action["status"] != "resolved":
            continue
        call = decisions.get(action["closing"].get("reason"))
        if not call or call.seen["id"] != action_id:
            yield f"{action_id} was resolved by no client"
        elif call.seen["subject"] != action["content"]["subject"]:
            yield f"{action_id} holds {action['content']['subject']}; its reviewer saw {call.seen['subject']}"
        elif not call.body["allow_repeats"] and call.seen["action_version"] != action.get("version", 1):
            yield f"{action_id} was decided at a later version than its reviewer saw"
        elif action["closing"]["response"]["value"] != call.body["option_id"]:
            yield f"{action_id} holds another answer than its reviewer gave"


def at_most_one_execution(history, actions):
    for action_id, times in Counter(history.effects).items():
        if times > 1:
            yield f"{action_id} was carried out {times} times"
        closing = actions.get(action_id, {}).get("closing", {})
        if closing.get("response", {}).get("value") != "approve":
            yield f"{action_id} was carried out with no approval"


def every_terminal_webhook_is_delivered(history, actions):
    arrived = {
        (body["data"]["action_id"], path, body["data"]["status"]) for path, body in list(history.webhooks)
    }
    due = {
        (action["id"], urlsplit(call.body["callback_url"]).path, action["status"])
        for call in history.acknowledged("create")
        if (action := actions.get(call.answer["id"])) and action["status"] != "open"
    }
    for action_id, path, status in due - arrived:
        yield f"{path} was not told that {action_id} is {status}"
    for action_id, path, status in arrived - due:
        yield f"{path} was told that {action_id} is {status}, which was not due"


def no_answer_that_a_fault_does_not_excuse(history, actions):
    yield from history.surprises
    for call in history.calls:
        if call.verb in ("create", "outcome") and call.status == 409:
            yield f"the {call.verb} {call.key} was refused"
        elif call.verb in ("decision", "execution") and call.status == 409:
            action = actions.get(call.seen["id"])
            if action and _SHOWS[call.verb](call, action):
                yield f"{action['id']} shows a {call.verb} that was refused"
    # A server that refuses everything would keep every other promise.
    for verb in ("create", "decision", "execution", "outcome"):
        if not history.acknowledged(verb):
            yield f"no {verb} was ever acknowledged"


PROMISES = [
    every_acknowledged_write_is_there,
    one_action_for_each_key,
    one_open_action_for_each_dedupe_key_with_an_exact_count,
    no_decision_on_unseen_content,
    at_most_one_execution,
    every_terminal_webhook_is_delivered,
    no_answer_that_a_fault_does_not_excuse,
]


def check(history, actions):
    """The violations of each promise."""
    incidents = {action_id: action for action_id, action in actions.items() if is_incident(action)}
    asked = {
        action_id: action
        for action_id, action in actions.items()
        if action_id not in incidents and "gate" not in action["content"]
    }
    violations = {promise: list(promise(history, asked)) for promise in PROMISES}
    violations[no_incident_lost_or_doubled] = list(no_incident_lost_or_doubled(history, incidents))
    return violations | gate_checker.check(history.builds)
