"""An index of the open Actions by whom they are addressed to, so that an inbox reads nobody else's.

It only narrows a search. Whether a person may decide an Action is still up to the bars of `rules.reviewers`,
which let nobody past who is not among its addressees.
"""

from collections.abc import Sequence

from askonce.db import Columns, Connection, Row
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import Person
from askonce.server.core.usage import account_of
from askonce.server.features.actions.rules.reviewers import Lists, is_listed
from askonce.server.features.actions.rules.state import ActionRecord

#: The addressee of an Action that is for all of its Source's reviewers.
_ANYONE = ""
_ROW = Columns(of_account=str, name=str, priority=str, id=str)
_ADD = "INSERT INTO pending SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING"
_REMOVE = "DELETE FROM pending WHERE (account, addressee, urgency, action_id) IN (SELECT * FROM batch)"
_IN_USE = """
    SELECT wanted FROM batch
    WHERE (SELECT 1 FROM pending WHERE account = ? AND addressee = wanted ORDER BY urgency LIMIT 1) = 1
"""


def rows_of(action: ActionRecord, lists: Lists) -> set[Row]:
    if action.status != "open":
        return set()
    addressees = lists["named"] or lists["ruled"] or (_ANYONE,)
    account = account_of(action.source_id, action.environment)
    return {(account, name, action.content.priority, action.id) for name in addressees}


def save(tx: Connection, was: set[Row], now: set[Row]) -> None:
    tx.send_batch(_REMOVE, _ROW, list(was - now))
    tx.send_batch(_ADD, _ROW, list(now - was))


def addressees(db: Connection, account: str, person: Person, policy: SourcePolicy) -> Sequence[str]:
    """The names under which this account has Actions for this person, in any of their seats."""
    seats = person, *person.stands_in_for
    names = {name for seat in seats for name in (seat.id, *seat.groups)}
    if any(is_listed(seat, policy) for seat in seats):
        names.add(_ANYONE)
    return [name for (name,) in db.execute_wanted(_IN_USE, names, account)]
