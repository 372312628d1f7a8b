"""The words of a command line, with those of any script in it, and what its variables may hold."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product, takewhile
from string import Template

Variables = Mapping[str, Sequence[str]]

_SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
_WORD = re.compile(r"""(?:\$\{\w+\}|[^\s'"`;&|<>(){}])+""")
_WORD_WITH_QUOTES = re.compile(rf"""([()])|((?:'[^']*'|"[^"]*"|{_WORD.pattern})+)""")
_OUTPUT = re.compile(r"""(>[>|&]?|\btee( +-\S+)* )[ \t]*(['"]?)[^\s'"`;&|<>()]+\3?""")
#: Not `-o`, after which unzip names what it reads.
_OUTPUT_OPTIONS = frozenset({"-out", "--out", "--output", "--output-file", "--log-file", "--logfile"})
_OPTION_WITH_VALUE = re.compile(r"([^=]*)=(.+)|(-[a-zA-Z]*?[CIf])(.+)")


def words_of(command: Sequence[str]) -> list[str]:
    """Less the files that it sends its output to, which are meant to change."""
    words = [part for word in _with_scripts(command) for part in _parts(word)]
    return [
        word for before, word in pairwise(["", *words]) if before not in _OUTPUT_OPTIONS or word[:1] == "-"
    ]


def variables_of(words: Sequence[str]) -> Variables:
    """As set by `ENV=prod` or `for app in api web`."""
    values = defaultdict(list)
    for at, word in enumerate(words):
        name, equals, value = word.partition("=")
        if equals:
            values[name].append(value)
        elif word == "for" and words[at + 2 : at + 3] == ["in"]:
            values[words[at + 1]] += takewhile(lambda one: one != "do", words[at + 3 :])
    return values


def readings(word: str, variables: Variables) -> set[str]:
    """As it stands, for the environment to fill, and with each value that the command gives."""
    if re.search(r"\s", word):  # A whole script may have too many, and its words come one by one as well.
        return {word}
    template = Template(word)
    names = [name for name in template.get_identifiers() if name in variables]
    choices = product(*(variables[name] for name in names))
    return {word, *(template.safe_substitute(dict(zip(names, one, strict=True))) for one in choices)}


def _with_scripts(command: Sequence[str]) -> Iterator[str]:
    """As in `sh -c './deploy.sh && echo done'`."""
    follows_shell = False
    for word in command:
        yield word
        if follows_shell:
            yield from _words_of_script(word)
        follows_shell |= os.path.basename(word) in _SHELLS


def _words_of_script(script: str) -> Iterator[str]:
    # Not `shlex`: a comment with an apostrophe would hide the rest, and quotes may hold another script.
    for bracket, word in _WORD_WITH_QUOTES.findall(_OUTPUT.sub(" ", script)):
        whole, parts = re.sub("['\"]", "", word), _WORD.findall(word)
        yield bracket or whole
        if parts and parts != [whole]:
            yield from ["(", *parts, ")"]  # As in a subshell, a `cd` in there holds only there.


def _parts(word: str) -> list[str]:
    """An option such as `-chdir=infra` or `-sCinfra` is two words. `FILE=a.sql` is those two, and itself."""
    option = _OPTION_WITH_VALUE.fullmatch(word)
    parts = list(filter(None, option.groups() if option else ()))
    return parts if parts and word.startswith("-") else [word, *parts]
