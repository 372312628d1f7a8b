"""Holding the approvals in an audit export to the reviewers' own signatures."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from askonce.client.errors import InvalidReceipt
from askonce.client.proof import signers
from askonce.client.receipts import content_behind, require_claims, signed_claims
from askonce.client.reviewer_keys import ReviewerKeys
from askonce.protocol.admin import AuditEntry
from askonce.protocol.fields import JsonObject
from askonce.protocol.receipts import KeySet, Receipt


class SignatureCheck:
    """An approval must be signed if its request or a file of keys says so. Any other is only counted."""

    def __init__(self, keys: KeySet, reviewers: ReviewerKeys) -> None:
        self._keys, self._reviewers = keys, reviewers
        self._counts: Counter[str] = Counter()

    def check(self, entry: AuditEntry, content: msgspec.Raw) -> None:
        """Raises `InvalidReceipt` for an `action.resolved` entry that says more than was signed."""
        if not self._reviewers.cover(entry.source_id or ""):
            self._counts["elsewhere"] += 1
            return
        claims = signed_claims(entry.receipt or "", self._keys)
        signatures = [
            one
            for one in claims.signatures or []
            if one.statement.verdict == "rejected" or not claims.rejected
        ]
        asked: JsonObject = msgspec.json.decode(content, type=JsonObject)
        proven: set[str | None] = set()
        if signatures:
            _require_same_decision(entry, claims)
            found = signers(self._reviewers, claims, content_behind(claims, asked))
            proven = {one.key.user_id for one in found}
            if strangers := {one.user_id for one in signatures} - proven:
                name = self._reviewers.name_of(min(strangers))
                raise InvalidReceipt(f"The passkey of {name} is not among the reviewers' keys.")
        elif (
            not (claims.approved or entry.data.get("verdict") in ("approved", "answered"))
            or "interaction" not in asked
        ):
            return
        votes = claims.approval_progress.votes if claims.approval_progress and claims.approved else []
        named = {vote.reviewer_user_id: vote.reviewer_email for vote in votes}
        unsigned = [
            name for one, name in [*named.items(), (entry.actor.id, entry.actor.name)] if one not in proven
        ]
        is_required = asked.get("require_passkey") or self._reviewers.single_out(entry.source_id or "")
        if unsigned and is_required and entry.environment != "test":  # A test key answers its own questions.
            raise InvalidReceipt(
                f"It names {unsigned[0] or 'the server'}, who did not sign it with a passkey."
            )
        self._counts["unsigned" if unsigned else "signed"] += 1

    def notes(self) -> Iterator[str]:
        yield f"Decisions that the reviewers' own signatures prove: {self._counts['signed']:,}."
        if count := self._counts["unsigned"]:
            yield (
                f"Approvals and answers that lack a signature, and so rest on the server's word: {count:,}. "
                "To have each named as a fault, put its Source in the keys' `source_ids`."
            )
        if count := self._counts["elsewhere"]:
            yield f"Decisions of Sources that the keys are not for, which were not checked: {count:,}."


def _require_same_decision(entry: AuditEntry, claims: Receipt) -> None:
    require_claims(
        claims,
        action_id=entry.action_id or "",
        source_id=entry.source_id or "",
        environment=entry.environment or "",
        verdict=entry.data.get("verdict") or "",
        response=entry.data.get("response"),
    )
