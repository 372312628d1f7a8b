"""The files that a command line may read. In doubt one counts, since the asker can excuse it."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from glob import glob
from itertools import pairwise, product
from pathlib import Path
from string import Template

from askonce.cli.command_words import Variables, readings, variables_of, words_of
from askonce.cli.makefiles import UNKNOWN, includes
from askonce.cli.pins import name_of

#: After these comes a folder that other words are relative to. Any other may be where files are copied to.
_ENTERS = re.compile(r"cd|pushd|-[a-zA-Z]*C|--?chdir|--dir(ectory)?|--cwd|--prefix")
_UPWARDS = re.compile(r"(\.\./?)+")
_STREAMS = ("/dev/std", "/dev/fd/", "/proc/")
_MAKES = frozenset({"make", "gmake"})
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MAKEFILE_OPTION = re.compile(r"-[a-zA-Z]*f|--(make)?file")
_MAX_MAKEFILE_BYTES = 8 * 1024 * 1024  # `-f` may be tar's.
#: Where a task runner finds what the name of a task means: in its folder, or the nearest above that has one.
_RECIPES: dict[str, Sequence[str]] = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
    "rake": ("Rakefile", "rakefile", "Rakefile.rb", "rakefile.rb"),
    "task": [f"{t}askfile{dist}.{end}" for t, dist, end in product("Tt", ("", ".dist"), ("yml", "yaml"))],
}


def command_files(command: Sequence[str]) -> list[str]:
    """By how each is spelled, which is the same on every runner, where `$HOME` may not be."""
    words = words_of(command)
    variables = variables_of(words)
    folders = list(_folders(words, variables))
    entered = {"."}.union(*folders)
    # A program without a slash is found on the PATH, not here.
    named = {name for word in words[os.sep not in command[0] :] for name in _spellings(word, variables)}
    names = named | _within(entered - {"."}, {name for name in named if not _UPWARDS.fullmatch(name)})
    # As in `npm --workspace web`, or `make -I mk`.
    places = entered | {name for name in names if _is_folder(name) and not _UPWARDS.fullmatch(name)}
    programs = [os.path.basename(word) for word in words]
    for program in _RECIPES.keys() & programs:
        names |= _within(places, _RECIPES[program])
    for at, program in enumerate(programs):
        if program in _RECIPES:
            is_sent = at + 2 < len(words) and _ENTERS.fullmatch(words[at + 1])  # `yarn --cwd web`
            names |= _nearest(folders[at + 2 if is_sent else at], _RECIPES[program])
    if _MAKES.intersection(programs):
        chosen = [word for before, word in pairwise(words) if _MAKEFILE_OPTION.fullmatch(before)]
        chosen = [name for word in chosen for name in readings(word, variables)]
        names |= _with_included(_within(places, _MAKEFILES) | _within(entered, chosen), places, variables)
    return sorted(filter(_is_file, names))


def expanded(name: str) -> str:
    if "$" in name:
        name = Template(name).safe_substitute(os.environ, PWD=os.getcwd())
    return os.path.expanduser(name)


def _spellings(word: str, variables: Variables) -> Iterator[str]:
    for one in readings(word, variables):
        yield from filter(None, [one, one.removeprefix("@"), one.removeprefix("file://")])


def _folders(words: Sequence[str], variables: Variables) -> Iterator[set[str]]:
    """For each word, the folder that it enters, or else where the script may be by then."""
    here = previous = {"."}
    seen, outer = {"."}, []
    for before, word in pairwise(["", *words]):
        if word in ("(", "pushd"):
            outer.append(here)
        elif word in (")", "popd") and outer:
            here = outer.pop()
        if not _ENTERS.fullmatch(before):
            yield here
            continue
        # An earlier `cd` may have been skipped, so a folder is tried from each. But `..` is always there,
        # and would lead out of the project.
        tried = _within(here if _UPWARDS.fullmatch(word) else seen, readings(word, variables))
        found = set(filter(_is_folder, tried))
        seen |= found
        there = previous if word == "-" else found or _within(here, [word])  # The script may make it.
        if before in ("cd", "pushd"):
            here, previous = there, here
        yield there


def _nearest(folders: Iterable[str], patterns: Collection[str]) -> set[str]:
    """What matches in each folder or, failing that, in the nearest above it."""
    found: set[str] = set()
    for folder in folders:
        depth = len(Path(os.path.realpath(expanded(folder))).parts)
        above = (_matching([os.path.join(folder, "../" * up)], patterns) for up in range(depth))
        found |= next(filter(None, above), set())
    return found


def _with_included(makefiles: set[str], folders: set[str], variables: Variables) -> set[str]:
    found: set[str] = set()
    text = ""  # All in one, since a variable may be set in one and used in another.
    while new := set(filter(_is_file, makefiles - found)):
        found |= new
        for path in map(Path, map(expanded, sorted(new))):
            if path.stat().st_size <= _MAX_MAKEFILE_BYTES:
                text += path.read_text(errors="surrogateescape") + "\n"
        for word in includes(text, variables):
            pattern = word.lstrip(f"{UNKNOWN}/").replace(UNKNOWN, "*")
            if word.startswith(UNKNOWN):  # Mostly a makefile's own folder, or the top of the checkout.
                makefiles |= _nearest(folders | set(map(os.path.dirname, found)), [pattern])
            if not word.startswith(f"{UNKNOWN}/"):
                makefiles |= _matching(folders, [word.replace(UNKNOWN, "*")])
    return found


def _matching(folders: Iterable[str], patterns: Collection[str]) -> set[str]:
    names = _within(folders, patterns)
    names |= {name_of(path) for name in names if not _is_file(name) for path in glob(expanded(name))}
    return set(filter(_is_file, names))


def _within(folders: Iterable[str], names: Iterable[str]) -> set[str]:
    found = set()
    for folder, name in product(folders, names):
        path = os.path.join(folder, name)
        found.add(short := os.path.normpath(path))
        # Out of a link, `cd ..` goes back the way it came, but to all else `..` is above the link's target.
        if ".." in path and (real := os.path.realpath(expanded(path))) != os.path.realpath(expanded(short)):
            found.add(os.path.relpath(real))
    return found


def _is_folder(name: str) -> bool:
    return os.path.isdir(expanded(name))


def _is_file(name: str) -> bool:
    """`/dev/stdin` may lead to a file, but is not read twice."""
    path = expanded(name)
    return os.path.isfile(path) and os.access(path, os.R_OK) and not path.startswith(_STREAMS)
