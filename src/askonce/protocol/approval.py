"""Which answers mean yes and which mean no. The server alone applies this; clients read `verdict`."""

from askonce.protocol.content import ApprovalPolicy, Content
from askonce.protocol.fields import Verdict
from askonce.protocol.interactions import Boolean, Response, SingleChoice

APPROVE = "approve"
REJECT = "reject"
#: In any letter case. Nothing else is inferred: `approve_canary` is no yes, and `not_now` is no no.
_REJECTIONS = frozenset({REJECT, "no", "deny", "decline", "abort"})


def verdict_of(content: Content, answer: Response | None) -> Verdict:
    """What a person's answer means. Closing a question without one is saying no."""
    question = content.interaction
    if question is None:
        return "answered"
    if answer is None:
        return "rejected"
    if isinstance(question, Boolean):
        return "approved" if answer.value is True else "rejected"
    if not isinstance(question, SingleChoice):
        return "approved" if content.gate else "answered"
    if _rejects(answer.value, content.approval_policy):
        return "rejected"
    return "approved" if answer.value == approving_option(content) else "answered"


def approving_option(content: Content) -> str | None:
    """The one that the request names; else `approve`; else the only option that is not a rejection."""
    question, policy = content.interaction, content.approval_policy
    if not isinstance(question, SingleChoice):
        return None
    others = [option.id for option in question.options if not _rejects(option.id, policy)]
    if named := content.approval_option_id or (policy and policy.approval_option_id):
        return named if named in others else None
    if len(others) == 1 < len(question.options):
        return others[0]
    return next((one for one in others if one.lower() == APPROVE), None)


def approval(content: Content) -> Response | None:
    """The question's plain yes, if it has one."""
    if option_id := approving_option(content):
        return Response("single_choice", option_id)
    return Response("boolean", True) if isinstance(content.interaction, Boolean) else None


def rejection(content: Content) -> Response | None:
    """The question's own way to say no, if it has one."""
    question = content.interaction
    if isinstance(question, SingleChoice):
        noes = (one.id for one in question.options if _rejects(one.id, content.approval_policy))
        return next((Response("single_choice", one) for one in noes), None)
    return Response("boolean", False) if isinstance(question, Boolean) else None


def _rejects(option_id: str, policy: ApprovalPolicy | None) -> bool:
    return option_id.lower() in _REJECTIONS or option_id == (policy and policy.rejection_option_id)
