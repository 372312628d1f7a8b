"""Reading a rules file. A fault anywhere refuses the whole, and names the rule and the line."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args

from msgspec import Meta

from askonce.protocol.decoding import convert
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import MAX_REVIEWERS, Input, Name, RuleEffect, ShortText
from askonce.protocol.sources import Approvals
from askonce.server.core.callers import normal_name
from askonce.server.features.actions.rules.rulings import Finding, Limit, Rule

_MAX_RULES = 500
_MAX_USES = 100_000
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SPAN = re.compile(r"(\d{0,6})\s*([a-z]+?)s?")
_LIMIT = re.compile(r"(\d{1,9})\s*(?:/|per\s)\s*(.*)")
_ONLY_FOR = {"limit": "approve"} | dict.fromkeys(
    ("reviewers", "approvals", "escalate", "grants", "require_passkey"), "ask"
)

_Names = Annotated[list[Name], Meta(min_length=1, max_length=MAX_REVIEWERS)]


class _WrittenStep(Input):
    after: ShortText
    to: _Names


class _Written(Input):
    name: Annotated[str, Meta(max_length=100, pattern=r"\S")]
    when: Annotated[str, Meta(max_length=10_000)]
    then: RuleEffect
    reason: ShortText = ""
    limit: ShortText = ""
    reviewers: _Names = []
    approvals: Approvals | None = None
    escalate: Annotated[list[_WrittenStep], Meta(max_length=10)] = []
    grants: bool = False
    require_passkey: bool = False


class Rulebook:
    def __init__(self, text: str) -> None:
        """Raises a `Refusal`, or `MissingExtraError`."""
        self._lines = text.splitlines()
        self.rules: list[Rule] = []
        if not (tables := _tables(text)):
            return
        from askonce.server.features.actions.rulebook import conditions  # It needs the extra.

        self._written = [table.get("when", "") for table in tables]
        self._compiled: list[conditions.Condition] = []
        for number, table in enumerate(tables):
            try:
                written = _read(table)
                self.rules.append(_rule(written, self.rules))
                self._compiled.append(conditions.compile_condition(written.when))
            except Refusal as refusal:
                raise self.fault(number, table.get("name"), refusal) from None
            except conditions.BadCondition as error:
                raise self.fault(number, table.get("name"), invalid("when", f"{error}.")) from None
        self._conditions = conditions.Conditions(self._compiled)

    def require_reachable(self) -> None:
        if not self.rules:
            return
        from askonce.server.features.actions.rulebook.shadowing import first_unreachable

        if found := first_unreachable(self.rules, self._written, self._compiled):
            number, earlier = found
            problem = f'the earlier rule "{earlier.name}" takes all that this one would; put this one first.'
            raise self.fault(number, self.rules[number].name, invalid("when", problem))

    def findings(self, facts: Mapping[str, Any]) -> Iterator[Finding]:
        """In order, the rules that match or may match. Each is evaluated only when it is asked for."""
        for number, doubt in self._conditions.not_false(facts) if self.rules else ():
            yield Finding(self.rules[number], doubt)

    def fault(self, number: int, name: object, refusal: Refusal) -> Refusal:
        starts = [at for at, line in enumerate(self._lines) if re.match(r"\s*\[\[\s*rule\s*]]", line)]
        where = f"rule {number + 1}" + (f' ("{name}")' if isinstance(name, str) else "")
        if number < len(starts):
            key = re.split(r"\W", str(refusal.details.get("field", "")))[0]
            its_lines = range(starts[number], [*starts, len(self._lines)][number + 1])
            at = next((at for at in its_lines if re.match(rf"\s*{key}\s*=", self._lines[at])), its_lines[0])
            where += f", line {at + 1}"
        return _refused(f"In {where}: {refusal.message}")


def as_stored(text: str) -> str:
    """Whatever an editor or a browser did to it, the same rules are the same text."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _refused(problem: str) -> Refusal:
    return Refusal(Code.VALIDATION_ERROR, problem, field="text")


def _tables(text: str) -> list[dict[str, Any]]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise _refused(f"This is not TOML: {error}.") from None
    tables = document.pop("rule", [])
    if document or not (isinstance(tables, list) and all(isinstance(one, dict) for one in tables)):
        raise _refused(f"`{next(iter(document), 'rule')}` is out of place; begin each rule with [[rule]].")
    if len(tables) > _MAX_RULES:
        raise _refused(f"There are more than {_MAX_RULES} rules.")
    return tables


def _read(table: dict[str, Any]) -> _Written:
    then = table.get("then")
    if isinstance(then, str) and (then := then.strip().lower()) not in get_args(RuleEffect):
        raise invalid("then", 'must be "approve", "reject" or "ask".')
    written = convert(table | {"then": then}, _Written)
    for key, effect in _ONLY_FOR.items():
        if key in table and written.then != effect:
            raise invalid(key, f'is only for a rule with then = "{effect}".')
    return written


def _rule(written: _Written, earlier: list[Rule]) -> Rule:
    if any(rule.name == written.name.strip() for rule in earlier):
        raise invalid("name", "is that of an earlier rule.")
    if written.escalate and not written.reviewers:
        raise invalid("escalate", "needs `reviewers`, who are asked first.")
    if written.grants and (written.approvals or 1) > 1:
        raise invalid("grants", "would let one person approve what needs several.")
    if written.grants and written.require_passkey:
        raise invalid("grants", "would approve without the passkey that this rule requires.")
    steps = [(_span_ms("escalate", one.after), tuple(map(normal_name, one.to))) for one in written.escalate]
    return Rule(
        name=written.name.strip(),
        then=written.then,
        reason=written.reason.strip(),
        limit=_limit(written.limit) if written.limit else None,
        reviewers=tuple(map(normal_name, written.reviewers)),
        approvals=written.approvals,
        escalations=tuple(sorted(steps)),
        grants=written.grants,
        require_passkey=written.require_passkey,
    )


def _limit(written: str) -> Limit:
    found = _LIMIT.fullmatch(written.strip().lower())
    if not (found and 0 < int(found[1]) <= _MAX_USES):
        raise invalid("limit", f'must be from 1 to {_MAX_USES:,} and a span of time, as in "20/hour".')
    return Limit(int(found[1]), _span_ms("limit", found[2]), written.strip())


def _span_ms(field: str, written: str) -> int:
    text = written.strip().lower()
    found = _SPAN.fullmatch(text)
    # `ms` is no number of minutes.
    unit = found and not text.endswith("ms") and {"hr": "hour"}.get(found[2], found[2])
    seconds = next((seconds for name, seconds in _SECONDS.items() if unit and name.startswith(unit)), 0)
    if not (found and (span := int(found[1] or 1) * seconds)):
        raise invalid(field, f'"{written}" is no span of time; write one such as "30m", "2h" or "1d".')
    return span * 1000
