"""Setting Slack up, and whose Slack account is whose."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from askonce.protocol.fields import Input, Name


class ConnectSlack(Input):
    bot_token: Annotated[Name, Meta(description="The Bot User OAuth Token, which begins with `xoxb-`.")]
    app_token: Annotated[Name, Meta(description="An app-level token, which begins with `xapp-`.")]


class SetSlackChannel(Input):
    channel: Annotated[Name, Meta(description="Its name, its id or a link to it.")]


class SlackChannel(Struct):
    source_id: str
    source_name: str
    channel_id: str
    #: As it was when the channel was chosen.
    channel_name: str


class SlackLink(Struct):
    user_id: str
    email: str
    #: Slack's id for the person.
    member_id: str
    member_name: str
    created_at: datetime


class SlackSetup(Struct):
    #: Null until an app is connected.
    workspace: str | None
    channels: list[SlackChannel]
    links: list[SlackLink]


class SlackFinding(Struct):
    about: str
    is_well: bool
    #: If all is not well, it says what to do.
    detail: str


class SlackCheck(Struct):
    is_well: bool
    findings: list[SlackFinding]
