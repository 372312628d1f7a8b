"""Links of the audit chain that wait to be sealed into it. Each is queued in the commit of its entry.

The queue is drained, not followed by id, since commits do not end in the order of their ids. A row is signed,
so that someone with only the database cannot have an entry of their own sealed.
"""

from collections.abc import Sequence

from askonce.db import Connection
from askonce.protocol.chain import RETIRED, Link
from askonce.server.core.ids import new_id
from askonce.server.core.vault import Vault


def add(tx: Connection, vault: Vault, links: Sequence[Link]) -> None:
    if links:
        times, lines = [one.at_ms for one in links], "".join([one.line() for one in links])
        row = min(times), max(times), int(links[0].digest == RETIRED), lines
        tx.send(
            "INSERT INTO unsealed VALUES (?, ?, ?, ?, ?, ?)",
            new_id("lnk", row[1]),
            signature(vault, *row),
            *row,
        )


def signature(vault: Vault, earliest_ms: int, latest_ms: int, are_retirements: int, lines: str) -> str:
    return vault.sign("links", f"{earliest_ms} {latest_ms} {are_retirements} {lines}".encode())
