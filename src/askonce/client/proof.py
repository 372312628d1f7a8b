"""Whether people's own signatures prove a decision, taking nothing on the server's word.

A signature names a fingerprint; the fingerprint stands for content; and a gate compares that content with
what it asked. Each link raises `InvalidReceipt`, with the cause, where it does not hold.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from askonce.client.contents import content_asked, content_of, differences
from askonce.client.errors import InvalidReceipt
from askonce.client.reviewer_keys import ReviewerKeys
from askonce.protocol.approval import verdict_of
from askonce.protocol.canonical import canonical_json
from askonce.protocol.content import Content, Gate
from askonce.protocol.downstream import downstream_key
from askonce.protocol.errors import Refusal
from askonce.protocol.fields import Environment, JsonObject
from askonce.protocol.receipts import Receipt
from askonce.protocol.responses import Action, Amendment, GateStatus
from askonce.protocol.signatures import ReviewerKey, Signature, response_fingerprint, subject_fingerprint


class Signer(NamedTuple):
    key: ReviewerKey
    signature: Signature


def signers_of_gate(
    keys: ReviewerKeys, body: Mapping[str, Any], environment: Environment, gate: GateStatus
) -> list[Signer]:
    """Who approved the request `body`. Work that is done may have been approved in an earlier attempt."""
    if (action := gate.action) is None:
        raise InvalidReceipt(f"The server says {gate.state!r}, and no longer has the Action to show for it.")
    try:
        asked, signed = content_asked(body), require_content(action)
    except Refusal as refusal:
        raise InvalidReceipt(f"The server should have refused the request: {refusal}") from None
    assert asked.gate
    key = asked.gate.key
    if gate.state == "done" and signed.gate and signed.gate.attempt < asked.gate.attempt:
        asked = replace(asked, gate=Gate(key, signed.gate.attempt))
    if names := differences(asked, signed):
        what = " and ".join("gate key or attempt" if name == "gate" else name for name in names)
        raise InvalidReceipt(f"The approval is of another request, which differs in its {what}.")
    if action.environment != environment:
        raise InvalidReceipt(f"The approval is from the {action.environment} environment, not {environment}.")
    if action.verdict != "approved":
        raise InvalidReceipt(f"The answer is no approval: its verdict is {action.verdict!r}.")
    found = signers(keys, action, signed, at_least=_approvals_asked(asked))
    if gate.downstream_key != downstream_key(action.source_id, environment, key):
        raise InvalidReceipt("The downstream key is not this gate's.")
    return found


def require_content(action: Action) -> Content:
    if content := content_of(action):
        return content
    raise InvalidReceipt(
        f"What {action.id} shows is not what its fingerprint stands for. "
        "It was altered, or has a part that only a later version of askonce knows."
    )


def signers(
    keys: ReviewerKeys, decision: Action | Receipt, content: Content, at_least: int = 1
) -> list[Signer]:
    """The different people who signed this very decision. `content` is known to fit its fingerprint."""
    verdict = decision.verdict
    said = {
        "action_id": decision.id if isinstance(decision, Action) else decision.action_id,
        "source_id": decision.source_id,
        "environment": decision.environment,
        "content_fingerprint": decision.content_fingerprint,
        "verdict": verdict,
        "response": response_fingerprint(decision.response),
        "amended_subject": amended_subject(content, decision.subject, decision.amendment or None),
    }
    signatures = decision.signatures or []
    if verdict == "rejected":  # One no ends a vote, whatever went before.
        signatures = [one for one in signatures if one.statement.verdict == "rejected"]
        if not signatures:  # Saying no needs no passkey, and clears nothing.
            _require_meaning(decision, content)
            return []
    if not signatures:
        raise InvalidReceipt("Nobody signed this decision with a passkey.")
    if not keys.cover(decision.source_id):
        raise InvalidReceipt(f"The reviewers' keys are not for the Source {decision.source_id}.")

    found: list[Signer] = []
    strangers = []
    for signature in signatures:
        if (key := keys.signer(signature)) is None:
            strangers.append(keys.name_of(signature.user_id))
            continue
        _require_statement(Signer(key, signature), said)
        if not any(_is_one_person(key, other.key) for other in found):
            found.append(Signer(key, signature))
    _require_meaning(decision, content)

    needed = max(at_least, _approvals_asked(content), keys.required_approvals(decision.source_id))
    if len(found) < (needed := 1 if verdict == "rejected" else needed):
        raise InvalidReceipt(_too_few(found, needed, strangers))
    return found


_INSTEAD = {
    "action_id": "for another Action",
    "source_id": "for another Source",
    "environment": "for another environment",
    "content_fingerprint": "for other content",
    "verdict": "another verdict",
    "response": "another answer",
    "amended_subject": "for other changes to the subject",
}


def _require_statement(signer: Signer, said: Mapping[str, str | None]) -> None:
    for name, value in said.items():
        if (signed := getattr(signer.signature.statement, name)) != value:
            raise InvalidReceipt(f"{signer.key.email} signed {_INSTEAD[name]}: {signed}, not {value}.")


def _require_meaning(decision: Action | Receipt, content: Content) -> None:
    """Callers read these in place of the answer."""
    answer, verdict = decision.response, verdict_of(content, decision.response)
    option_id = answer.value if answer and answer.type == "single_choice" else None
    if isinstance(decision, Action):
        agrees = decision.resolution_option_id == option_id
    else:
        meant = option_id, verdict == "approved", verdict == "rejected"
        agrees = (decision.option_id, decision.approved, decision.rejected) == meant
        agrees &= decision.resolved_by_type == "user" or not decision.signatures
    if decision.verdict != verdict or not agrees:
        raise InvalidReceipt("What the decision says of itself is not what the signed answer means.")


def amended_subject(content: Content, subject: JsonObject | None, amendment: Amendment | None) -> str | None:
    """What a statement must say of `subject`, which differs from the content's just as `amendment` says."""
    asked, now = content.subject or {}, subject or {}
    if asked.keys() == now.keys():
        changed = {
            name: was for name, was in asked.items() if canonical_json(was) != canonical_json(now[name])
        }
        if canonical_json(changed) == canonical_json(amendment.original if amendment else {}):
            if fixed := changed.keys() - content.editable:
                raise InvalidReceipt(f"The subject's {min(fixed)!r} was changed, and is not editable.")
            return subject_fingerprint(now) if changed else None
    raise InvalidReceipt("The subject is not the one that was asked about.")


def _approvals_asked(content: Content) -> int:
    """As far as the content says: in the mode `all`, only the server knows a group's size."""
    policy = content.approval_policy
    if policy and policy.mode == "all":
        return sum(not name.startswith("group:") for name in content.reviewer_user_ids)
    return (policy and policy.required_approvals) or 1


def _is_one_person(one: ReviewerKey, other: ReviewerKey) -> bool:
    return one.user_id == other.user_id or one.email.casefold() == other.email.casefold()


def _too_few(found: list[Signer], needed: int, strangers: list[str]) -> str:
    unknown = f"The passkey of {', '.join(strangers)} is not among the reviewers' keys." if strangers else ""
    if not found:
        return unknown
    names = ", ".join(one.key.email for one in found)
    return f"{needed} different people must sign, and only {names} did. {unknown}".strip()
