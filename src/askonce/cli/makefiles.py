"""What a makefile may include. Asking make would run its `$(shell …)` calls before anybody has approved."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

#: Stands for what only make can work out. No path holds it.
UNKNOWN = "\0"
_INCLUDE = re.compile(r"^ *[-s]?include[ \t]+([^#\n]+)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export +|override +)*([\w.-]+)[ \t]*[:?+]*=([^#\n]*)", re.MULTILINE)
_REFERENCE = re.compile(r"\$[({]([^(){}]*)[)}]")
_KEEP_THEIR_PATHS = frozenset({"abspath", "realpath", "sort", "strip", "wildcard"})
#: Spelled so that they are the same on every runner.
_FOLDERS = {"CURDIR": ".", "PWD": ".", "HOME": "~"}
_MAX_READINGS = 1000


def includes(text: str, given: Mapping[str, Sequence[str]]) -> set[str]:
    """Paths and patterns, with each value that a variable may have. `given` are the command line's."""
    text = text.replace("\\\n", " ")
    values = defaultdict(list, {name: [value] for name, value in {**os.environ, **_FOLDERS}.items()})
    for name, these in given.items():
        values[name] += these
    for name, value in _ASSIGNMENT.findall(text):
        values[name].append(value.strip())
    lines = (one for line in _INCLUDE.findall(text) for one in islice(_readings(line, values), _MAX_READINGS))
    return {word for line in lines for word in line.split() if word.strip(f"{UNKNOWN}/")}


def _readings(line: str, values: Mapping[str, Sequence[str]]) -> Iterator[str]:
    reference = _REFERENCE.search(line)
    if not reference:
        yield line
        return
    name, _, arguments = reference[1].partition(" ")
    for value in [arguments] if name in _KEEP_THEIR_PATHS else values.get(name, [UNKNOWN]):
        # A value may name its own variable: `FILES := $(FILES) more.mk`.
        yield from _readings(line.replace(reference[0], value), {**values, name: [UNKNOWN]})
