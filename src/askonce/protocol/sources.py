"""What an admin decides about a Source."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from askonce.protocol.fields import MAX_EXACT_INTEGER, MAX_REVIEWERS, Input, Name

Reviewers = Annotated[
    list[Name], Meta(max_length=MAX_REVIEWERS, description="Send user ids, email addresses or `group:NAME`.")
]
Approvals = Annotated[int, Meta(ge=1, le=MAX_REVIEWERS)]
Cap = Annotated[int, Meta(ge=1, le=MAX_EXACT_INTEGER)]

MEGABYTE = 1_000_000


class SourcePolicy(Input, omit_defaults=False):
    """A request can tighten who reviews and how many must approve, but never weaken either."""

    #: Only these people decide. Empty means every active person.
    reviewer_user_ids: Reviewers = []
    required_approvals: Approvals = 1
    #: Whether the people named in a request's `requested_by` may approve it.
    requester_may_approve: bool = False
    #: Whether the live key may answer its own questions. Such an answer is never recorded as a person's.
    allow_self_resolve: bool = False
    require_idempotency_key: bool = False
    #: Whether an approval, or any answer but no, counts only if a person signed it with a passkey.
    require_passkey: bool = False
    #: Whether only its reviewers, admins and auditors see what it asks.
    is_private: bool = False
    #: Each cap holds for live and for test apart, so that a test cannot stop a deploy.
    max_open_actions: Cap = 100_000
    max_stored_bytes: Cap = 10_000 * MEGABYTE


class PolicyChange(Input):
    """What is left out stays as it is."""

    reviewer_user_ids: Reviewers | UnsetType = UNSET
    required_approvals: Approvals | UnsetType = UNSET
    requester_may_approve: bool | UnsetType = UNSET
    allow_self_resolve: bool | UnsetType = UNSET
    require_idempotency_key: bool | UnsetType = UNSET
    require_passkey: bool | UnsetType = UNSET
    is_private: bool | UnsetType = UNSET
    max_open_actions: Cap | UnsetType = UNSET
    max_stored_bytes: Cap | UnsetType = UNSET


class FirstPolicy(PolicyChange, omit_defaults=False):
    """What is left out has its default."""

    # 0.1.0 spelled these out in a request's fingerprint, which a retry after an upgrade must match.
    reviewer_user_ids: Reviewers = []
    required_approvals: Approvals = 1
    requester_may_approve: bool = False
    allow_self_resolve: bool = False
    require_idempotency_key: bool = False
