"""Which ends of an approval are worth a mark in a list or an export."""

from askonce.protocol.responses import Withdrawal
from askonce.server.features.actions.rules.approvals import valid_until_ms, withdrawal_of
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.state import ActionRecord


def marked_withdrawal(action: ActionRecord, present: Present) -> Withdrawal | None:
    """Outside a gate most askers act without a claim, so there the mere passing of time says nothing."""
    is_telling = action.content.gate or present.now_ms < (valid_until_ms(action) or 0)
    return withdrawal_of(action, present) if is_telling else action.withdrawal
