"""Conditions in CEL. The asker chooses the facts, so none may be fooled by a type or be made to run long."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from askonce.extras import needs_extra
from askonce.protocol.canonical import canonical_json
from askonce.server.features.actions.rulebook.guarding import IN_TIME, guarded

with needs_extra("rules", "A Source's rules"):
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

#: CEL's own budget counts the turns of loops, but not what each turn costs.
_MAX_NESTED_BYTES = 8192
_BUDGET_SECONDS = 0.05
# A call into CEL costs as much as ten conditions within it.
_FEW, _MANY = 10, 50
_stop_at: ContextVar[float] = ContextVar("stop_at")

_QUOTES = "(\"{3}|'{3}|\"|')"
_STRING_OR_COMMENT = re.compile(
    rf"//[^\n]*|\b[bB]?[rR]{_QUOTES}.*?\1|(?:\b[bB])?{_QUOTES}(?:\\.|.)*?\2", re.DOTALL
)
# These match a condition in which each string has been replaced by its number, in quotes.
_SUBJECT = re.compile(r'(?<!\w)(?<![\w)\]]\.)subject\b(?:\.(\w+)\b(?!\s*\()|\["(\d+)"\])?')
_SEARCH = re.compile(
    r"\.(?:all|exists|exists_one|map|filter)\s*\("
    r'|\.(?:contains|indexOf|lastIndexOf|split|join)\s*\((?!\s*("\d+")?\s*\))'
)
_PATTERN = re.compile(r'\bmatches\s*\((?:\s*"(\d+)"\s*\))?')
_OPEN_REPLACE = re.compile(r'\.replace\s*\((?!\s*"\d+"\s*,\s*"\d+"\s*[,)])')
_PROBLEM = re.compile(r"<input>:(\d+):(\d+): (.*)")
_IN_WORDS = {
    r'Key not found in map : "?(.*?)"?$': r"there is no field '\1'",
    r"No matching overloads found.*\((.*)\)": r"a value has the wrong type (\1)",
    r"Iteration budget exceeded.*": "its loops take too many turns",
}
_ADVICE = {
    "undeclared reference": "the names are subject, title, decision_class, priority and now",
    "unexpected token after": "the operators are written `&&`, `||`, `!` and `==`",
    "escape sequence": 'write a pattern as a raw string, as in r"rm\\s+-rf"',
}


class BadCondition(ValueError):
    pass


class Condition(NamedTuple):
    text: str
    program: cel.Expression
    #: The fields of the subject that it reads, or `None` if it may read any.
    fields: frozenset[str] | None
    searches: int
    #: Its cost may grow with the square of those fields' size.
    is_nested: bool


def compile_condition(text: str) -> Condition:
    if _compile(text).return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise BadCondition("it must be true or false, as in `subject.cents > 0`")
    strings: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        strings.append(found[0])
        return " " if found[0].startswith("//") else f'"{len(strings) - 1}"'

    bare = re.sub(r"\s*\.\s*", ".", _STRING_OR_COMMENT.sub(set_aside, text))
    for number in _PATTERN.findall(bare):
        if not number:
            raise BadCondition('give `matches` a fixed pattern, as in `title.matches("^Refund")`')
        if isinstance(problem := _evaluate(_compile(f'"".matches({strings[int(number)]})'), None), str):
            raise BadCondition(problem)
    if _OPEN_REPLACE.search(bare):
        raise BadCondition("give `replace` two fixed strings")
    mentions = _SUBJECT.findall(bare)
    fields = {name or (number and _compile(strings[int(number)]).eval().value()) for name, number in mentions}
    searches = len(_SEARCH.findall(bare))
    strict = re.sub(r'"(\d+)"', lambda found: strings[int(found[1])], guarded(bare))
    is_nested = searches > 0 and searches + len(mentions) > 2
    return Condition(
        strict, _compile(strict), None if "" in fields else frozenset(fields), searches, is_nested
    )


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

    def not_false(self, facts: Mapping[str, Any]) -> Iterator[tuple[int, str | None]]:
        """In order, the number of each that holds, or that cannot be evaluated, and then why not."""
        subject = _only(facts["subject"], self._fields)
        activation = _environment().Activation({**facts, "subject": subject})
        _stop_at.set(time.thread_time() + _BUDGET_SECONDS)
        # But for costly loops, the budget is looked at only between calls.
        sizes = (_MANY, _FEW) if len(canonical_json(subject)) <= _MAX_NESTED_BYTES else (_FEW,)
        number = 0
        while number < len(self._conditions):
            if not _is_in_time():
                yield number, "the rules before it took too long"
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


def _judge(condition: Condition, subject: Mapping[str, Any], activation: cel.Activation) -> bool | str:
    if condition.is_nested and len(canonical_json(_only(subject, condition.fields))) > _MAX_NESTED_BYTES:
        return f"it is a nested search of over {_MAX_NESTED_BYTES // 1024} KiB"
    result = _evaluate(condition.program, activation)
    if isinstance(result, str) and not _is_in_time():
        return "it took too long"
    return result if isinstance(result, bool | str) else "it is neither true nor false"


def _is_in_time() -> bool:
    return time.thread_time() <= _stop_at.get()


def _shortcut(conditions: Sequence[Condition]) -> cel.Expression | None:
    """Gives the place of the first that is true, or -1. It fails if one before that cannot be evaluated.

    A chain of choices may be only so deep, so it first finds the group.
    """
    if any(one.searches for one in conditions):
        return None
    text = ""
    for start in range(0, len(conditions), _FEW):
        group = [f"({one.text})" for one in conditions[start : start + _FEW]]
        chain = "".join(f"{one} ? {start + n} : " for n, one in enumerate(group))
        text += chain if len(conditions) <= _FEW else f"({' || '.join(group)}) ? ({chain}-1) : "
    try:
        return _compile(text + "-1")
    except BadCondition:  # Together they are too deep.
        return None


def _only(subject: Mapping[str, Any], fields: frozenset[str] | set[str] | None) -> Mapping[str, Any]:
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
            raise BadCondition(f"at {where}, {problem.partition(' (in container')[0]}{advice}") from None
        raise BadCondition(str(error).partition(": ")[2]) from None


@cache
def _environment() -> cel.Env:
    text = cel.Type.STRING
    variables = {"title": text, "decision_class": text, "priority": text, "now": cel.Type.TIMESTAMP}
    variables["subject"] = cel.Type.Map(text, cel.Type.DYN)
    in_time = cel.Overload(IN_TIME, return_type=cel.Type.BOOL, parameters=[], impl=_is_in_time)
    ours = cel.CelExtension("askonce", functions=[cel.FunctionDecl(IN_TIME, [in_time])])
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings(), ours])
