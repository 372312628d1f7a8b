"""Batches are bounded in bytes, and callers take turns. With the writer held still, nothing is timed."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from askonce.db.lines import Lines
from askonce.server.app import FEATURES
from askonce.server.core import credentials
from askonce.server.core.callers import EVERYONE, NOBODY, SOURCES
from askonce.server.core.hooks import Reaction
from askonce.server.core.replies import Reply
from askonce.server.core.writes import ACCOUNTS_LOCK, Write
from askonce.server.embedded import EmbeddedServer
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.watches.records import WATCHES
from tests.support.batches import held_still
from tests.support.programs import eventually
from tests.support.server import data, new_source
from tests.support.watches import Job

LARGE = {"description": "x" * 100_000, "metadata": {"report": "y" * 300_000}}


def test_edits_of_large_actions_go_a_few_at_a_time_and_let_another_source_pass(database_url, tmp_path):
    commits = []
    note = Reaction(ACTIONS, lambda _, changes: commits.append([change.after for change in changes]))
    features = [*FEATURES, Feature(reactions=[note])]
    with (
        EmbeddedServer(tmp_path, {"ASKONCE_DATABASE_URL": database_url}, features) as server,
        ThreadPoolExecutor(13) as pool,
    ):
        noisy, quiet, writer = new_source(server), new_source(server), server.service.writer
        actions = [noisy.ask(**LARGE) for _ in range(6)]
        quiet.ask()
        commits.clear()
        with held_still(server):
            edits = [pool.submit(noisy.patch, one, title=f"Edit {n}") for n, one in enumerate(actions * 2)]
            eventually(lambda: writer.queued >= 12)
            asking = pool.submit(quiet.ask, title="Quiet")
            eventually(lambda: writer.queued >= 13)
        assert [data(edit.result())["title"] for edit in edits] == [f"Edit {n}" for n in range(12)]
        assert asking.result()["title"] == "Quiet"
    assert max(sum(one.source_id == noisy.id for one in commit) for commit in commits) == 1
    assert [one.source_id for commit in commits for one in commit].index(quiet.id) <= 2


@given(
    owners=st.lists(st.sampled_from("abc"), min_size=1),
    most=st.integers(1, 8),
    choices=st.randoms(use_true_random=False),
)
def test_however_batches_are_cut_all_is_served_once_in_order_and_in_turn(owners, most, choices):
    lines, served, passed_over = Lines(), [], Counter()
    for item in enumerate(owners):
        lines.add(item[1], item)
    while lines:
        batch = lines.offer(most)
        assert 0 < len(batch) <= most
        served += (done := batch[: choices.randint(1, len(batch))])
        lines.served(len(done))
        for owner in "abc":
            is_left_out = lines.count_of(owner) and owner not in (one for _, one in done)
            passed_over[owner] = passed_over[owner] + 1 if is_left_out else 0
        assert max(passed_over.values()) <= 2
    assert sorted(served, key=lambda item: item[1]) == sorted(enumerate(owners), key=lambda item: item[1])


def test_signing_in_does_not_wait_behind_heartbeats(server, source):
    job, writer, heard = Job(source), server.service.writer, []

    def sign_in(commit, caller):
        heard.append(commit.get(WATCHES, job.id).run_count)
        return Reply.of(None)

    with ThreadPoolExecutor(72) as pool, held_still(server):
        for _ in range(70):
            pool.submit(job.send)
        eventually(lambda: writer.queued >= 70)
        pool.submit(writer.call, Write(sign_in, NOBODY, EVERYONE, alone_under=ACCOUNTS_LOCK))
        eventually(lambda: writer.queued >= 71)
    assert heard[0] < len(job.history()) == 70


def test_requests_that_arrive_together_do_not_each_look_their_caller_up(server, monkeypatch):
    source, looked_up, admit = new_source(server), [], credentials.admit
    monkeypatch.setattr(credentials, "admit", lambda *given: looked_up.append(given) or admit(*given))

    async def arrive(operator):
        return await asyncio.gather(*(server.service.authenticate(source.secret, SOURCES) for _ in range(64)))

    assert [caller.source.id for caller in server.operate(arrive)] == [source.id] * 64
    assert 0 < len(looked_up) <= 4  # Two at a time, and once more if the memory runs out meanwhile.
