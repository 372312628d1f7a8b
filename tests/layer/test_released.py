"""Records that 0.1.0 wrote are honoured, and it can share a store with the present code during an upgrade."""

import gzip
import json
import sqlite3
import struct
import subprocess
import sys
import time
import uuid
from base64 import b64decode
from contextlib import closing
from hashlib import sha256

import msgspec
import psycopg
import pytest
import redis
from click.testing import CliRunner

from askonce.cli import main
from tests.layer.released.driver import HERE, WAYS, Shop, ways
from tests.support import released
from tests.support.programs import eventually

STORES = ["sqlite", "postgresql", "redis", "cluster"]
FROZEN = HERE / "0.1.0"
FROZEN_AT_MS, CASES = json.loads((FROZEN / "cases.json").read_text()).values()
SUM_OF_SUMS = "8241e66ea8e79ebe45a2a8afef2719f5ac95a50f13e51d32cb92d396f002abc2"
TIMES = ("started_at_ms", "lease_until_ms", "expires_at_ms", "purge_after_ms")


def start(label, runs_file):
    return Shop(released.python() if label == "old" else [sys.executable], label, runs_file)


@pytest.fixture(scope="module")
def runs_file(tmp_path_factory):
    return tmp_path_factory.mktemp("shop") / "runs"


@pytest.fixture(scope="module")
def new(runs_file):
    with start("new", runs_file) as shop:
        yield shop


@pytest.fixture(scope="module")
def old(runs_file):
    with start("old", runs_file) as shop:
        yield shop


def keys(store, *arguments):
    result = CliRunner().invoke(main, ["keys", *arguments, "--store", store])
    assert result.exit_code == 0, result.output
    return result.stdout


def who_ran(shop, calls):
    return [[run["by"] for run in runs] for runs in shop.runs(calls)]


def test_the_frozen_records_are_as_they_were_written():
    """If the present code cannot read them, change the code."""
    assert sha256((HERE / "SHA256SUMS").read_bytes()).hexdigest() == SUM_OF_SUMS
    sums = dict(line.split()[::-1] for line in (HERE / "SHA256SUMS").read_text().splitlines())
    assert {f"0.1.0/{path.name}": sha256(path.read_bytes()).hexdigest() for path in FROZEN.iterdir()} == sums


def thawed_value(value, shift_ms):
    """A Redis value is its record's length, a flag, the record as an array that ends in three times, and the
    result."""
    length, flag = struct.unpack_from(">IB", value)
    fields = msgspec.msgpack.decode(value[5 : 5 + length])
    record = msgspec.msgpack.encode([*fields[:-3], *(ms + shift_ms for ms in fields[-3:])])
    return struct.pack(">IB", len(record), flag) + record + value[5 + length :]


class TestFrozenRecords:
    @pytest.fixture(scope="class", params=STORES)
    @staticmethod
    def store(request, stores, postgres, tmp_path_factory):
        """Holds the records as if they had been written just now. Nothing but their times is changed."""
        shift_ms = round(time.time() * 1000) - FROZEN_AT_MS
        shift = "UPDATE askonce_keys SET " + ", ".join(f"{name} = {name} + {shift_ms}" for name in TIMES)
        if request.param == "sqlite":
            file = tmp_path_factory.mktemp("frozen") / "keys.db"
            file.write_bytes(gzip.decompress((FROZEN / "sqlite.db.gz").read_bytes()))
            with closing(sqlite3.connect(file)) as connection, connection:
                connection.execute(shift)
            return f"sqlite:///{file}"
        if request.param == "postgresql":
            url = postgres.new_database()
            load = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", FROZEN / "postgresql.sql", url]
            subprocess.run([postgres.bin / "psql", *load], check=True, stdout=subprocess.DEVNULL)
            with psycopg.connect(url) as connection:
                connection.execute(shift)
            return url
        url = stores[request.param]
        with (redis.Redis if request.param == "redis" else redis.RedisCluster).from_url(url) as client:
            for name, value in json.loads((FROZEN / "redis.json").read_text()).items():
                client.set(name, thawed_value(b64decode(value), shift_ms), ex=3600)
        return url

    @staticmethod
    def retries(store, *endings, of=None):
        """Calls that would succeed, under the keys of the frozen runs that ended in these ways."""
        found = [
            {"store": store, "way": case["way"], "key": key}
            for key, case in CASES.items()
            if case["ending"] in endings and case["way"] in (of or ways(store))
        ]
        assert found
        return found

    def test_results_and_stored_failures_are_replayed(self, store, new):
        calls = self.retries(store, "succeeds", "fails after its effect")
        assert new(calls) == [{"result": CASES[call["key"]]["replay"]} for call in calls]
        assert not any(new.runs(calls))

    def test_another_request_does_not_get_them(self, store, new):
        calls = [call | {"cents": 501} for call in self.retries(store, "succeeds")]
        assert new(calls) == [{"refused": "key_reused"}] * len(calls)
        assert not any(new.runs(calls))

    def test_another_caller_does_not_get_them(self, store, new):
        calls = self.retries(store, "succeeds", of=["asgi", "wsgi", "dataclass", "method"])
        outcomes = new([call | {"user": "max"} for call in calls])
        assert all("by new" in str(outcome["result"]) for outcome in outcomes)

    def test_a_result_that_was_not_kept_is_not_made_again(self, store, new):
        calls = self.retries(store, "returns too much")
        assert new(calls) == [{"refused": "not_replayable"}] * len(calls)
        assert not any(new.runs(calls))

    def test_a_key_that_was_free_runs_with_its_count_and_downstream_keys(self, store, new):
        calls = self.retries(store, "raises", "refuses")
        calls += self.retries(store, "hangs", of=["rerun", *(set(ways(store)) - set(WAYS))])
        first, again = new(calls), new(calls)
        assert first == again
        for call, outcome, [run] in zip(calls, first, new.runs(calls), strict=True):
            case = CASES[call["key"]]
            assert "by new" in str(outcome["result"])
            assert run["number"] == 2
            assert (run["downstream_key"], run["step_key"]) == (case["downstream_key"], case["step_key"])

    @pytest.mark.parametrize(("ending", "settle"), [("is abandoned", "done"), ("hangs", "release")])
    def test_an_abandoned_key_waits_for_an_operator(self, store, new, ending, settle):
        calls = self.retries(store, ending, of=WAYS)
        assert new(calls) == [{"refused": "outcome_unknown"}] * len(calls)
        for call in calls:
            [listed] = json.loads(keys(store, "list", "--state", "abandoned", "--key", call["key"], "--json"))
            keys(store, settle, listed["id"])
        outcomes = new(calls)
        if settle == "done":
            assert outcomes == [{"refused": "not_replayable"}] * len(calls)
        assert who_ran(new, calls) == [["new"] if settle == "release" else []] * len(calls)


def fresh(store, each_way, ending="succeeds"):
    return [{"store": store, "way": way, "key": uuid.uuid4().hex, "ending": ending} for way in each_way]


def retried(calls):
    return [call | {"ending": "succeeds"} for call in calls]


def assert_right_or_refused(outcomes, replays):
    """0.1.0 cannot open a sealed result, and may fail on it. It must not make anything else of it."""
    for outcome, replay in zip(outcomes, replays, strict=True):
        assert "result" in replay
        assert outcome == replay or "result" not in outcome


@pytest.mark.parametrize("kind", STORES)
class TestSharingAStore:
    def test_what_the_old_code_finished_is_replayed_by_the_new(self, kind, stores, old, new):
        calls = fresh(stores[kind], ways(stores[kind]))
        calls += fresh(stores[kind], ["asgi", "wsgi", "plain"], "fails after its effect")
        old(calls)
        replays = old(retried(calls))
        assert all("result" in replay for replay in replays)
        assert new(retried(calls)) == replays
        assert old(retried(calls)) == replays
        assert who_ran(new, calls) == [["old"]] * len(calls)

    def test_what_the_new_code_finished_is_not_run_by_the_old(self, kind, stores, old, new):
        calls = fresh(stores[kind], ways(stores[kind]))
        calls += fresh(stores[kind], ["asgi", "wsgi", "plain"], "fails after its effect")
        new(calls)
        replays = new(retried(calls))
        for _ in "12":  # Its failure on the first retry must not have freed the key.
            assert_right_or_refused(old(retried(calls)), replays)
        assert new(retried(calls)) == replays
        assert who_ran(new, calls) == [["new"]] * len(calls)

    @pytest.mark.parametrize(
        ("ending", "refusal"), [("is abandoned", "outcome_unknown"), ("returns too much", "not_replayable")]
    )
    def test_what_either_left_without_a_result_is_not_run(self, kind, stores, old, new, ending, refusal):
        for first, second in ((old, new), (new, old)):
            calls = fresh(stores[kind], ["asgi", "wsgi", "plain"], ending)
            first(calls)
            outcomes = second(retried(calls))
            if second is new:
                assert outcomes == [{"refused": refusal}] * 3
            assert not any("result" in outcome for outcome in outcomes)
            assert who_ran(new, calls) == [[first.label]] * 3

    def test_each_key_runs_once_when_both_race_for_it(self, kind, stores, old, new):
        calls, seen = [], {old: [], new: []}
        for turn in range(12):
            calls += (batch := fresh(stores[kind], WAYS))
            for shop in (old, new) if turn % 2 else (new, old):
                shop.start(batch)
            for shop in seen:
                seen[shop] += shop.outcomes()
        replays = new(calls)
        assert {tuple(labels) for labels in who_ran(new, calls)} == {("old",), ("new",)}
        for outcomes in seen.values():
            assert_right_or_refused(outcomes, replays)
        assert not any("error" in outcome for outcome in seen[new])


@pytest.mark.parametrize(("first", "second"), [("old", "new"), ("new", "old")])
def test_a_key_that_one_is_running_is_not_run_by_the_other_even_after_a_crash(first, second, stores, request):
    other = request.getfixturevalue(second)
    calls = [call for kind in STORES for call in fresh(stores[kind], ["asgi", "wsgi", "plain"], "hangs")]
    with start(first, other.runs_file) as shop:
        shop.start(calls)
        eventually(lambda: all(shop.runs(calls)))
        # On a machine that stalls for a whole lease, a live run looks abandoned.
        assert {outcome["refused"] for outcome in other(retried(calls))} <= {"in_progress", "outcome_unknown"}
    eventually(lambda: other(retried(calls)) == [{"refused": "outcome_unknown"}] * len(calls))
    assert who_ran(other, calls) == [[first]] * len(calls)
