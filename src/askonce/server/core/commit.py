"""One transaction's view of the world: what it has loaded, and the changes that it will write."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from askonce.db import Connection
from askonce.protocol.fields import JsonObject
from askonce.server.core import admin_log
from askonce.server.core.callers import Caller, Person, Source
from askonce.server.core.vault import Vault
from askonce.server.features.accounts.store import people
from askonce.server.features.actions.rules import deciding, execution
from askonce.server.features.actions.rules.reviewers import require_visible
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.actions.rules.views import receipt_claims
from askonce.server.features.receipts import store as receipt_keys
from askonce.server.features.sources import store as sources


class Commit:
    """Each write sees the Actions as the writes before it in the batch left them."""

    def __init__(self, db: Connection, vault: Vault, now_ms: int, locked: Iterable[ActionRecord]) -> None:
        self.db = db
        self.vault = vault
        self.now_ms = now_ms
        self.changes: list[Change] = []
        #: What to wake after the commit: Action ids, and the names of workers that have new work.
        self.topics: set[str] = set()
        self._actions: dict[str, ActionRecord] = {}
        self._open_ids: dict[str, str] = {}
        self._sources: dict[str, Source] = {}
        for action in locked:
            self._remember(action)
            self._catch_up(action)

    def action(self, action_id: str, caller: Caller) -> ActionRecord:
        """An Action that the write named, if the caller may see it."""
        return require_visible(caller, self._actions.get(action_id))

    def open_action(self, dedupe_name: str | None) -> ActionRecord | None:
        """The open Action under a dedupe key that the write named."""
        action_id = self._open_ids.get(dedupe_name or "")
        return self._actions[action_id] if action_id else None

    def source(self, source_id: str) -> Source:
        if source_id not in self._sources and (source := sources.get(self.db, source_id)):
            self._sources[source_id] = source
        return self._sources[source_id]

    def people(self) -> Sequence[Person]:
        return self._people

    @cached_property
    def restored_at_ms(self) -> int:
        return admin_log.restored_at_ms(self.db)

    def stage(self, *changes: Change) -> None:
        """Accept a rule's result. It is written even if the write refuses after this."""
        for change in changes:
            action, event = change.after, change.event
            if event and event.type == "action.resolved" and action.closing:
                receipt = self._signing_key.sign(receipt_claims(action, action.closing))
                change = deciding.with_receipt(change, receipt)
            self._remember(change.after)
            self.changes.append(change)
            # Nobody waits on a new Action, a repeat or a lease renewal, and those are most of the traffic.
            if event and change.before and not change.is_repeat:
                self.topics.add(action.id)

    def log(self, caller: Caller, kind: str, data: JsonObject) -> None:
        """Record an admin's change, such as `source.created`, in the same commit."""
        admin_log.add(self.db, caller.actor, kind, data, self.now_ms)

    def _catch_up(self, action: ActionRecord) -> None:
        """Deadlines and leases hold at the moment of the write, whether or not a worker has run yet."""
        if action.due_at_ms is None or action.due_at_ms > self.now_ms:
            return
        if action.lease:
            self.stage(execution.lapse(action, action.lease, self.now_ms))
        else:
            self.stage(deciding.expire(action, self.source(action.source_id).policy, self.now_ms))

    def _remember(self, action: ActionRecord) -> None:
        self._actions[action.id] = action
        if name := action.dedupe_name:
            if action.status == "open":
                self._open_ids[name] = action.id
            elif self._open_ids.get(name) == action.id:
                del self._open_ids[name]

    @cached_property
    def _people(self) -> list[Person]:
        return people.every(self.db)

    @cached_property
    def _signing_key(self) -> receipt_keys.SigningKey:
        return receipt_keys.newest(self.db, self.vault)
