"""Conditions in CEL. The asker chooses the facts, so none may be fooled by a type or be made to run long."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from contextvars import ContextVar
from functools import cache
from math import prod
from typing import Any, NamedTuple, get_args

from askonce.extras import needs_extra
from askonce.protocol.canonical import canonical_json
from askonce.protocol.fields import Priority
from askonce.server.features.actions.rulebook.guarding import AT_MOST, HOLDS, IN_TIME, LOOP, guarded
from askonce.server.features.actions.rules.rulings import Doubt

with needs_extra("rules", "A Source's rules"):
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

_BUDGET_SECONDS = 0.05
#: Fifty conditions over a subject of this size cannot use up the budget, but in loops.
_SMALL_BYTES = 8192
#: A search may cost the length of its text times its pattern's counts, as in `.{0,200}`.
_MAX_PATTERN_STEPS = 5_000_000
# A call into CEL costs as much as ten conditions within it.
_FEW, _MANY = 10, 50
_stop_at: ContextVar[float] = ContextVar("stop_at")

_QUOTES = "(\"{3}|'{3}|\"|')"
_STRING_OR_COMMENT = re.compile(
    rf"//[^\n]*|\b[bB]?[rR]{_QUOTES}.*?\1|(?:\b[bB])?{_QUOTES}(?:\\.|.)*?\2", re.DOTALL
)
# These match a condition in which each string has been replaced by its number, in quotes.
_SUBJECT = re.compile(r'(?<!\w)(?<![\w)\]]\.)subject\b(?:\.(\w+)\b(?!\s*\()|\["(\d+)"\])?')
_MATCHES = re.compile(r'\.matches\s*\(\s*"(\d+)"\s*\)')
_COUNT = re.compile(r"(\)?)(?<!\\x)\{(?:\d+,)?(\d+),?}")
#: Each finds a call whose arguments CEL would look at only once a request has come.
_PROBES = {
    '"".matches({})': _MATCHES,
    "timestamp(0).getHours({})": re.compile(r'\.get[A-Z]\w+\s*\(\s*"(\d+)"\s*\)'),
    "duration({})": re.compile(r'\bduration\s*\(\s*"(\d+)"\s*\)'),
    "timestamp({})": re.compile(r'\btimestamp\s*\(\s*"(\d+)"\s*\)'),
}
_PRIORITY = r"(?<![\w.])priority\b"
_PRIORITIES = re.compile(
    rf'{_PRIORITY}\s*(?:[=!]=\s*("\d+")|in\s*(\[[\s\d",]*]))|("\d+")\s*[=!]=\s*{_PRIORITY}(?!\.)'
)
_REFUSED = {
    r'\bmatches\s*\((?!\s*"\d+"\s*\))': 'give `matches` a fixed pattern, as in `title.matches("^Refund")`',
    r'\.replace\s*\((?!\s*"\d+"\s*,\s*"\d+"\s*[,)])': "give `replace` two fixed strings",
    r'\.(?:indexOf|lastIndexOf|split|join)\s*\((?!\s*("\d+")?\s*[,)])': (
        "give `indexOf`, `lastIndexOf`, `split` and `join` a fixed string"
    ),
    rf"{LOOP}\(\s*(?:subject|title|decision_class|priority|now)\s*,": (
        "a loop's variable needs a name of its own, such as `one`"
    ),
    rf"{_PRIORITY}\s*[<>]|[<>]=?\s*{_PRIORITY}": (
        'that orders priorities by the alphabet; write `priority in ["high", "urgent"]`'
    ),
}
_PROBLEM = re.compile(r"<input>:(\d+):(\d+): (.*)")
_NO_FIELD = "there is no field"
_IN_WORDS = {
    r'Key not found in map : "?(.*?)"?$': rf"{_NO_FIELD} '\1'",
    r"No matching overloads found.*\((.*)\)": r"a value has the wrong type (\1)",
    r"Applying SELECT to non-message type": "a value has the wrong type (it has no fields)",
    r"Iteration budget exceeded.*": "its loops take too many turns",
}
_ADVICE = {
    "undeclared reference": "the names are subject, title, decision_class, priority and now",
    "unexpected token after": "the operators are written `&&`, `||`, `!` and `==`",
    "(double, int)": "`double` needs a number with a decimal point, as in 50.0",
    "escape sequence": 'write a pattern as a raw string, as in r"rm\\s+-rf"',
}


class BadCondition(ValueError):
    pass


class Condition(NamedTuple):
    text: str
    program: cel.Expression
    #: The fields of the subject that it reads, or `None` if it may read any.
    fields: frozenset[str] | None
    #: Where `&&`, `||` and `!` join several tests, those that read the subject.
    tests: tuple["Condition", ...]
    #: It has a loop or a choice, within which one failure can hide another.
    has_branches: bool


def compile_condition(text: str) -> Condition:
    if _compile(text).return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise BadCondition("it must be true or false, as in `subject.cents > 0`")
    bare, strings = without_strings(text)
    _require_sense(bare, strings)
    return _condition(bare, strings)


def _condition(bare: str, strings: Sequence[str]) -> Condition:
    joined = list(_joined(bare))
    tests = [_condition(one, strings) for one in joined if len(joined) > 1 and _SUBJECT.search(one)]
    mentions = _SUBJECT.findall(bare)
    fields = {name or (number and _string(strings[int(number)])) for name, number in mentions}
    bare = _MATCHES.sub(lambda found: _bounded(found[0], strings[int(found[1])]), bare)
    strict = with_strings(guarded(bare), strings)
    read = None if "" in fields else frozenset(fields)
    return Condition(strict, _compile(strict), read, tuple(tests), bool(re.search(rf"{LOOP}\(|\?", bare)))


def _joined(bare: str) -> Iterator[str]:
    parts = split(bare, "&&", "||")
    if len(parts) == 1 and re.fullmatch(r"[\s!]*\(_*\)\s*", _outline(bare)):
        yield from _joined(bare[bare.index("(") + 1 : bare.rindex(")")])
    elif len(parts) == 1:
        yield bare
    else:
        for part in parts:
            yield from _joined(part)


def split(bare: str, *operators: str) -> list[str]:
    """At these logical operators, outside brackets. It stays whole if it has one that binds less."""
    outline = _outline(bare)
    if "?" in outline or ("||" in outline and "||" not in operators):
        return [bare]
    joints = [one.start() for one in re.finditer("|".join(map(re.escape, operators)), outline)]
    return [bare[start + 2 : end] for start, end in zip([-2, *joints], [*joints, None], strict=True)]


def _outline(bare: str) -> str:
    """With all that is within brackets blanked out."""
    outline, depth = "", 0
    for character in bare:
        depth -= character in ")]}"
        outline += "_" if depth else character
        depth += character in "([{"
    return outline


def without_strings(text: str) -> tuple[str, list[str]]:
    """The condition with each string replaced by its number, in quotes; and the strings as written."""
    strings: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        strings.append(found[0])
        return " " if found[0].startswith("//") else f'"{len(strings) - 1}"'

    return re.sub(r"\s*\.\s*", ".", _STRING_OR_COMMENT.sub(set_aside, text)), strings


def with_strings(bare: str, strings: Sequence[str]) -> str:
    return re.sub(r'"(\d+)"', lambda found: strings[int(found[1])], bare)


def holds_whatever_else(condition: Condition, **known: str) -> bool:
    """Whether these facts alone make it true."""
    _stop_at.set(time.thread_time() + _BUDGET_SECONDS)
    return _evaluate(condition.program, _environment().Activation(known)) is True


def _require_sense(bare: str, strings: Sequence[str]) -> None:
    for pattern, advice in _REFUSED.items():
        if re.search(pattern, bare):
            raise BadCondition(advice)
    for probe, call in _PROBES.items():
        for written in (strings[int(number)] for number in call.findall(bare)):
            if isinstance(problem := _evaluate(_compile(probe.format(written)), None), str):
                raise BadCondition(f"{written} will not do: {problem}")
    for number in re.findall(r"\d+", " ".join(map("".join, _PRIORITIES.findall(bare)))):
        if _string(written := strings[int(number)]) not in get_args(Priority):
            raise BadCondition(f"{written} is no priority; they are {', '.join(get_args(Priority))}")


def _string(written: str) -> str:
    return str(_compile(written).eval().value())


def _bounded(call: str, pattern: str) -> str:
    counts = [(bool(of_group), int(count)) for of_group, count in _COUNT.findall(pattern)]
    # A group's count may multiply those within it. RE2 refuses a product of over 1,000.
    steps = sum(count for of_group, count in counts if not of_group) or 1
    steps = max(steps, min(steps * prod(count or 1 for of_group, count in counts if of_group), 1000))
    return f".{AT_MOST}({_MAX_PATTERN_STEPS // steps}){call}" if steps > 10 else call


class Conditions:
    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._conditions = conditions
        #: By its first condition and its size.
        self._shortcuts = {
            (start, size): _shortcut(conditions[start : start + size])
            for size in (_MANY, _FEW)
            for start in range(0, len(conditions), size)
        }
        read = [one.fields for one in conditions]
        self._fields = None if None in read else {name for fields in read for name in fields or ()}

    def not_false(self, facts: Mapping[str, Any]) -> Iterator[tuple[int, Doubt | None]]:
        """In order, the number of each that holds, or that cannot be evaluated, and then why not."""
        subject = _only(facts["subject"], self._fields)
        activation = _environment().Activation({**facts, "subject": subject})
        _stop_at.set(time.thread_time() + _BUDGET_SECONDS)
        # But for loops, the budget is looked at only between calls.
        sizes = (_MANY, _FEW) if len(canonical_json(subject)) <= _SMALL_BYTES else (_FEW,)
        number = 0
        while number < len(self._conditions):
            if number and not _is_in_time():
                yield number, Doubt("the rules took too long over it")
                number += 1
                continue
            for size in sizes:
                shortcut = self._shortcuts.get((number, size))
                if shortcut and isinstance(first := _evaluate(shortcut, activation), int):
                    if first >= 0:
                        yield number + first, None
                    number += first + 1 if first >= 0 else size
                    break
            else:
                if (result := _judge(self._conditions[number], subject, activation)) is not False:
                    yield number, None if result is True else result
                number += 1


def _judge(condition: Condition, subject: Mapping[str, Any], activation: cel.Activation) -> bool | Doubt:
    result = _evaluate(condition.program, activation)
    if isinstance(result, bool):
        return result
    if not _is_in_time():
        return Doubt("it took too long")
    fields = condition.fields or frozenset()
    why = result if isinstance(result, str) else "it is neither true nor false"
    is_absent = bool(fields) and all(subject.get(name) is None for name in fields)
    if condition.tests and not is_absent:
        # CEL reports one failure, and an absent field must not hide a value that cannot be read.
        judged = (_judge(one, subject, activation) for one in condition.tests)
        doubts = [one for one in judged if isinstance(one, Doubt)]
        return min(doubts, key=lambda one: one.is_absent, default=Doubt(why))
    if fields and "wrong type" in why:
        why += f" in {' or '.join(f'subject.{name}' for name in sorted(fields))}"
    return Doubt(why, is_absent or (why.startswith(_NO_FIELD) and not condition.has_branches))


def _at_most(text: str, length: int) -> str:
    if len(text) > length:
        raise ValueError(f"its pattern can search only {length:,} characters")
    return text


def _is_in_time() -> bool:
    return time.thread_time() <= _stop_at.get()


def _shortcut(conditions: Sequence[Condition]) -> cel.Expression | None:
    """Gives the place of the first that is true, or -1. It fails if one before that cannot be evaluated.

    A chain of choices may be only so deep, so it first finds the group.
    """
    text = ""
    for start in range(0, len(conditions), _FEW):
        group = [f"({one.text})" for one in conditions[start : start + _FEW]]
        chain = "".join(f"{one} ? {start + n} : " for n, one in enumerate(group))
        text += chain if len(conditions) <= _FEW else f"({' || '.join(group)}) ? ({chain}-1) : "
    try:
        return _compile(text + "-1")
    except BadCondition:  # Together they are too deep.
        return None


def _only(subject: Mapping[str, Any], fields: Set[str] | None) -> Mapping[str, Any]:
    return subject if fields is None else {name: subject[name] for name in fields & subject.keys()}


def _evaluate(program: cel.Expression, activation: cel.Activation | None) -> object:
    """The value or, as a string, why there is none."""
    try:
        result = program.eval(activation)
        if isinstance(value := result.value(), int):
            return value
        if result.type() != cel.Type.ERROR:
            return None
    except RuntimeError as error:
        value = error
    problem = str(value).partition(": ")[2][:200]
    for pattern, words in _IN_WORDS.items():
        problem = re.sub(pattern, words, problem)
    return problem


def _compile(text: str) -> cel.Expression:
    try:
        return _environment().compile(text)
    except RuntimeError as error:
        if found := _PROBLEM.search(str(error)):
            line, column, problem = found.groups()
            where = f"column {column}" if line == "1" else f"its line {line}, column {column}"
            advice = next((f"; {words}" for sign, words in _ADVICE.items() if sign in problem), "")
            if _is_comma_in_a_number(text, int(line), int(column)):
                advice = "; a number takes no decimal comma or thousands mark: write it as in 1050.00"
            raise BadCondition(f"at {where}, {problem.partition(' (in container')[0]}{advice}") from None
        raise BadCondition(str(error).partition(": ")[2]) from None


def _is_comma_in_a_number(text: str, line: int, column: int) -> bool:
    written = "".join(text.split("\n")[line - 1 : line])
    return any(comma.end() == column for comma in re.finditer(r"\d,(?=\d)", written))


@cache
def _environment() -> cel.Env:
    text = cel.Type.STRING
    variables = {"title": text, "decision_class": text, "priority": text, "now": cel.Type.TIMESTAMP}
    variables["subject"] = cel.Type.Map(text, cel.Type.DYN)
    overloads = {
        IN_TIME: cel.Overload(IN_TIME, cel.Type.BOOL, [], impl=_is_in_time),
        HOLDS: cel.Overload(HOLDS, cel.Type.BOOL, [text, text], is_member=True, impl=str.__contains__),
        AT_MOST: cel.Overload(AT_MOST, text, [text, cel.Type.INT], is_member=True, impl=_at_most),
    }
    ours = cel.CelExtension("askonce", [cel.FunctionDecl(name, [one]) for name, one in overloads.items()])
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings(), ours])
