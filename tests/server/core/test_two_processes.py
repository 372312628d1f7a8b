"""Races between two server processes on one database."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import pytest

from tests.support.server import ServerProcess, data, unique

ROUNDS = 15


@pytest.fixture(scope="module")
def pair(new_database_url, tmp_path_factory):
    """(source, person) as each of two servers sees them. The servers start together, on an empty database."""
    folder, url = tmp_path_factory.mktemp("pair") / "data", new_database_url()
    servers = [ServerProcess(folder, ASKONCE_DATABASE_URL=url) for _ in range(2)]
    with ExitStack() as stack:
        together(*(lambda server=server: stack.enter_context(server) for server in servers))
        source, person = servers[0].source(), servers[1].person()
        yield [(source.at(server.url), person.at(server.url)) for server in servers]


def together(*calls):
    barrier = Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (barrier.wait(), call())[1], calls))


def on_both(pair, call, times=3):
    return together(*(lambda callers=callers: call(*callers) for callers in pair * times))


def statuses(responses):
    return Counter(response.status_code for response in responses)


def test_one_key_makes_one_action(pair):
    for key in (unique("key") for _ in range(ROUNDS)):
        results = [data(r, 201) for r in on_both(pair, lambda source, _, key=key: source.create(key=key))]
        assert len({result["id"] for result in results}) == 1
        assert sum(not result["idempotent_replay"] for result in results) == 1


def test_the_first_occurrences_of_a_dedupe_key_make_one_action_with_an_exact_count(pair):
    for key in (unique("dedupe") for _ in range(ROUNDS)):
        responses = on_both(pair, lambda source, _, key=key: source.create(dedupe_key=key))
        assert statuses(responses) == {201: 1, 200: 5}
        assert sorted(data(response)["occurrence_count"] for response in responses) == [1, 2, 3, 4, 5, 6]
        assert len({data(response)["id"] for response in responses}) == 1


def test_one_decision_and_then_one_worker_win(pair):
    for action in (pair[0][0].ask() for _ in range(ROUNDS)):
        assert statuses(on_both(pair, lambda _, person, a=action: person.decide(a, "approve"))) == {
            200: 1,
            409: 5,
        }
        assert statuses(on_both(pair, lambda source, _, a=action: source.claim(a, unique("w")))) == {
            201: 1,
            409: 5,
        }


def test_a_decision_that_races_a_merge_is_never_about_unseen_content(pair):
    (source, _), (_, person) = pair
    for key in (unique("dedupe") for _ in range(ROUNDS * 2)):
        seen = source.ask(dedupe_key=key, title="Seen")
        decision, merge = together(
            lambda seen=seen: person.decide(seen, "approve", allow_repeats=True),
            lambda key=key: source.create(dedupe_key=key, title="Unseen"),
        )
        now = source.read(seen)
        assert (decision.status_code, merge.status_code, now["status"], now["title"]) in [
            (200, 201, "resolved", "Seen"),
            (409, 200, "open", "Unseen"),
        ]
