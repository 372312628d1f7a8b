"""Which answers mean yes and which mean no. The server and its clients must agree on this."""

from askonce.protocol.content import ApprovalPolicy
from askonce.protocol.interactions import Boolean, Interaction, Response, SingleChoice

APPROVE = "approve"
REJECT = "reject"


def rejection_option_id(question: SingleChoice, policy: ApprovalPolicy | None) -> str | None:
    """The option that the policy names, or `reject`. Nothing is inferred: `approve_canary` is no "no"."""
    if policy and policy.rejection_option_id:
        return policy.rejection_option_id
    return REJECT if any(option.id == REJECT for option in question.options) else None


def approval_option_id(policy: ApprovalPolicy | None) -> str:
    return (policy and policy.approval_option_id) or APPROVE


def is_rejection(
    question: Interaction | None, policy: ApprovalPolicy | None, answer: Response | None
) -> bool:
    if answer is None:
        return False
    if isinstance(question, SingleChoice):
        return bool(answer.value == rejection_option_id(question, policy))
    return isinstance(question, Boolean) and answer.value is False


def permits_execution(
    question: Interaction | None,
    policy: ApprovalPolicy | None,
    answer: Response | None,
    option_id: str | None = None,
) -> bool:
    """Whether people's answer lets a worker go ahead: the option it expects, `true`, or any other answer."""
    if answer is None or is_rejection(question, policy, answer):
        return False
    return not isinstance(question, SingleChoice) or answer.value == (option_id or approval_option_id(policy))
