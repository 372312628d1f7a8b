"""The tables that spare reads must say what the Actions themselves do."""

from askonce.server.features.actions.rules.reviewers import lists_of
from askonce.server.features.actions.store import actions, activity, pending


def check_pending_and_tallies(server):
    def read(db):
        stored = [actions.from_row(db, *row) for row in db.execute("SELECT state, content FROM actions")]
        rows = {row for action in stored for row in pending.rows_of(action, lists_of(action))}
        assert set(db.execute("SELECT * FROM pending")) == rows != set()

        accounts = db.execute("SELECT DISTINCT account FROM tallies")
        days = {action.created_at_ms // activity.DAY_MS for action in stored}
        found = [one for (account,) in accounts for one in activity.tallies(db, account, list(days))]
        assert sum(one.questions for one in found) == len(stored)
        assert sum(one.merges for one in found) == sum(action.occurrence_count - 1 for action in stored)
        decided = [action for action in stored if actions.decided_after_ms(action) is not None]
        assert sum(waits.times for one in found for waits in one.waits) == len(decided)

    server.service.database.read(read)
