"""Checking an audit export with no call to the server, in the same memory whatever its size.

Entries come in the order of their Actions and links in the order of their commits, so both go into a scratch
database on disk, where they are matched by id.
"""

import math
import sqlite3
import time
from base64 import urlsafe_b64decode
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from hashlib import sha256

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Raw

from askonce.client.audit_signatures import SignatureCheck
from askonce.client.errors import InvalidReceipt
from askonce.client.reviewer_keys import ReviewerKeys
from askonce.protocol import chain
from askonce.protocol.admin import AuditEntry
from askonce.protocol.canonical import canonical_json
from askonce.protocol.chain import Block, Checkpoint, Ending, ExportedBlock, Statement
from askonce.protocol.fields import from_ms
from askonce.protocol.receipts import KeySet
from askonce.protocol.responses import Actor

#: Beyond this many, faults are only counted.
MAX_NAMED = 100
# More than lies between an entry's time and the end of its commit.
_SLACK_MS = 5 * 60_000
_DAY_MS = 86_400_000
_MAX_IN_FLIGHT = 1000
_LAST_MS = 253_402_300_799_000
# Listed this way round, since what 0.1.0 recorded has no verdict.
_NO_APPROVAL = ("rejected", "not_answered")

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE entries (id, digest, line, source_id, source_name, type, approves, runs);
    CREATE TABLE links (id, at_ms, source_id, environment, digest, block);
    CREATE TABLE blocks (number INTEGER PRIMARY KEY, hash, sealed_at_ms, has_checkpoint);
    -- The blocks that came without their links.
    CREATE TABLE bare (block);
"""
_INDEXES = "CREATE INDEX by_link ON links (id, digest); CREATE INDEX by_entry ON entries (id)"
_UNMATCHED = """
    SELECT id, line, EXISTS (SELECT 1 FROM links WHERE id = e.id) FROM entries AS e
    WHERE NOT EXISTS (SELECT 1 FROM links WHERE id = e.id AND digest = e.digest)
"""
_SEALED_TWICE = f"""
    SELECT id FROM links WHERE digest <> '{chain.RETIRED}' GROUP BY id HAVING min(digest) <> max(digest)
"""
# A checkpoint is made when all that has been committed is sealed.
_BACKDATED = f"""
    WITH settled AS MATERIALIZED (
        SELECT number, max(sealed_at_ms * has_checkpoint)
            OVER (ORDER BY number ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS until_ms
        FROM blocks
    )
    SELECT id, until_ms FROM links JOIN settled ON number = block
    WHERE at_ms < until_ms - {_SLACK_MS} AND digest <> '{chain.RETIRED}'
"""
# An event's id is its Action's, with another prefix and its number.
_ABSENT = f"""
    SELECT id, at_ms, block, (
        SELECT max(at_ms) FROM links
        WHERE id = 'act' || substr(l.id, 4, 31) AND digest = '{chain.RETIRED}' AND l.id LIKE 'evt%'
    ) FROM links AS l
    WHERE digest <> '{chain.RETIRED}' AND at_ms >= ? AND at_ms < ?
      AND environment IN (?, '{chain.NONE}') AND ? IN ('', source_id)
      AND NOT EXISTS (SELECT 1 FROM entries WHERE id = l.id)
"""
# An export that begins after an Action was decided cannot show that it was.
_UNAPPROVED = """
    SELECT id, line FROM entries AS claim WHERE runs IS NOT NULL AND (
        SELECT max(type IN ('action.created', 'action.resolved', 'action.cancelled', 'action.expired'))
           AND NOT max(approves IS claim.runs)
        FROM entries WHERE id BETWEEN substr(claim.id, 1, 34) AND substr(claim.id, 1, 34) || '~'
    )
"""


class _Actor(Actor, frozen=True, forbid_unknown_fields=True):
    pass


class _Line(AuditEntry, kw_only=True, forbid_unknown_fields=True):
    actor: _Actor
    #: As it was written, since a later server's content may have fields that this version would drop.
    content: Raw = Raw()  # type: ignore[assignment]


_decode_line = msgspec.json.Decoder(_Line).decode


@dataclass
class Findings:
    entries: int = 0
    fault_count: int = 0
    faults: list[str] = field(default_factory=list)
    #: What was checked, and what this export cannot show.
    notes: list[str] = field(default_factory=list)

    def fault(self, words: str) -> None:
        self.fault_count += 1
        if len(self.faults) < MAX_NAMED:
            self.faults.append(words)


def verify_export(
    lines: Iterable[bytes],
    keys: KeySet,
    checkpoints: Iterable[Checkpoint] | None = None,
    reviewers: ReviewerKeys | None = None,
    retention_days: int | None = None,
) -> Findings:
    """The export is sound if there are no `faults`. No entry under `retention_days` old may be missing."""
    with closing(sqlite3.connect("")) as scratch:
        scratch.executescript(_TABLES)
        signatures = SignatureCheck(keys, reviewers) if reviewers else None
        reading = _Reading(scratch, keys, signatures)
        scratch.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", reading.entries(lines))
        if statement := reading.signed_statement():
            scratch.executescript(_INDEXES)
            reading.check_entries(statement)
            reading.check_absent(statement, retention_days)
            reading.check_checkpoints(statement, checkpoints)
            reading.findings.notes[:0] = _extent(statement, reading.first)
        reading.findings.notes += signatures.notes() if signatures else []
        return reading.findings


class _Reading:
    def __init__(self, scratch: sqlite3.Connection, keys: KeySet, signatures: SignatureCheck | None) -> None:
        self.findings = Findings()
        self.first: Block | None = None
        self._scratch, self._signatures = scratch, signatures
        self._keys = [
            Ed25519PublicKey.from_public_bytes(urlsafe_b64decode(key.x + "==")) for key in keys.keys
        ]
        self._last: Block | None = None
        self._ending: Ending | None = None

    def entries(self, lines: Iterable[bytes]) -> Iterator[tuple[object, ...]]:
        known_content, its_fingerprint = Raw(), None
        for number, text in enumerate(lines, 1):
            if text.isspace():
                continue
            try:
                line = _decode_line(text.removeprefix(b"\xef\xbb\xbf"))
                if line.type == "chain.block":
                    self._take(msgspec.convert(line.data, ExportedBlock))
                elif line.type == "chain.end":
                    self._ending = msgspec.convert(line.data, Ending)
                else:
                    if line.content != known_content:
                        known_content, its_fingerprint = line.content, _fingerprint(line.content)
                    # No link has an empty digest, so content that is not its fingerprint's is a change.
                    digest = chain.link_of(line).digest if its_fingerprint == line.content_fingerprint else ""
                    self.findings.entries += 1
                    yield line.id, digest, number, line.source_id, line.source_name, *_step(line)
                    if self._signatures and line.type == "action.resolved":
                        self._signatures.check(line, line.content)
            except InvalidReceipt as error:
                self.findings.fault(
                    f"The decision on {line.action_id} (line {number}) is not proven. {error}"
                )
            except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
                self.findings.fault(f"Line {number} is not an entry: {error}")

    def _take(self, exported: ExportedBlock) -> None:
        block, last, fault = exported.block, self._last, self.findings.fault
        if last and (block.number, block.previous_hash) != (last.number + 1, last.hash):
            fault(f"The chain is broken between blocks {last.number} and {block.number}.")
        if block.follows_break:
            fault(f"The server found the chain altered, at {_when(block.sealed_at_ms)}.")
        if exported.links is not None and chain.hash_of_links(exported.links) != block.links_hash:
            fault(f"Block {block.number} was changed.")
        links = chain.links_in(exported.links or "")
        self._scratch.executemany(
            "INSERT INTO links VALUES (?, ?, ?, ?, ?, ?)", [(*one, block.number) for one in links]
        )
        self._scratch.execute(
            "INSERT OR REPLACE INTO blocks VALUES (?, ?, ?, 0)",
            (block.number, block.hash, block.sealed_at_ms),
        )
        if exported.links is None:
            self._scratch.execute("INSERT INTO bare VALUES (?)", (msgspec.json.encode(block),))
        self.first, self._last = self.first or block, block

    def signed_statement(self) -> Statement | None:
        if not (self._ending and self.first and self._last):
            self.findings.fault(
                "The file does not end with its proof. It is cut short, or is no JSON Lines export."
            )
            return None
        statement = self._ending.statement
        if statement.format != 1:
            self.findings.fault("A later version made this export. Upgrade askonce to check it.")
            return None
        if not self._is_signed(statement.message(), self._ending.signature):
            self.findings.fault("None of these keys signed the export, or its last line was changed.")
            return None
        if statement.last_hash != self._last.hash:
            self.findings.fault("The chain does not end in the block that the server signed.")
        if self.first.number and self.first.latest_so_far_ms >= statement.since_ms:
            self.findings.fault(f"The blocks before {self.first.number} were removed.")
        for (stored,) in self._scratch.execute("SELECT * FROM bare"):
            if (block := msgspec.json.decode(stored, type=Block)).bears_on(
                statement.since_ms, statement.until_ms
            ):
                self.findings.fault(f"The links of block {block.number} were removed.")
        return statement

    def check_entries(self, statement: Statement) -> None:
        run, fault = self._scratch.execute, self.findings.fault
        for entry_id, line, is_chained in run(_UNMATCHED):
            fault(f"{entry_id} (line {line}) was {'changed' if is_chained else 'added'}.")
        for entry_id, line in run(_UNAPPROVED):
            fault(f"{entry_id} (line {line}) began work that has no approval on the record.")
        for (entry_id,) in run(_SEALED_TWICE):
            fault(f"{entry_id} was changed, and sealed a second time.")
        for entry_id, line in run("SELECT id, max(line) FROM entries GROUP BY id HAVING count(*) > 1"):
            fault(f"{entry_id} (line {line}) was added a second time.")
        for entry_id, line, source_id, name in run(
            "SELECT id, min(line), source_id, source_name FROM entries GROUP BY 3, 4"
        ):
            if name not in (
                statement.source_names.get(source_id),
                *statement.former_names.get(source_id, ()),
            ):
                fault(f"{entry_id} (line {line}) was changed: its Source has another name.")

    def check_absent(self, statement: Statement, retention_days: int | None) -> None:
        # No server can be set to keep less than a day. It dates its deletions, and could postdate one.
        kept_ms = (retention_days or 1) * _DAY_MS
        now_ms = int(time.time() * 1000) + _SLACK_MS if retention_days else _LAST_MS
        scope = statement.since_ms, statement.until_ms, statement.environment, statement.source_id
        retired, youngest_ms, in_flight = 0, math.inf, list[str]()
        for entry_id, at_ms, block, retired_at_ms in self._scratch.execute(_ABSENT, scope):
            if retired_at_ms is not None:
                if (age_ms := min(retired_at_ms, now_ms) - at_ms) >= kept_ms:
                    retired, youngest_ms = retired + 1, min(youngest_ms, age_ms)
                else:
                    self.findings.fault(f"{entry_id}, of {_when(at_ms)}, was removed too soon for retention.")
            # The server says which blocks came too late for the export, so that excuses only the newest.
            elif (
                block > statement.complete_to
                and at_ms >= statement.until_ms - _SLACK_MS
                and len(in_flight) < _MAX_IN_FLIGHT
            ):
                in_flight.append(entry_id)
            else:
                self.findings.fault(f"{entry_id}, of {_when(at_ms)}, was removed.")
        if retired:
            self.findings.notes.append(
                f"Retention has deleted {retired:,} entries, so what they said cannot be shown. "
                f"The youngest was {youngest_ms // _DAY_MS} days old"
                + ("." if retention_days else ", says the server. To check that, give --retention-days.")
            )
        if in_flight:
            self.findings.notes.append(
                "The server says that these were still being written when the export began. "
                f"Export again to see them: {', '.join(in_flight)}."
            )

    def check_checkpoints(self, statement: Statement, checkpoints: Iterable[Checkpoint] | None) -> None:
        if checkpoints is None:
            self.findings.notes.append(
                "No checkpoint was given, so the record may have been cut back, chained afresh, or "
                "rewritten by someone who has the server's secret key."
            )
            return
        run, fault = self._scratch.execute, self.findings.fault
        for one in checkpoints:
            found = run("SELECT hash FROM blocks WHERE number = ?", (one.number,)).fetchone()
            if found == (one.hash,):
                run("UPDATE blocks SET has_checkpoint = 1 WHERE number = ?", (one.number,))
            elif found or not self._is_outside(one, statement):
                fault(self._contradiction(one))
        for entry_id, until_ms in run(_BACKDATED):
            fault(f"{entry_id} was added after the checkpoint of {_when(until_ms)}, and backdated.")
        if latest_ms := run("SELECT max(sealed_at_ms) FROM blocks WHERE has_checkpoint").fetchone()[0]:
            self.findings.notes.append(
                f"A checkpoint shows that nothing sealed by {_when(latest_ms)} has been rewritten."
            )
        else:
            fault("None of the checkpoints is of a block in this export.")

    def _is_outside(self, checkpoint: Checkpoint, statement: Statement) -> bool:
        """By its time too, since whoever rewrites the chain also numbers its blocks and dates the export."""
        assert self.first
        if checkpoint.number < self.first.number:
            return checkpoint.at_ms < statement.since_ms + _SLACK_MS
        return checkpoint.at_ms >= max(statement.made_at_ms, statement.until_ms - 1)

    def _contradiction(self, checkpoint: Checkpoint) -> str:
        assert self._last
        when = _when(checkpoint.at_ms)
        if self._is_signed(checkpoint.message(), checkpoint.signature):
            what = "cut back" if checkpoint.number > self._last.number else "rewritten"
            return (
                f"The record has been {what} since the checkpoint of {when}. "
                "Restoring an earlier backup does that too."
            )
        # Whoever can rewrite the record can also withdraw the key that signed its checkpoints.
        return (
            f"The checkpoint of block {checkpoint.number}, of {when}, fits neither this record nor these "
            "keys. Unless it is another server's, or made up, the record has been rewritten."
        )

    def _is_signed(self, message: bytes, signature: str) -> bool:
        for key in self._keys:
            with suppress(InvalidSignature, ValueError):
                key.verify(bytes.fromhex(signature), message)
                return True
        return False


def _step(line: _Line) -> tuple[str, str | None, str | None]:
    """Its type, and the fingerprint of what it approves, and of what it begins to run."""
    is_yes = line.type == "action.resolved" and line.data.get("verdict") not in _NO_APPROVAL
    is_claim = line.type == "action.execution_claimed"
    fingerprint = line.content_fingerprint or ""
    return line.type, fingerprint if is_yes else None, fingerprint if is_claim else None


def _fingerprint(content: Raw) -> str | None:
    return "sha256:" + sha256(canonical_json(msgspec.json.decode(content))).hexdigest() if content else None


def _extent(statement: Statement, first: Block | None) -> list[str]:
    source = statement.source_names.get(statement.source_id)
    since = f"from {_when(statement.since_ms)} " if statement.since_ms else ""
    notes = [
        f"It covers the {statement.environment} Actions of {source or 'every Source'}, and admins' changes, "
        f"{since}until {_when(statement.until_ms)}. It shows nothing about the rest."
    ]
    if first and first.number == 0:
        notes.append(
            f"The chain began at {_when(first.sealed_at_ms)}, and took earlier entries as they then stood."
        )
    return notes


def _when(ms: int) -> str:
    """A time in a file or a log can be any number."""
    return f"{from_ms(min(max(ms, 0), _LAST_MS)):%Y-%m-%d %H:%M:%S} UTC"
