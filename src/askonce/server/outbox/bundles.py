"""One row for many deliveries, so that a flood costs each receiver a row a commit, and not a row a subject.

A bundle lists subjects, each in a place, once for all lanes. A row that has a bundle as its subject stands
for one delivery for each of its `places`, whose id is `ROW-PLACE`. These share the row's status and attempts.
One that fares otherwise is taken out, into a row of its own with that same id.

Channels and people see only single deliveries.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from msgspec.structs import replace

from askonce.db import Columns, Connection
from askonce.server.core.commit import Commit
from askonce.server.core.ids import new_id
from askonce.server.outbox import store
from askonce.server.outbox.pacing import BURST
from askonce.server.outbox.store import EndedAttempt, Leased, Parcel, Queued

#: The bits of a positive integer in SQL.
SIZE = 63
#: In SQL, whether a row of `deliveries` stands for a row of `bundles`.
STANDS_FOR = "subject_id = bundles.id AND (places >> CAST(place AS INTEGER)) & 1 = 1"
#: A table of every single delivery. `id` and `subject_id` are its row's.
SINGLES = f"""(
    SELECT
        deliveries.*,
        deliveries.id || coalesce('-' || place, '') AS own_id,
        coalesce(member_id, subject_id) AS own_subject_id
    FROM deliveries LEFT JOIN bundles ON {STANDS_FOR} WHERE places IS NULL OR place IS NOT NULL
) AS singles"""

#: Subjects by their bundle and place.
_Members = Mapping[tuple[str | None, int], str]

_MEMBER = Columns(id=str, place=int, member_id=str)
_MEMBERS = "SELECT id, place, member_id FROM batch CROSS JOIN bundles WHERE id = wanted"
_BUNDLES_OF = "SELECT id FROM batch CROSS JOIN bundles WHERE member_id = wanted"
_TAKEN = Columns(own_id=str, wanted=str, own_subject_id=str, bit=int)
_STILL_IN = "deliveries.id = wanted AND places & bit <> 0"
_SHARED = """
    lane, kind, recipient_id, note, status, attempts, detail, due_at_ms, retry_until_ms,
    created_at_ms, updated_at_ms, is_leased, resent_after
"""
_COPY_ROW = f"""
    INSERT INTO deliveries (id, subject_id, {_SHARED})
    SELECT own_id, own_subject_id, {_SHARED} FROM batch CROSS JOIN deliveries WHERE {_STILL_IN}
"""
_COPY_ATTEMPTS = f"""
    INSERT INTO delivery_attempts SELECT own_id, number, ended_at_ms, a.status, a.detail, title, text
    FROM batch CROSS JOIN deliveries CROSS JOIN delivery_attempts AS a
    WHERE {_STILL_IN} AND delivery_id = wanted
"""
_BITS = Columns(wanted=str, bits=int)
_CLEAR = "UPDATE deliveries SET places = places & (~bits) FROM batch WHERE id = wanted"
_DROP_EMPTY = "DELETE FROM deliveries WHERE id IN (SELECT wanted FROM batch) AND places = 0"


def add(commit: Commit, subjects_of: Mapping[Queued, Collection[str]]) -> None:
    """Queue each of these, in a paced lane, once for each of its subjects.

    Only more than `BURST` share a row: that many go in a digest anyway.
    """
    subjects = list(dict.fromkeys(chain.from_iterable(subjects_of.values())))
    queued, members = [], []
    for start in range(0, len(subjects), SIZE):
        bundle_id, some = new_id("bnd", commit.now_ms), subjects[start : start + SIZE]
        bits = {subject: 1 << place for place, subject in enumerate(some)}
        for one, own in subjects_of.items():
            places = sum(bits[subject] for subject in bits.keys() & own)
            if places.bit_count() > BURST:
                queued.append(one._replace(subject_id=bundle_id, places=places))
            else:
                queued += [one._replace(subject_id=some[place]) for place in _each(places)]
        if any(one.subject_id == bundle_id for one in queued):
            members += [(bundle_id, place, subject) for place, subject in enumerate(some)]
    commit.db.send_batch("INSERT INTO bundles SELECT * FROM batch", _MEMBER, members)
    store.add(commit, queued)


def row_of(delivery_id: str) -> str:
    """The row that it was queued in."""
    return delivery_id.partition("-")[0]


def unpack(db: Connection, parcels: Sequence[Parcel]) -> list[Parcel]:
    """The same parcels, with single deliveries in place of their rows."""
    members = _members(db, (row for parcel in parcels for row in parcel.deliveries))
    return [replace(parcel, deliveries=list(_singles(parcel.deliveries, members))) for parcel in parcels]


def lock_covered(tx: Connection, lane: str, now_ms: int, due: Sequence[Leased]) -> list[Leased]:
    """The deliveries that wait about the same subjects as these rows, each in a row of its own."""
    if not (waiting := store.lock_waiting(tx, lane, now_ms)):
        return []
    subjects = {one.subject_id for one in _singles(due, _members(tx, due))}
    and_bundles = subjects | {id for (id,) in tx.execute_wanted(_BUNDLES_OF, filter(None, subjects))}
    rows = [row for row in waiting if row.subject_id in and_bundles]
    covered = [one for one in _singles(rows, _members(tx, rows)) if one.subject_id in subjects]
    take_out(tx, {one.id: one.subject_id for one in covered})
    return [replace(one, places=None) for one in covered]


def repack(tx: Connection, attempt: EndedAttempt) -> EndedAttempt:
    """The attempt with a result for each row. Of a shared row, all that fared unlike most are taken out.

    So is each whose result has a title, which must not outlive its subject.
    """
    parcel, results = attempt
    if not any(one.places for one in parcel.deliveries):
        return attempt
    singles = list(zip(parcel.deliveries, results, strict=True))
    counts = Counter((row_of(one.id), result) for one, result in singles if one.places and not result.title)
    commonest = {row_id: result for (row_id, result), _ in reversed(counts.most_common())}
    shared, apart = {}, []
    for one, result in singles:
        if one.places and result == commonest.get(row_id := row_of(one.id)):
            shared[row_id] = one
        else:
            apart.append((one, result))
    take_out(tx, {one.id: one.subject_id for one, _ in apart if one.places})
    rows = apart + [(replace(one, id=row_id), commonest[row_id]) for row_id, one in shared.items()]
    return replace(parcel, deliveries=[row for row, _ in rows]), [result for _, result in rows]


def take_out(tx: Connection, subject_of: Mapping[str, str | None]) -> None:
    """Give these deliveries, by id, rows of their own, unless they have them."""
    taken = []
    bits_of: Counter[str] = Counter()
    for own_id, subject_id in subject_of.items():
        row_id, _, place = own_id.partition("-")
        if place:
            taken.append((own_id, row_id, subject_id, 1 << int(place)))
            bits_of[row_id] |= 1 << int(place)
    store.lock(tx, bits_of)
    tx.send_batch(_COPY_ROW, _TAKEN, taken)
    tx.send_batch(_COPY_ATTEMPTS, _TAKEN, taken)
    tx.send_batch(_CLEAR, _BITS, list(bits_of.items()))
    tx.send_wanted(_DROP_EMPTY, bits_of)


def _members(db: Connection, rows: Iterable[Leased]) -> _Members:
    bundle_ids = {row.subject_id or "" for row in rows if row.places}
    return {(id, place): member for id, place, member in db.execute_wanted(_MEMBERS, bundle_ids)}


def _singles(rows: Iterable[Leased], members: _Members) -> Iterator[Leased]:
    """Each keeps its row's `places`, which marks it as sharing that row."""
    for row in rows:
        if not row.places:
            yield row
        for place in _each(row.places or 0):
            yield replace(row, id=f"{row.id}-{place}", subject_id=members.get((row.subject_id, place)))


def _each(places: int) -> Iterator[int]:
    return (place for place in range(places.bit_length()) if places >> place & 1)
