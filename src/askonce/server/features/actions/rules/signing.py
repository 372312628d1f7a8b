"""Where only a person's passkey can say yes.

Whatever closes an Action, counts a vote or spends an approval asks `lacks_passkey`. Rules and grants, which
have no answer to show yet, ask `needs_passkey`.
"""

from typing import NamedTuple

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import Verdict
from askonce.protocol.responses import How
from askonce.protocol.signatures import Signature
from askonce.protocol.sources import SourcePolicy
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.state import ActionRecord

#: A test key may always answer its own questions, which guard nothing.
_BY_A_TEST_KEY = ("test_key", "source", "expiry")


class Signed(NamedTuple):
    """A signature that has been checked, and the name, id and age of its passkey."""

    signature: Signature
    passkey: str
    passkey_id: str
    age_seconds: int


def needs_passkey(action: ActionRecord, policy: SourcePolicy) -> bool:
    """Any of the three can ask for it, and none can waive it. A notice approves nothing."""
    by_rule = action.routing is not None and action.routing.require_passkey
    is_asked_for = policy.require_passkey or action.content.require_passkey or by_rule
    return is_asked_for and action.content.interaction is not None


def lacks_passkey(
    action: ActionRecord, policy: SourcePolicy, how: How | None, verdict: Verdict = "approved"
) -> bool:
    """Whether an answer that was given so counts for nothing. Anyone who may say no can do it unsigned."""
    if verdict == "rejected" or not needs_passkey(action, policy):
        return False
    return not (how and (how.passkey or (action.environment == "test" and how.type in _BY_A_TEST_KEY)))


def lost_its_passkey(person_id: str, how: How | None, present: Present) -> bool:
    """One that has been removed may have been stolen, so what it signed no longer counts."""
    return bool(how and how.passkey_id and not present.holds_passkey(person_id, how.passkey_id))


def require_signed(action: ActionRecord, policy: SourcePolicy, how: How | None, verdict: Verdict) -> None:
    if lacks_passkey(action, policy, how, verdict):
        raise Refusal(
            Code.PASSKEY_REQUIRED,
            "This answer counts only if a person signs it with a passkey, on the Action's page. "
            "Rejecting needs none.",
        )
