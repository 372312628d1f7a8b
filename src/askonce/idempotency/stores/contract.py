"""The store contract, as pytest tests. To check a store of your own:

    from askonce.idempotency.stores.contract import StoreContract

    class TestMyStore(StoreContract):
        @pytest.fixture
        def store(self):
            return MyStore(...)

The store need not be empty. Call `pytest.register_assert_rewrite` on this module for detailed failures.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from askonce.idempotency.rules.records import Read, Record, Reserve, State, StoreCommand, StoreReply, Update
from askonce.idempotency.stores.base import Store

_HOUR_MS = 3_600_000


def _reservation(**changes: Any) -> Reserve:
    fresh = Reserve(uuid4().hex, uuid4().hex, "print", "clé", "POST /x", 1, False, False, 60_000, _HOUR_MS, 1)
    return replace(fresh, **changes)


def _update(of: Reserve, state: State, **changes: Any) -> Update:
    return replace(
        Update(of.id, of.owner, State.RUNNING, state, of.key, of.operation, 0, _HOUR_MS), **changes
    )


def _apply(store: Store, *commands: StoreCommand) -> list[StoreReply]:
    replies = [reply for reply in store.apply(commands) if isinstance(reply, StoreReply)]
    assert len(replies) == len(commands)
    return replies


def _applies(store: Store, command: StoreCommand) -> bool:
    return _apply(store, command)[0].applied


def _held(store: Store, **changes: Any) -> Reserve:
    reservation = _reservation(**changes)
    assert _applies(store, reservation)
    return reservation


def _read(store: Store, of: Reserve) -> Record:
    [reply] = _apply(store, Read(of.id))
    assert not reply.applied
    assert reply.record is not None
    return reply.record


def _eventually(check: Callable[[], bool]) -> None:
    give_up_at = time.monotonic() + 30
    while not check():
        assert time.monotonic() < give_up_at
        time.sleep(0.02)


class StoreContract:
    def test_a_reservation_is_kept_whole_and_timed_by_the_stores_clock(self, store: Store) -> None:
        asked = _reservation(attempt=3, rerun=True, transactional=True)
        [reply] = _apply(store, asked)
        now = reply.now_ms
        assert reply.applied
        found = _read(store, asked)
        times = (found.started_at_ms, found.lease_until_ms, found.expires_at_ms)
        assert found == Record(
            asked.id, asked.owner, State.RUNNING, "print", "clé", "POST /x", 3, True, True, *times
        )
        for time_ms, expected in zip(times, (now, now + 60_000, now + _HOUR_MS), strict=True):
            assert abs(time_ms - expected) < 10_000

    def test_an_unknown_id_has_no_record(self, store: Store) -> None:
        for reply in _apply(store, Read(uuid4().hex), _update(_reservation(), State.DONE)):
            assert (reply.applied, reply.record) == (False, None)

    def test_a_later_reservation_gets_the_record_and_changes_nothing(self, store: Store) -> None:
        first = _held(store)
        before = _read(store, first)
        for again in (first, _reservation(id=first.id, fingerprint="other")):
            [reply] = _apply(store, again)
            assert (reply.applied, reply.record) == (False, before)
            assert reply.now_ms >= before.started_at_ms

    def test_one_of_a_batch_of_rivals_wins(self, store: Store) -> None:
        record_id = uuid4().hex
        rivals = [_reservation(id=record_id) for _ in range(10)]
        replies = _apply(store, *rivals)
        [winner] = [rival for rival, reply in zip(rivals, replies, strict=True) if reply.applied]
        assert [reply.record.owner for reply in replies if reply.record] == [winner.owner] * 9

    def test_one_of_several_threads_wins_each_key(self, store: Store) -> None:
        ids = [uuid4().hex for _ in range(30)]
        batches = [[_reservation(id=i) for i in ids[:: 1 if n % 2 else -1]] for n in range(4)]
        with ThreadPoolExecutor(4) as threads:
            answers = list(threads.map(lambda batch: _apply(store, *batch), batches))
        won = [
            c.id
            for b, a in zip(batches, answers, strict=True)
            for c, r in zip(b, a, strict=True)
            if r.applied
        ]
        assert sorted(won) == sorted(ids)

    def test_a_result_comes_back_byte_for_byte(self, store: Store) -> None:
        results = [None, b"", b"0", bytes(range(256)), bytes(range(256)) * 8192]
        held = [_held(store) for _ in results]
        endings = [_update(h, State.DONE, result=result) for h, result in zip(held, results, strict=True)]
        assert all(reply.applied for reply in _apply(store, *endings))
        assert [(_read(store, h).state, _read(store, h).result) for h in held] == [
            (State.DONE, r) for r in results
        ]

    def test_an_update_replaces_the_key_and_the_operation(self, store: Store) -> None:
        held = _held(store)
        assert _applies(store, _update(held, State.DONE, key="#0a1b", operation="POST"))
        assert (_read(store, held).key, _read(store, held).operation) == ("#0a1b", "POST")

    def test_only_the_owner_changes_a_record(self, store: Store) -> None:
        held = _held(store)
        before = _read(store, held)
        for state in State:
            [reply] = _apply(store, _update(held, state, owner="another", result=b"x"))
            assert (reply.applied, reply.record) == (False, before)

    def test_a_done_record_is_not_renewed_released_or_overwritten(self, store: Store) -> None:
        held = _held(store)
        assert _applies(store, _update(held, State.DONE, result=b"first"))
        before = _read(store, held)
        for state in State:
            [reply] = _apply(store, _update(held, state, result=b"second"))
            assert (reply.applied, reply.record) == (False, before)

    def test_an_update_that_names_the_done_state_may_change_it(self, store: Store) -> None:
        held = _held(store)
        assert _applies(store, _update(held, State.DONE, result=b"cut off"))
        assert _applies(store, _update(held, State.DONE, was=State.DONE))
        assert _read(store, held).result is None

    def test_an_owner_may_renew_or_finish_after_its_lease_has_lapsed(self, store: Store) -> None:
        held = _held(store, lease_ms=0)
        before = _read(store, held)
        assert _applies(store, _update(held, State.RUNNING, lease_ms=_HOUR_MS, may_wait=False))
        assert _read(store, held).lease_until_ms >= before.lease_until_ms + _HOUR_MS
        assert _applies(store, _update(_held(store, lease_ms=0), State.DONE))

    def test_permission_to_rerun_can_be_withdrawn_but_not_given(self, store: Store) -> None:
        held = _held(store, rerun=True)
        for asked, kept in ((True, True), (False, False), (True, False)):
            assert _applies(store, _update(held, State.RUNNING, rerun=asked))
            assert _read(store, held).rerun is kept

    def test_a_takeover_needs_the_version_that_it_saw(self, store: Store) -> None:
        held = _held(store, lease_ms=0)
        stale = _read(store, held).version
        assert _applies(store, _update(held, State.RUNNING, lease_ms=60_000))
        assert not _applies(store, _reservation(id=held.id, replacing=stale))
        assert _applies(store, _update(held, State.DONE, result=b"old"))

        version = _read(store, held).version
        rivals = [_reservation(id=held.id, attempt=2, replacing=version) for _ in range(3)]
        [winner] = [r for r, reply in zip(rivals, _apply(store, *rivals), strict=True) if reply.applied]
        found = _read(store, held)
        assert (found.owner, found.state) == (winner.owner, State.RUNNING)
        assert (found.attempt, found.result) == (2, None)
        assert not _applies(store, _update(held, State.DONE))

    def test_a_scan_finds_every_record_with_its_failure_but_without_its_result(self, store: Store) -> None:
        many = [_reservation() for _ in range(1100)]
        for start in range(0, len(many), 100):
            _apply(store, *many[start : start + 100])
        assert _applies(store, _update(many[0], State.DONE, result=b"private"))
        assert _applies(store, _update(many[1], State.RUNNING, result=b"500 KeyError"))
        found = {record.id: record for record, _ in store.scan()}
        assert found.keys() >= {reservation.id for reservation in many}
        assert found[many[0].id] == replace(_read(store, many[0]), result=None)
        assert found[many[1].id].result == b"500 KeyError"

    def test_expired_records_go_and_others_stay(self, store: Store) -> None:
        done, released, staying = _held(store), _held(store, ttl_ms=_HOUR_MS), _held(store, lease_ms=0)
        assert _applies(store, _update(done, State.DONE, keep_ms=1))
        assert _applies(store, _update(released, State.RELEASED, keep_ms=1))

        def is_gone() -> bool:
            store.purge()
            return not any(reply.record for reply in _apply(store, Read(done.id), Read(released.id)))

        _eventually(is_gone)
        assert _read(store, staying).owner == staying.owner
