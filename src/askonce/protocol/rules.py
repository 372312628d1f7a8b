"""The bodies and responses of the API for a Source's rules, and for grants."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from askonce.protocol.fields import Count, Environment, Input, RuleEffect, Verdict
from askonce.protocol.responses import Actor

RulesText = Annotated[str, Meta(max_length=100_000, description="TOML. Empty means no rules.")]


class SetRules(Input):
    text: RulesText
    based_on: Annotated[Count, Meta(description="Refuse unless this is still the latest version.")] | None = (
        None
    )


class TryRules(Input):
    text: RulesText
    limit: Annotated[int, Meta(ge=1, le=1000, description="How many of the latest Actions.")] = 200
    environment: Environment = "live"


class RulesQuery(Input):
    version: Annotated[Count, Meta(description="By default, the latest.")] | None = None


class RulesVersion(Struct, kw_only=True):
    version: int
    set_by: Actor
    created_at: datetime


class Rules(Struct, kw_only=True):
    source_id: str
    source_name: str
    #: 0 until rules are first set.
    version: int
    text: str
    #: The latest hundred, newest first.
    versions: list[RulesVersion] = []


class TriedAction(Struct, kw_only=True):
    action_id: str
    title: str
    #: What really became of it.
    verdict: Verdict
    then: RuleEffect
    rule: str | None
    notes: list[str]

    @property
    def overrules(self) -> bool:
        return (self.then, self.verdict) in (("approve", "rejected"), ("reject", "approved"))


class Trial(Struct, kw_only=True):
    """What a draft would have done, newest first."""

    actions: list[TriedAction]
    #: The names of the rules that decided none of them.
    unused: list[str]


class Grant(Struct, kw_only=True):
    """A reviewer's "and the same for a while"."""

    id: str
    source_id: str
    source_name: str
    environment: Environment
    decision_class: str
    run_id: str | None
    rule: str
    granted_by: Actor
    #: The approval with which it was given.
    action_id: str
    expires_at: datetime
    uses: int
