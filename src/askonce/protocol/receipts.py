"""Decision receipts: compact JWS, signed with Ed25519, in ActionBox's format."""

from base64 import urlsafe_b64encode
from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from askonce.protocol.content import ApprovalPolicy, Gate
from askonce.protocol.fields import ActorType, Environment, JsonObject, Verdict
from askonce.protocol.interactions import Response
from askonce.protocol.responses import Actor, Amendment, ApprovalProgress, How, Ruling
from askonce.protocol.signatures import Signature

KEY_SET_PATH = "/.well-known/actionbox-receipt-keys.json"


class ReceiptHeader(Struct, kw_only=True):
    """Read strictly, unlike the claims: `v` rises only when older verifiers must refuse the receipt."""

    alg: Literal["EdDSA"]
    typ: Literal["actionbox-decision-receipt"]
    kid: str
    v: Literal[1, 2]


class Receipt(Struct, kw_only=True):
    """The signed claims. Version 2, for an Action that people voted on, adds the last three."""

    iss: Literal["actionbox"]
    receipt_version: Literal[1, 2]
    status: Literal["resolved"]
    action_id: str
    source_id: str
    environment: Environment
    action_version: int
    version: int
    reviewed_version: int | None
    fingerprint: str
    content_fingerprint: str
    subject: JsonObject | None
    gate: Gate | None
    option_id: str | None
    response: Response | None
    #: Null in a receipt that 0.1.0 signed, which has only the next two.
    verdict: Verdict | None = None
    approved: bool
    rejected: bool
    reason: str | None
    resolved_at: datetime
    resolved_by_type: ActorType
    resolved_by: str | None
    resolved_by_name: str | None
    stand_in_for: Actor | UnsetType = UNSET
    is_escalated: bool | UnsetType = UNSET
    how: How | UnsetType = UNSET
    signatures: list[Signature] | UnsetType = UNSET
    ruling: Ruling | UnsetType = UNSET
    amendment: Amendment | UnsetType = UNSET
    approval_policy: ApprovalPolicy | UnsetType = UNSET
    approval_progress: ApprovalProgress | UnsetType = UNSET
    resolution_method: Literal["approval_policy", "source", "expiry"] | UnsetType = UNSET


class PublicKey(Struct, kw_only=True, tag_field="kty", tag="OKP"):
    crv: Literal["Ed25519"] = "Ed25519"
    kid: str
    x: str
    use: Literal["sig"] = "sig"
    alg: Literal["EdDSA"] = "EdDSA"


class KeySet(Struct):
    keys: list[PublicKey]


class SavedReceipt(Struct):
    """The file that `askonce receipt verify` reads."""

    receipt: str
    content: JsonObject | None = None
    #: The server's, under the name that they have in its key set, so that this file can serve as one.
    keys: list[PublicKey] = []


def base64url(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()
