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
from askonce.protocol.content import Content
from askonce.protocol.errors import Refusal
from askonce.protocol.fields import Environment, JsonObject
from askonce.protocol.interactions import Response
from askonce.protocol.receipts import Receipt
from askonce.protocol.responses import Action, Amendment
from askonce.protocol.signatures import ReviewerKey, Signature, response_fingerprint, subject_fingerprint


class Signer(NamedTuple):
    key: ReviewerKey
    signature: Signature


def signers_of_gate(
    keys: ReviewerKeys, body: Mapping[str, Any], environment: Environment, action: Action, *, is_done: bool
) -> list[Signer]:
    """Who approved the request `body`. Work that is done may have been approved in an earlier attempt."""
    try:
        asked, signed = content_asked(body), require_content(action)
    except Refusal as refusal:
        raise InvalidReceipt(f"The server should have refused the request: {refusal}") from None
    if is_done and asked.gate and signed.gate and signed.gate.attempt < asked.gate.attempt:
        asked = replace(asked, gate=replace(asked.gate, attempt=signed.gate.attempt))
    if names := differences(asked, signed):
        what = " and ".join("gate key or attempt" if name == "gate" else name for name in names)
        raise InvalidReceipt(f"The approval is of another request, which differs in its {what}.")
    if action.environment != environment:
        raise InvalidReceipt(f"The approval is from the {action.environment} environment, not {environment}.")
    return approvers(keys, action, signed, at_least=_all_named(body))


def approvers(keys: ReviewerKeys, action: Action, content: Content, at_least: int = 1) -> list[Signer]:
    if action.verdict != "approved":
        raise InvalidReceipt(f"The answer is no approval: its verdict is {action.verdict!r}.")
    return signers(keys, action, content, at_least)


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
    verdict, option_id = decision.verdict, _chosen(decision.response)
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
    if not signatures:
        raise InvalidReceipt("Nobody signed this decision with a passkey.")
    if not keys.cover(decision.source_id):
        raise InvalidReceipt(f"The reviewers' keys are not for the Source {decision.source_id}.")

    found: list[Signer] = []
    strangers = []
    for signature in signatures:
        if (key := keys.signer(signature)) is None:
            strangers.append(signature.user_id)
            continue
        _require_statement(Signer(key, signature), said)
        if not any(_is_one_person(key, other.key) for other in found):
            found.append(Signer(key, signature))
    claimed = decision.resolution_option_id if isinstance(decision, Action) else decision.option_id
    if verdict != verdict_of(content, decision.response) or claimed != option_id:
        raise InvalidReceipt("The decision's verdict or option is not what the signed answer means.")

    quorum = content.approval_policy and content.approval_policy.required_approvals
    needed = max(at_least, quorum or 1, keys.required_approvals(decision.source_id))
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


def _all_named(body: Mapping[str, Any]) -> int:
    """How many the mode `all` needs, as far as the request says: only the server knows a group's size."""
    if (body.get("approval_policy") or {}).get("mode") != "all":
        return 1
    named = _names(body.get("reviewer_emails") or body.get("reviewer_user_ids"))
    people = {name for name in named - _names(body.get("requested_by")) if not name.startswith("group:")}
    return len(people)


def _names(given: str | list[str] | None) -> set[str]:
    return {name.strip().lower() for name in ([given] if isinstance(given, str) else given or [])}


def _chosen(answer: Response | None) -> str | None:
    return answer.value if answer and answer.type == "single_choice" else None


def _is_one_person(one: ReviewerKey, other: ReviewerKey) -> bool:
    return one.user_id == other.user_id or one.email.casefold() == other.email.casefold()


def _too_few(found: list[Signer], needed: int, strangers: list[str]) -> str:
    unknown = f"The passkey of {', '.join(strangers)} is not among the reviewers' keys." if strangers else ""
    if not found:
        return unknown
    names = ", ".join(one.key.email for one in found)
    return f"{needed} different people must sign, and only {names} did. {unknown}".strip()
