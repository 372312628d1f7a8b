"""A pytest plugin. The `askonce` fixture is a real server in the test's process, with a scripted reviewer.

pytest imports this module on every run, so nothing else of askonce is loaded until the fixture is used.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple, Self

import pytest

if TYPE_CHECKING:
    from askonce.client.clients import Client
    from askonce.protocol.fields import Status
    from askonce.protocol.responses import Action
    from askonce.server.embedded import EmbeddedServer

_POLL_SECONDS = 0.02


class _Rule(NamedTuple):
    title: str
    answer: "Callable[[Action], object]"
    reason: str
    rejects: bool = False


class Reviewer:
    """Answers open Actions by its rules, the latest first, and leaves the rest open.

    Each rule applies to the Actions whose title contains `title`. `client` holds the person's own token.
    """

    def __init__(self, email: str, client: "Client", source: "Client") -> None:
        self.email = email
        self.client = client
        self._source = source
        self._rules: list[_Rule] = []
        self._failure: Exception | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._work, name="askonce-reviewer", daemon=True)

    def approves(self, title: str = "", *, reason: str = "") -> None:
        self.answers(_yes, title, reason=reason)

    def rejects(self, title: str = "", *, reason: str = "") -> None:
        self._rules.insert(0, _Rule(title, lambda _: None, reason, rejects=True))

    def answers(self, answer: object, title: str = "", *, reason: str = "") -> None:
        """`answer` is what `Client.decide` takes, or a function from the Action to that."""
        self._rules.insert(0, _Rule(title, answer if callable(answer) else lambda _: answer, reason))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()
        if self._failure:
            raise AssertionError(
                f"The scripted reviewer could not answer: {self._failure}"
            ) from self._failure

    def _work(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            for action in _all_pages(self._source, "open") if self._rules else []:
                if rule := next((rule for rule in self._rules if rule.title in action.title), None):
                    self._answer(action, rule)

    def _answer(self, action: "Action", rule: _Rule) -> None:
        from askonce.client.errors import ActionChanged, ActionNotOpen, AlreadyVoted

        try:
            with suppress(ActionChanged, ActionNotOpen, AlreadyVoted):
                self.client.decide(action, rule.answer(action), reject=rule.rejects, reason=rule.reason)
        except Exception as error:
            self._failure = self._failure or error
            with suppress(ActionChanged, ActionNotOpen):  # Or the test would wait for ever.
                self._source.cancel(action, reason=f"The scripted reviewer could not answer: {error}"[:1000])


class Sandbox:
    """One Source and one reviewer on `server`. `client` has the live key, as production code does."""

    def __init__(
        self, server: "EmbeddedServer", name: str = "tests", email: str = "reviewer@example.com"
    ) -> None:
        from askonce.client.clients import Client

        source = server.add_source(name)
        self.server = server
        self.url = server.url
        self.key = source.live_key
        self.test_key = source.test_key
        self.webhook_secret = source.webhook_secret
        self.token = server.add_user(email).token or ""
        self._cleanup = ExitStack()
        self.client = self._cleanup.enter_context(Client(self.url, self.key))
        self.reviewer = Reviewer(
            email, self._cleanup.enter_context(Client(self.url, self.token)), self.client
        )

    def actions(self) -> "list[Action]":
        """All that the Source has asked, oldest first."""
        return sorted(_all_pages(self.client), key=lambda action: action.created_at)

    def advance_clock(self, seconds: float) -> None:
        """Move the server's clock on: questions expire, and approvals and leases lapse."""
        self.server.advance_clock(seconds)

    def __enter__(self) -> Self:
        self._cleanup.enter_context(self.reviewer)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()


@pytest.fixture(name="askonce")
def askonce_fixture(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Sandbox]:
    """An empty askonce server. ASKONCE_URL and ASKONCE_KEY point at it, for this process and its children."""
    from askonce.server.embedded import EmbeddedServer

    monkeypatch.delenv("ASKONCE_REVIEWER_KEYS", raising=False)  # Nobody in them reviews on this server.
    settings = {"ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}
    with EmbeddedServer(tmp_path_factory.mktemp("askonce"), settings) as server, Sandbox(server) as sandbox:
        monkeypatch.setenv("ASKONCE_URL", sandbox.url)
        monkeypatch.setenv("ASKONCE_KEY", sandbox.key)
        yield sandbox


def _all_pages(client: "Client", status: "Status | None" = None) -> "list[Action]":
    page = client.list(status=status, limit=100)
    actions = page.data
    while page.next_cursor:
        page = client.list(status=status, limit=100, cursor=page.next_cursor)
        actions += page.data
    return actions


def _yes(action: "Action") -> object:
    return action.approval_option_id or (True if action.interaction else None)
