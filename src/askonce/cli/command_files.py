"""The paths that a command line may name. Most are no file, and the caller keeps those that are."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path, PurePath
from string import Template

_SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
_WORD = re.compile(r"""(?:\$\{\w+\}|[^\s'"`;&|<>(){}])+""")
_WORD_WITH_QUOTES = re.compile(rf"""(?:'[^']*'|"[^"]*"|{_WORD.pattern})+""")
_OUTPUT = re.compile(r"""(>[>|&]?|\btee( +-\S+)* )[ \t]*(['"]?)[^\s'"`;&|<>()]+\3?""")
_OPTION_WITH_VALUE = re.compile(r"([^=]*)=(.+)|(-[Cf])(.+)")
#: After these comes a folder that other words are relative to. Any other may be where files are copied to.
_ENTERS = frozenset({"cd", "pushd", "-C", "-chdir", "--chdir", "--directory", "--cwd"})
_MAKEFILE = re.compile(r"makefile[^/]*$|\.mk$", re.IGNORECASE)
_INCLUDE = re.compile(r"^ *[-s]?include[ \t]+((?:\\\n|[^#\n])+)", re.MULTILINE)
#: Where a task runner finds what the name of a task means.
_RECIPES: dict[str, Sequence[str]] = {
    **dict.fromkeys(("make", "gmake"), ("GNUmakefile", "makefile", "Makefile")),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
    "rake": ("Rakefile", "rakefile"),
    "task": ("Taskfile.yml", "Taskfile.yaml", "taskfile.yml", "taskfile.yaml"),
}


def possible_paths(command: Sequence[str]) -> dict[str, str]:
    """By how each is spelled, which is the same on every runner, where `$HOME` may not be."""
    words = [part for word in _words(command) for part in _parts(word)]
    # A program without a slash is found on the PATH, not here.
    named = {path for word in words[os.sep not in command[0] :] for path in _spellings(word)}
    entered = set(_entered(words))
    names = named | _within(entered, named)
    if recipes := {name for word in words for name in _RECIPES.get(os.path.basename(word), ())}:
        names |= _within({"", *entered, *named}, recipes)  # As in `npm --prefix web`.
        names |= _included(names, {"", *entered})
    return {name: _expanded(name) for name in sorted(names)}


def is_readable_file(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def _words(command: Sequence[str]) -> Iterator[str]:
    """With those of any script that a shell is given, as in `sh -c './deploy.sh && echo done'`."""
    follows_shell = False
    for word in command:
        yield word
        if follows_shell:
            yield from _words_of_script(word)
        follows_shell |= os.path.basename(word) in _SHELLS


def _words_of_script(script: str) -> Iterator[str]:
    """Less the files that it sends its output to, which are meant to change."""
    # Not `shlex`: a comment with an apostrophe would hide the rest, and quotes may hold another script.
    for word in _WORD_WITH_QUOTES.findall(_OUTPUT.sub(" ", script)):
        whole, parts = re.sub("['\"]", "", word), _WORD.findall(word)
        yield from parts if parts == [whole] else [whole, *parts]


def _parts(word: str) -> list[str]:
    """A word such as `-chdir=infra` or `-Cinfra` is also two."""
    option = _OPTION_WITH_VALUE.fullmatch(word)
    return [word, *filter(None, option.groups() if option else ())]


def _spellings(word: str) -> Iterator[str]:
    return filter(None, [word, word.removeprefix("@"), word.removeprefix("file://")])


def _entered(words: Sequence[str]) -> Iterator[str]:
    """Each may be entered from the one before, or from here after a subshell has ended."""
    last = ""
    for before, word in pairwise(words):
        if before in _ENTERS:
            folders = [str(PurePath(last, word)), word]
            last = next(filter(_is_folder, folders), folders[0])
            yield from folders


def _included(names: Iterable[str], folders: set[str]) -> set[str]:
    """What the makefiles among these include, and so on."""
    unread = set(filter(_MAKEFILE.search, names))
    found: set[str] = set()
    while unread:
        if is_readable_file(path := _expanded(unread.pop())):
            words = " ".join(_INCLUDE.findall(Path(path).read_text(errors="surrogateescape"))).split()
            unread |= (new := _within(folders, words) - found)
            found |= new
    return found


def _within(folders: Iterable[str], names: Iterable[str]) -> set[str]:
    return {str(PurePath(*pair)) for pair in product(folders, names)}


def _is_folder(name: str) -> bool:
    return os.path.isdir(_expanded(name))


def _expanded(name: str) -> str:
    return os.path.expanduser(Template(name).safe_substitute(os.environ, PWD=os.getcwd()))
