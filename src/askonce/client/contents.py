"""The content behind a fingerprint, worked out on the client's side. Pure."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from askonce.protocol.approval import approving_option
from askonce.protocol.canonical import canonical_json, content_fingerprint, work_content
from askonce.protocol.content import Content, ReturnExpired
from askonce.protocol.decoding import convert
from askonce.protocol.interactions import SingleChoice
from askonce.protocol.requests import CreateAction
from askonce.protocol.responses import Action


def content_of(action: Action) -> Content | None:
    """As it was asked. None if that is not what the Action shows, as when a later version added a field."""
    fields = {name: getattr(action, name) for name in Content.__struct_fields__}
    if action.amendment:
        fields["subject"] = {**(action.subject or {}), **action.amendment.original}
    if isinstance(action.on_expire, ReturnExpired):
        fields["on_expire"] = None
    # The Action gives the option that means yes whether or not the content names it.
    content = Content(**fields)
    spellings = [replace(content, approval_option_id=None), content]
    return next((one for one in spellings if content_fingerprint(one) == action.content_fingerprint), None)


def content_asked(body: Mapping[str, Any]) -> Content:
    """What a request asks, with its reviewers as it names them: only the server can look them up."""
    request = convert(dict(body), CreateAction)
    named = {name.strip().lower() for name in request.reviewer_emails or request.reviewer_user_ids}
    return replace(
        Content(**{name: getattr(request, name) for name in Content.__struct_fields__}),
        interaction=SingleChoice(request.title, request.options) if request.options else request.interaction,
        reviewer_user_ids=sorted(named),
    )


def differences(asked: Content, signed: Content) -> list[str]:
    """The fields in which they are other work. Who is asked, and who may look, is the server's to fill in."""
    ours, theirs = _work(asked), _work(signed)
    return [
        name
        for name in Content.__struct_fields__
        if canonical_json(getattr(ours, name)) != canonical_json(getattr(theirs, name))
    ]


def _work(content: Content) -> Content:
    return replace(
        work_content(content),
        gate=content.gate,
        approval_option_id=approving_option(content),
        assignee_user_id=None,
        visibility="workspace",
    )
