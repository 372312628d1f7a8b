"""The hash chain over the audit record. Exports and checkpoints depend on these forms: never change them.

Each entry has a one-line `Link`. A `Block` hashes some links and the block before it. A `Checkpoint` signs a
block's hash, and so everything up to it.
"""

import re
from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple, Self

from msgspec import Struct

from askonce.protocol.admin import AuditEntry
from askonce.protocol.canonical import canonical_json
from askonce.protocol.fields import Input, JsonObject, Name, to_ms
from askonce.protocol.responses import Actor

#: In place of a digest: retention has deleted the record with this id, and its entries.
RETIRED = "retired"
#: In place of a Source or an environment that an entry does not have.
NONE = "-"
_CHECKPOINT = re.compile(r"askonce-checkpoint:(\d{1,15}):(\d{1,15}):([0-9a-f]{64}):([0-9a-f]{128})")


class Link(NamedTuple):
    """Enough to say which exports must hold an entry, and nothing of what it says."""

    id: str
    at_ms: int
    source_id: str
    environment: str
    digest: str

    def line(self) -> str:
        return f"{self.id} {self.at_ms} {self.source_id} {self.environment} {self.digest}\n"


def links_in(lines: str) -> Iterator[Link]:
    for line in lines.splitlines():
        entry_id, at_ms, *rest = line.split(" ")
        yield Link(entry_id, int(at_ms), *rest)


def link(
    entry_id: str,
    at_ms: int,
    kind: str,
    actor: Actor,
    data: JsonObject,
    source_id: str | None,
    environment: str | None = None,
    about: tuple[str | None, int | None, str | None, str | None] = (None, None, None, None),
) -> Link:
    """`about` is the Action's id, its version, the fingerprint of its content, and its receipt."""
    said = entry_id, at_ms, kind, actor.type, actor.id, actor.name, data, source_id, environment, about
    digest = b64encode(sha256(canonical_json(said)).digest()).decode()
    return Link(entry_id, at_ms, source_id or NONE, environment or NONE, digest)


def link_of(entry: AuditEntry) -> Link:
    about = entry.action_id, entry.action_version, entry.content_fingerprint, entry.receipt
    return link(
        entry.id,
        to_ms(entry.at),
        entry.type,
        entry.actor,
        entry.data,
        entry.source_id,
        entry.environment,
        about,
    )


class Block(Struct, frozen=True, kw_only=True):
    number: int
    previous_hash: str
    sealed_at_ms: int
    links_hash: str
    #: The earliest entry in this block, and the latest in it or any before it, so a range can skip blocks.
    earliest_ms: int
    latest_so_far_ms: int
    has_retirements: bool
    #: The block before it had been altered by the time that this was sealed.
    follows_break: bool

    @property
    def hash(self) -> str:
        return sha256(canonical_json(self)).hexdigest()

    def bears_on(self, since_ms: int, until_ms: int) -> bool:
        return self.has_retirements or (self.earliest_ms < until_ms and self.latest_so_far_ms >= since_ms)


def hash_of_links(lines: str) -> str:
    return sha256(lines.encode()).hexdigest()


class ExportedBlock(Struct, frozen=True):
    """The `data` of a `chain.block` line."""

    block: Block
    #: Left out if the block does not bear on the export's range.
    links: str | None = None


class Statement(Struct, frozen=True, kw_only=True):
    """What the server says of an export."""

    format: int = 1
    since_ms: int
    until_ms: int
    environment: str
    #: Empty for every Source.
    source_id: str
    #: The last block when the export began. Later entries may or may not be in it.
    complete_to: int
    last_hash: str
    made_at_ms: int
    #: As they are now, since the chain holds only ids.
    source_names: dict[str, str]
    #: Of those that have been renamed, which can happen while an export is being made.
    former_names: dict[str, list[str]]

    def message(self) -> bytes:
        return b"askonce-export:" + canonical_json(self)


class Ending(Struct, frozen=True):
    """The `data` of the `chain.end` line."""

    statement: Statement
    signature: str


class Checkpoint(NamedTuple):
    number: int
    at_ms: int
    hash: str
    signature: str = ""

    @classmethod
    def all_in(cls, text: str) -> list[Self]:
        """It is written so as to be found in a log, a mail or a chat as it stands."""
        return [cls(int(number), int(at_ms), *rest) for number, at_ms, *rest in _CHECKPOINT.findall(text)]

    def message(self) -> bytes:
        return f"askonce-checkpoint:{self.number}:{self.at_ms}:{self.hash}".encode()

    def __str__(self) -> str:
        return f"{self.message().decode()}:{self.signature}"


class SendCheckpoints(Input):
    #: Null sends them nowhere.
    destination_id: Name | None = None


class ChainStatus(Struct, kw_only=True):
    began_at: datetime
    #: Of everything so far.
    checkpoint: str
    destination_id: str | None
