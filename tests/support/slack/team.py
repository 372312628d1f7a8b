"""A server that is connected to the stand-in, and the people who use both."""

import re

from askonce.protocol.slack import ConnectSlack, SetSlackChannel
from askonce.server.features.slack.operations import setup
from tests.support.pages import Visitor, text_of
from tests.support.programs import eventually
from tests.support.server import new_person, new_source, unique
from tests.support.slack.blocks import read
from tests.support.slack.workspace import APP_TOKEN, BOT_TOKEN

_WAITING = "SELECT is_leased FROM deliveries WHERE lane LIKE 'slack%' AND status = 'pending'"


class Team:
    def __init__(self, server, slack):
        self.server, self.slack, self.servers = server, slack, [server]
        slack.now = lambda: server.service.database.read(lambda db: db.now_ms()) / 1000

    def connect(self):
        self.server.operate(setup.connect, ConnectSlack(BOT_TOKEN, APP_TOKEN))
        eventually(lambda: self.slack.sockets)
        return self

    def source(self, **policy):
        """Its `channel` is its own."""
        source = new_source(self.server, **policy)
        source.channel = self.slack.add_channel(unique("deploys"))
        self.server.operate(setup.set_channel, source.id, SetSlackChannel(source.channel["name"]))
        return source

    def code_for(self, person):
        with Visitor(self.server, person) as browser:
            return re.search(r"/askonce link (\w+)", text_of(browser.submit(*["/account/slack"] * 2)))[1]

    def reviewer(self):
        """A linked person. `member` is their Slack account."""
        person = new_person(self.server)
        person.member = self.slack.add_member(unique("member"))
        assert person.email in self.slack.command(person.member, f"link {self.code_for(person)}")
        return person

    def pass_time(self, seconds):
        for server in self.servers:
            server.advance_clock(seconds)

    def settled(self, source):
        """The messages in the Source's channel, once the outbox is empty. The clock jumps over the pauses."""

        def is_empty():
            waiting = self.server.service.database.read(lambda db: db.execute(_WAITING))
            if waiting and not any(is_leased for (is_leased,) in waiting):
                self.pass_time(1.3)
            return not waiting

        eventually(is_empty)
        return self.slack.messages[source.channel["id"]]

    def posted(self, source, **fields):
        """A new Action, and its message."""
        action = source.ask(**fields)
        return action, self.settled(source)[-1]

    def answer_to(self, member, click, **where):
        """What the member is told, in private, about this click."""
        told = self.slack.ephemerals[member["id"]]
        count = len(told)
        self.slack.deliver(click, **where)
        return read(eventually(lambda: told[count:])[0])

    def click(self, member, message, label="Approve"):
        return self.answer_to(member, self.slack.click_on(member, message, label))

    def open_form(self, member, message, label="Reject"):
        self.slack.deliver(self.slack.click_on(member, message, label))
