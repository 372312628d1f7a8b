"""What a form's controls hold when a page is drawn: the saved values or, after a refusal, the typed ones.

`ui.form` gives a template a `Form`. Each control claims the problems that are about it, and what was typed
into it. `base.html` shows whatever is left unclaimed, so neither a problem nor a person's words can be lost.
"""

from collections.abc import Callable
from functools import partial

from markupsafe import Markup

from askonce.protocol.errors import Refusal
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.problems import beside_its_field, each_of, in_words, is_about

FORM_FIELD = "_form"


class Refused:
    """A form that was sent and turned down."""

    def __init__(self, sent: Fields, refusal: Refusal) -> None:
        self.sent = sent
        self.status = refusal.code.status
        self.problems = each_of(refusal)
        self._claimed: list[Refusal] = []
        self._put_back: set[str] = set()

    @property
    def marked(self) -> int:
        """How many problems stand beside a field."""
        return len(self._claimed)

    def claim(self, name: str) -> str:
        found = [one for one in self.problems if is_about(one, name) and one not in self._claimed]
        self._claimed += found
        return " ".join(map(beside_its_field, found))

    def put_back(self, name: str) -> list[str]:
        self._put_back.add(name)
        return self.sent.all(name)

    def other_problems(self) -> list[str]:
        return [in_words(one) for one in self.problems if one not in self._claimed]

    def homeless(self) -> list[tuple[str, str]]:
        """The label and the text of each entry whose field is no longer on the page."""
        return [
            (self.sent.get(f"label.{name}"), self.sent.get(name))
            for name in self.sent.values
            if f"label.{name}" in self.sent and self.sent.text(name) and name not in self._put_back
        ]


class Form:
    def __init__(
        self, name: str, refused: Refused | None, edits: bool, **controls: Callable[..., Markup]
    ) -> None:
        self.name = name
        self.edits = edits
        self.refused = refused if refused and refused.sent.get(FORM_FIELD) == name else None
        vars(self).update({kind: partial(draw, form=self) for kind, draw in controls.items()})

    def values(self, name: str, saved: list[str]) -> list[str]:
        """What the controls of this name hold. One that the person left alone shows what is saved now."""
        if self.refused is None:
            return saved
        typed = self.refused.put_back(name)
        return saved if self.edits and not self.refused.sent.is_edited(name) else typed

    def value(self, name: str, saved: object = "") -> str:
        return "".join(self.values(name, ["" if saved is None else str(saved)])[-1:])

    def was(self, name: str, saved: list[str]) -> list[str]:
        """What the person started from. Once told of somebody else's change, they start from that."""
        if self.refused is None or not self.refused.sent.is_edited(name):
            return saved
        is_told = any(is_about(one, name) and "saved" in one.details for one in self.refused.problems)
        return saved if is_told else self.refused.sent.was(name)

    def error(self, name: str) -> str:
        return self.refused.claim(name) if self.refused else ""
