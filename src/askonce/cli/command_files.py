"""The paths that a command line may name. Most are no file, and the caller keeps those that are."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, product, starmap
from pathlib import Path
from string import Template

_SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
_WORD = re.compile(r"""(?:\$\{\w+\}|[^\s'"`;&|<>(){}])+""")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_OUTPUT = re.compile(r""">[>|&]?[ \t]*['"]?[^\s'"`;&|<>()]+""")
_OPTION_WITH_VALUE = re.compile(r"([^=]*)=(.+)|(-[Cf])(.+)")
#: After these comes a folder that other words are relative to. Any other may be where files are copied to.
_ENTERS = frozenset({"cd", "pushd", "-C", "-chdir", "--chdir", "--directory", "--cwd"})
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_INCLUDE = re.compile(r"^ *[-s]?include[ \t]+([^#\n]+)", re.MULTILINE)
#: Where a task runner finds what the name of a task means.
_RECIPES: dict[str, Sequence[str]] = {
    **dict.fromkeys(("make", "gmake"), _MAKEFILES),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
    "rake": ("Rakefile", "rakefile"),
    "task": ("Taskfile.yml", "Taskfile.yaml", "taskfile.yml", "taskfile.yaml"),
}


def possible_paths(command: Sequence[str]) -> dict[str, str]:
    """By how each is spelled, which is the same on every runner, where `$HOME` may not be."""
    words = [part for word in _words(command) for part in _parts(word)]
    # A program without a slash is found on the PATH, not here.
    named = [path for word in words[os.sep not in command[0] :] for path in _spellings(word)]
    entered = [word for before, word in pairwise(words) if before in _ENTERS]
    recipes = [name for word in words for name in _RECIPES.get(os.path.basename(word), ())]
    within = [*product(entered, named), *product(["", *named], recipes)]  # As in `npm --prefix web`.
    names = [*named, *starmap(_joined, within)]
    if recipes:
        names += _included(names, ["", *entered])
    variables = os.environ | {"PWD": os.getcwd()}
    return {name: os.path.expanduser(Template(name).safe_substitute(variables)) for name in names}


def _included(names: Sequence[str], folders: Sequence[str]) -> list[str]:
    """What the makefiles among these include, and so on."""
    unread = [name for name in names if os.path.basename(name) in _MAKEFILES or name.endswith(".mk")]
    found: list[str] = []
    while unread:
        if os.path.isfile(name := unread.pop()) and os.access(name, os.R_OK):
            words = " ".join(_INCLUDE.findall(Path(name).read_text(errors="surrogateescape"))).split()
            new = [path for path in starmap(_joined, product(folders, words)) if path not in found]
            found += new
            unread += new
    return found


def _joined(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))


def _words(command: Sequence[str]) -> Iterator[str]:
    """With those of any script that a shell is given, as in `sh -c './deploy.sh && echo done'`."""
    follows_shell = False
    for word in command:
        yield word
        if follows_shell:
            yield from _words_of_script(word)
        follows_shell |= os.path.basename(word) in _SHELLS


def _words_of_script(script: str) -> list[str]:
    """Less the files that it redirects its output to, which are meant to change."""
    # Not `shlex`: a comment with an apostrophe would hide the rest, and quotes may hold another script.
    script = _OUTPUT.sub(" ", script)
    return [*_WORD.findall(script), *map("".join, _QUOTED.findall(script))]


def _parts(word: str) -> list[str]:
    """A word such as `-chdir=infra` or `-Cinfra` is also two."""
    option = _OPTION_WITH_VALUE.fullmatch(word)
    return [word, *filter(None, option.groups() if option else ())]


def _spellings(word: str) -> Iterator[str]:
    return filter(None, [word, word.removeprefix("@"), word.removeprefix("file://")])
