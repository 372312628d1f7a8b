"""Talking about an Action, and pressing its controls."""

from urllib.parse import quote

from askonce.client.addresses import all_pages, change, path_of, read_path
from askonce.client.endpoint import Data, Endpoint, given
from askonce.client.errors import ApiError, IdempotencyKeyReused
from askonce.client.fields import OnQuestion
from askonce.client.flow import Flow, result_of
from askonce.client.patience import Patience, logger
from askonce.protocol.conversation import (
    ContextRequest,
    ControlRequest,
    ControlResultStatus,
    Message,
    UnavailableCode,
)
from askonce.protocol.durations import Duration, in_seconds
from askonce.protocol.responses import Action, Page

_OWN = "/v1/source/actions"


class Listener:
    """Hands each reviewer's question to a waiting caller once, and sends back what the caller returns."""

    def __init__(self, on_question: OnQuestion | None) -> None:
        self._on_question = on_question or _log
        #: The number of the last question that was handed over.
        self.seen = 0
        self._action_id = ""

    def hear(self, patience: Patience, action: Action) -> Flow[None]:
        if action.id != self._action_id:  # A gate that was abandoned asks again, with a new Action.
            self._action_id, self.seen = action.id, 0
        for question in action.pending_questions:
            if question.number > self.seen:
                self.seen = question.number
                text = yield from result_of(self._on_question(question))
                if isinstance(text, str) and text.strip():
                    yield from _answer(patience, question, text)


def _log(question: ContextRequest) -> None:
    who, text = question.requested_by_name, question.question
    logger.warning("%s asks about %s: %r. Answer with `reply`.", who, question.action_id, text)


def _answer(patience: Patience, question: ContextRequest, text: str) -> Flow[None]:
    """People can decide without it, so a reply that fails does not end the wait."""
    key = f"reply-{question.id}"
    try:
        yield from patience.send(lambda api: reply(api, question, text, idempotency_key=key))
    except IdempotencyKeyReused:
        pass  # Another waiter has answered.
    except ApiError as error:
        logger.warning("The reply to a question about %s was not sent. %s", question.action_id, error)


def messages(api: Endpoint, action: Action | str) -> Flow[list[Message]]:
    """The Action's comments, questions and replies, oldest first."""
    return all_pages(api, read_path(api, action) + "/messages", Page[Message])


def reply(
    api: Endpoint,
    to: ContextRequest | Action | str,
    text: str,
    *,
    unavailable: UnavailableCode | None = None,
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Answer a reviewer's question or, given an Action, its oldest. The version and the votes stay.

    With `unavailable`, the text says why there is no answer.
    """
    path = path_of(to.action_id if isinstance(to, ContextRequest) else to, _OWN)
    body = given({"context_request_id": to.id if isinstance(to, ContextRequest) else None})
    if unavailable:
        body |= {"reason": text, "reason_code": unavailable}
        return change(api, "POST", f"{path}/context-request/unavailable", body, idempotency_key)
    return change(api, "POST", f"{path}/replies", body | {"text": text}, idempotency_key)


def report_control(
    api: Endpoint,
    control_request_id: str,
    status: ControlResultStatus,
    *,
    message: str | None = None,
    reason_code: str | None = None,
) -> Flow[ControlRequest]:
    """Say how a press is going, or how it ended. The first ending is final."""
    path = f"/v1/source/control-requests/{quote(control_request_id.strip(), safe='')}/result"
    body = given({"status": status, "message": message, "reason_code": reason_code})
    return (yield from api.call("POST", path, Data[ControlRequest], body=body)).data


def comment(
    api: Endpoint, action: Action | str, text: str, *, idempotency_key: str | None = None
) -> Flow[Action]:
    """For a person. Everyone who may see the Action can read it, and so can its Source."""
    return change(api, "POST", path_of(action) + "/comments", {"text": text}, idempotency_key)


def ask_source(
    api: Endpoint, action: Action | str, question: str, *, idempotency_key: str | None = None
) -> Flow[Action]:
    """For a person, or a test key: ask the Source for more."""
    return change(api, "POST", path_of(action) + "/context-request", {"question": question}, idempotency_key)


def on_it(api: Endpoint, action: Action | str, is_on_it: bool = True) -> Flow[Action]:
    """For a person: say "I'm on it", or take that back."""
    return change(api, "POST" if is_on_it else "DELETE", path_of(action) + "/on-it", None)


def snooze(api: Endpoint, action: Action | str, duration: Duration | None) -> Flow[Action]:
    """For a person: take it off your own list and notifications for a while. None ends that."""
    body = None if duration is None else {"seconds": round(in_seconds(duration))}
    return change(api, "POST" if body else "DELETE", path_of(action) + "/snooze", body)


def press(
    api: Endpoint, action: Action, control_key: str, *, idempotency_key: str | None = None
) -> Flow[ControlRequest]:
    """For a person, or a test key: press a control, if the Action is still as it is given."""
    label = next((one.label for one in action.controls if one.key == control_key), None)
    latest = next((one.id for one in reversed(action.control_requests) if one.control_key == control_key), "")
    body = given(
        {"content_fingerprint": action.content_fingerprint, "label": label, "latest_request_id": latest}
    )
    path = f"{path_of(action)}/controls/{quote(control_key, safe='')}/invoke"
    sent = yield from api.call("POST", path, Data[ControlRequest], body=body, idempotency_key=idempotency_key)
    return sent.data
