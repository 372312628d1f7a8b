"""The paths that a command line may name. Most are no file, and the caller keeps those that are."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import product

_SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
_WORD = re.compile(r"""[^\s'"`;&|<>(){}]+""")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_OUTPUT = re.compile(r""">[>|&]?[ \t]*['"]?[^\s'"`;&|<>()]+""")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
#: Where a task runner finds what the name of a task means.
_RECIPES: dict[str, Sequence[str]] = {
    **dict.fromkeys(("make", "gmake"), _MAKEFILES),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
    "rake": ("Rakefile", "rakefile"),
    "task": ("Taskfile.yml", "Taskfile.yaml", "taskfile.yml", "taskfile.yaml"),
}


def possible_paths(command: Sequence[str]) -> Iterator[str]:
    words = list(_words(command))
    # A program without a slash is found on the PATH, not here.
    named = [path for word in words[os.sep not in command[0] :] for path in _spellings(word)]
    yield from named
    recipes = [name for word in words for name in _RECIPES.get(os.path.basename(word), ())]
    folders = ["", *filter(os.path.isdir, named)] if recipes else []  # As in `make -C infra`.
    yield from (os.path.normpath(os.path.join(*pair)) for pair in product(folders, recipes))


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


def _spellings(word: str) -> Iterator[str]:
    for part in (word, word.partition("=")[2]):
        yield from filter(None, [part, part.removeprefix("@"), part.removeprefix("file://")])
