"""No Source starves another, and nothing leaves a restored copy."""

import asyncio
from contextlib import ExitStack

from hypothesis import given
from hypothesis import strategies as st

from askonce.server.core import admin_log
from askonce.server.core.callers import OPERATOR
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.outbox import hold, lanes, turns
from askonce.server.outbox.turns import Allowance
from tests.support.pages import Visitor, text_of
from tests.support.programs import eventually
from tests.support.receiver import Receiver
from tests.support.server import data, new_source


def cancelled(source, url):
    return data(source.act(source.ask(callback_url=url), "cancel"))


def test_a_source_with_many_hanging_receivers_delays_no_other_source(server, source, receiver, monkeypatch):
    monkeypatch.setattr(turns, "OF_AN_OWNER", Allowance(2, 4))
    monkeypatch.setattr(turns, "OF_ALL", Allowance(2, 4))
    monkeypatch.setattr(lanes, "PAGE", 2)
    quiet = new_source(server)
    with ExitStack() as stack:
        hanging = [stack.enter_context(Receiver()) for _ in range(9)]
        for one in hanging:
            one.hang()
            cancelled(source, one.url)
        cancelled(quiet, receiver.url)
        receiver.wait_for()
        assert sum(len(one.received) for one in hanging) <= 4
        for one in hanging:
            one.release()
        eventually(lambda: all(one.received for one in hanging))


_LANES = st.builds("hook_{}/{}".format, st.sampled_from("abcdef"), st.integers(0, 40))


@given(st.lists(_LANES, unique=True, max_size=100), st.dictionaries(_LANES, st.integers(1, 16), max_size=100))
def test_an_idle_owner_always_gets_an_attempt_and_no_lane_is_overfilled(due, running):
    wanted = turns.share_out([*due, "hook_quiet/1"], running, lambda lane: 16)
    assert wanted["hook_quiet/1"] >= 1
    assert all(room + running.get(lane, 0) <= 16 for lane, room in wanted.items())


async def resume(context):
    def run(commit, caller):
        commit.log(caller, admin_log.RESUMED, {})
        return Reply.of(hold.end(commit))

    await context.transact(run)


def test_a_held_copy_sends_only_tests_and_gives_up_nothing(server, source, admin, receiver):
    server.service.database.transact(
        lambda tx: admin_log.add(tx, server.service.vault, OPERATOR.actor, admin_log.HELD, {}, tx.now_ms())
    )
    channel = admin.listen(receiver, source_id=source.id)
    action = cancelled(source, receiver.url)
    server.advance_clock(3 * 24 * 3600)
    data(admin.write("POST", f"/v1/admin/destinations/{channel['id']}/test"))
    assert [request.json["title"] for request in receiver.wait_for()] == ["A test from askonce"]
    assert {(one["attempts"], one["next_attempt_at"]) for one in admin.log(action)} == {(0, None)}
    with Visitor(server, admin) as boss:
        assert "held since a restore" in text_of(boss.get("/admin/deliveries"))

    receiver.answers.append(500)
    asyncio.run(resume(Context(server.service, OPERATOR)))
    assert admin.settled(action) == [("new", "skipped"), ("action.cancelled", "sent")]
