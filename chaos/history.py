"""What the clients sent and were told, and what the webhook receiver got."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Call:
    """One write, sent again and again until it got an answer other than "try again"."""

    verb: str  # create, decision, cancel, execution or outcome
    key: str | None
    body: dict
    #: For all but a create: the Action as the client last saw it.
    seen: dict | None = None
    status: int = 0
    answer: dict = field(default_factory=dict)

    @property
    def acknowledged(self):
        return 200 <= self.status < 300


@dataclass
class History:
    calls: list[Call] = field(default_factory=list)
    #: The Action's id, each time that a worker was given the right to act and did.
    effects: list[str] = field(default_factory=list)
    #: The path and body of each correctly signed webhook that the receiver accepted.
    webhooks: list[tuple[str, dict]] = field(default_factory=list)
    #: By Watch, the kind and status of each incident that it must have in the end.
    incidents_due: dict[str, list] = field(default_factory=dict)
    #: Each `gates.Build`, with its deployments.
    builds: list = field(default_factory=list)
    #: Why tries were repeated: a status, or the name of a network error.
    retries: Counter = field(default_factory=Counter)
    #: Answers that no fault excuses.
    surprises: list[str] = field(default_factory=list)

    def acknowledged(self, verb):
        return [call for call in self.calls if call.verb == verb and call.acknowledged]
