"""What is large is stored once, and a replay is still the first response."""

import asyncio
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.server.core import idempotency_keys, parts, retention
from tests.support.server import data, new_source, unique

DAY = 24 * 3600


def noise(size, seed=0):
    """It does not compress below half."""
    return random.Random(seed).randbytes(size // 2).hex()


LARGE = {
    "content": {
        "description": noise(90_000),
        "subject": {"z": noise(110_000, 1), "a": 1.0},
        "context": [{"type": "logs", "content": noise(100_000, seed)} for seed in (2, 3)],
    },
    "metadata": {"metadata": {"report": noise(400_000)}},
}


def bytes_stored(server):
    def measure(db):
        if db.engine == "sqlite":
            [(pages,)], [(free,)], [(size,)] = (
                db.execute(f"PRAGMA {name}") for name in ("page_count", "freelist_count", "page_size")
            )
            return (pages - free) * size
        # The sizes of the live rows and of the indexes: the files also hold what is yet to be vacuumed.
        return sum(
            db.execute(
                f"SELECT coalesce(sum(pg_column_size(t.*)), 0) + pg_indexes_size('{name}') FROM {name} AS t"
            )[0][0]
            for name in db.table_names()
        )

    return server.service.database.read(measure)


def count_parts(server):
    asyncio.run(retention.purge(server.service))
    return server.service.database.read(
        lambda db: db.execute("SELECT count(*) FROM parts WHERE length(body) > 0")
    )[0][0]


@pytest.mark.parametrize("where", LARGE)
def test_a_keyed_repeat_of_a_400_kb_action_costs_under_2_kb(empty_server, where):
    source = new_source(empty_server)
    source.ask(key="first", dedupe_key="plan", **LARGE[where])
    before = bytes_stored(empty_server)
    for number in range(60):
        source.ask(key=f"repeat-{number}", dedupe_key="plan", **LARGE[where])
    assert (bytes_stored(empty_server) - before) / 60 < 2000


def test_content_is_stored_once_for_its_action_its_earlier_versions_and_its_replies(empty_server):
    source = new_source(empty_server)
    before = bytes_stored(empty_server)
    action = source.ask(key="first", **LARGE["content"])
    for number in range(5):
        data(source.patch(action, key=f"edit-{number}", title=f"Plan {number}"))
    # The rows take about 418,000 bytes. PostgreSQL's indexes add about 147,000, as each that was empty gets
    # its first 8 KB page. A second copy would pass 800,000.
    assert 400_000 < bytes_stored(empty_server) - before < 650_000


def test_a_replay_is_the_first_response_after_the_content_has_been_replaced(source, person):
    first = source.create(key="first", dedupe_key="plan", **LARGE["content"], metadata={"note": noise(999)})
    # The same fingerprint, with the keys in another order; and then other content.
    reordered = LARGE["content"] | {"subject": dict(reversed(LARGE["content"]["subject"].items()))}
    source.ask(dedupe_key="plan", title="Something else")
    latest = source.ask(dedupe_key="plan", **reordered)
    assert latest["content_fingerprint"] == data(first)["content_fingerprint"]
    assert list(data(person.decide(latest, "approve"))["subject"]) == ["a", "z"]

    again = source.create(key="first", dedupe_key="plan", **LARGE["content"], metadata={"note": noise(999)})
    assert again.status_code == 201
    assert again.content == first.content.replace(b'"idempotent_replay":false', b'"idempotent_replay":true')
    as_asked = data(source.get("/v1/source/asked", idempotency_key="first"))
    assert as_asked | {"idempotent_replay": False} == data(first)


def test_a_part_lasts_as_long_as_the_reply_or_the_action_that_needs_it(empty_server):
    source = new_source(empty_server)
    ask = {"dedupe_key": "plan", "description": noise(9000)}
    action = source.ask(key="short", metadata={"reading": noise(999, 1)}, **ask)
    source.ask(key="early", metadata={"reading": noise(999, 2)}, **ask)
    empty_server.advance_clock(DAY - 600)
    late = source.ask(key="late", metadata={"reading": noise(999, 2)}, **ask)
    assert count_parts(empty_server) == 3

    empty_server.advance_clock(1200 + 3600)  # Parts expire on the hour.
    assert count_parts(empty_server) == 2
    assert source.ask(key="late", metadata={"reading": noise(999, 2)}, **ask) == late | {
        "idempotent_replay": True
    }

    empty_server.advance_clock(DAY)
    assert count_parts(empty_server) == 1
    assert data(source.act(action, "cancel"))["description"] == ask["description"]

    empty_server.advance_clock(2 * DAY)
    empty_server.operate(lambda context: retention.apply_retention(context.service, 1))
    empty_server.advance_clock(120)
    assert count_parts(empty_server) == 0


def test_a_reply_that_is_stored_while_retention_sweeps_keeps_its_parts(empty_server, monkeypatch):
    source = new_source(empty_server)
    data(source.act(action := source.ask(description=noise(9000)), "cancel"))
    empty_server.advance_clock(2 * DAY)
    first = data(source.act(action, "cancel", key="late"))
    monkeypatch.setattr(
        idempotency_keys, "subjects_after", lambda *_, **__: (set(), None)
    )  # It looked too early.
    empty_server.operate(lambda context: retention.apply_retention(context.service, 1))
    empty_server.advance_clock(120)
    assert (data(source.get("/v1/source/actions")), count_parts(empty_server)) == ([], 1)
    assert data(source.act(action, "cancel", key="late")) == first | {"idempotent_replay": True}


_TEXT = st.text(st.sampled_from('\x01\x00"\\é🚀a')) | st.text(min_size=1).map(lambda text: text * 300)
_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | _TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(_TEXT, inner),
    max_leaves=6,
)


@settings(max_examples=40)
@given(fields=st.dictionaries(_TEXT, _VALUES, max_size=5))
def test_any_document_comes_back_byte_for_byte(server, fields):
    document, owner = msgspec.json.encode(fields | {"filler": noise(9000)}), unique("owner")
    packed = server.service.database.transact(lambda tx: parts.pack(tx, owner, document))
    assert len(packed) < len(document) - 8000
    assert server.service.database.read(lambda db: parts.unpack(db, owner, packed)) == document
