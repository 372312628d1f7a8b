"""All that is wrong with a form, gathered into one refusal and put into a person's words."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from askonce.protocol.errors import Refusal

_LACKS_A_SUBJECT = ("is", "must", "needs", "has", "holds", "could", "cannot", "was")


class Refusals(Refusal):
    """Several refusals at once. To whoever expects one, it is the first."""

    def __init__(self, each: Sequence[Refusal]) -> None:
        super().__init__(each[0].code, each[0].message, **each[0].details)
        self.each = each


class Problems:
    """Runs every check, so that nobody mends one field only to hear of the next.

    with Problems() as problems:
        with problems.noted():
            ...
    """

    def __init__(self) -> None:
        self._found: list[Refusal] = []

    def __enter__(self) -> "Problems":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._found and kind is None:
            raise Refusals(self._found)

    def add(self, refusal: Refusal) -> None:
        self._found += each_of(refusal)

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if "field" not in refusal.details:
                raise
            self.add(refusal)


def each_of(refusal: Refusal) -> Sequence[Refusal]:
    return refusal.each if isinstance(refusal, Refusals) else [refusal]


def is_about(refusal: Refusal, name: str) -> bool:
    """A form's `reviewers` is also the API's `policy.reviewers[2]`."""
    field: str = refusal.details.get("field", "")
    return name in (field, _last_step(field))


def beside_its_field(refusal: Refusal) -> str:
    """`name: is required.` becomes `This is required.`"""
    problem = _problem(refusal)
    first = problem.partition(" ")[0]
    if first in _LACKS_A_SUBJECT:
        return f"This {problem}"
    return problem[0].upper() + problem[1:] if first.isalpha() else problem


def in_words(refusal: Refusal) -> str:
    """Away from its field, `policy.required_approvals: is …` becomes `Required approvals is …`."""
    if (problem := _problem(refusal)) == refusal.message:
        return problem
    name = _last_step(refusal.details["field"]).replace("_", " ").capitalize()
    return f"{name} {problem}" if problem.partition(" ")[0] in _LACKS_A_SUBJECT else f"{name}: {problem}"


def _problem(refusal: Refusal) -> str:
    return refusal.message.removeprefix(f"{refusal.details.get('field')}: ")


def _last_step(field: str) -> str:
    return re.sub(r"\[\d+\]", "", field).rpartition(".")[2]
