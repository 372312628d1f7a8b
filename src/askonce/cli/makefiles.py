"""What a makefile may include. Asking make would run its `$(shell …)` calls before anybody has approved."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from askonce.cli.command_words import Variables

#: Stands for what only make can work out. No path holds it.
UNKNOWN = "\0"
_INCLUDE = re.compile(r"^[ \t]*[-s]?include[ \t]+([^#\n]+)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export +|override +)*([\w.-]+)[ \t]*[:?+]*=([^#\n]*)", re.MULTILINE)
_REFERENCE = re.compile(r"\$[({]([^(){}]*)[)}]")
_SUBSTITUTION = re.compile(r"([\w.-]+):([^=]*)=(.*)")
#: Spelled so that they are the same on every runner.
_FOLDERS = {"CURDIR": ".", "PWD": ".", "HOME": "~"}
_MAX_READINGS = 1000


def includes(text: str, given: Variables) -> set[str]:
    """Paths and patterns, with each value that a variable may have. `given` are the command line's."""
    text = text.replace("\\\n", " ")
    values = defaultdict(list, {name: [value] for name, value in {**os.environ, **_FOLDERS}.items()})
    for name, these in given.items():
        values[name] += these
    for name, value in _ASSIGNMENT.findall(text):
        values[name].append(value.strip())
    lines = (one for line in _INCLUDE.findall(text) for one in islice(_readings(line, values), _MAX_READINGS))
    return {word for line in lines for word in line.split() if word.strip(f"{UNKNOWN}/")}


def _readings(line: str, values: Variables) -> Iterator[str]:
    reference = _REFERENCE.search(line)
    if not reference:
        yield line
        return
    name, _, arguments = reference[1].partition(" ")
    if substitution := _SUBSTITUTION.fullmatch(reference[1]):
        variable, old, new = substitution.groups()
        stem = "" if "%" in old else "%"
        meanings: Sequence[str] = [f"$(patsubst {stem}{old},{stem}{new},$({variable}))"]
    elif arguments:
        meanings = [_result(name, arguments)]
    elif loop := re.search(rf"foreach +{re.escape(name)} *,([^,$]*),", line):
        meanings = loop[1].split() or [""]
    else:
        meanings = values.get(name, [UNKNOWN])
    for meaning in meanings:
        # A value may name its own variable: `FILES := $(FILES) more.mk`.
        yield from _readings(line.replace(reference[0], meaning), {**values, name: [UNKNOWN]})


def _result(function: str, arguments: str) -> str:
    """Where a function chooses among words, all of them count."""
    match function, [one.strip() for one in arguments.split(",")]:
        case "abspath" | "realpath" | "sort" | "strip" | "wildcard" | "firstword" | "or", choices:
            return " ".join(choices)
        case ("if" | "filter" | "filter-out", [_, *choices]) | ("foreach", [_, _, *choices]):
            return " ".join(choices)
        case "addprefix", [prefix, words]:
            return " ".join(prefix + word for word in words.split())
        case "addsuffix", [suffix, words]:
            return " ".join(word + suffix for word in words.split())
        case "subst", [old, new, words]:
            return words.replace(old, new)
        case "patsubst", [_, new, _] if new.endswith(".d"):  # Lists of headers, which each build makes anew.
            return ""
        case "patsubst", [old, new, words]:
            return " ".join(_substituted(word, old, new) for word in words.split())
    return UNKNOWN


def _substituted(word: str, old: str, new: str) -> str:
    found = re.fullmatch(re.escape(old).replace("%", "(.*)", 1), word)
    return new.replace("%", "".join(found.groups()), 1) if found else word
