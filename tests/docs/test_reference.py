"""The reference says what the code does, and the other pages name only what exists."""

import re
import shlex
import tomllib

import click

from askonce.cli import main
from tests.docs import commands
from tests.support.examples import PAGES, ROOT, first_column

SETTING = r"ASKONCE_[A-Z_]*[A-Z]\b"


def test_the_page_of_commands_is_their_help():
    assert commands.PAGE.read_text() == commands.page(), "Run `python -m tests.docs.commands`."


def test_the_page_of_settings_has_exactly_those_that_are_read():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    # Not the proxy's flags, the name of a Django setting, or what the shell's completion sets.
    read = {name for name in re.findall(SETTING, source) if not re.search("PROXY|IDEMPOTENCY|COMPLETE", name)}
    assert first_column("settings.md", SETTING) == read


def test_the_deployment_files_name_only_real_settings():
    for name in ("Dockerfile", "compose.yaml", "deploy/askonce.service"):
        assert set(re.findall(SETTING, (ROOT / name).read_text())) <= first_column("settings.md", SETTING)


def test_the_page_of_settings_has_every_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert first_column("settings.md", "[a-z]+") == extras.keys() - {"dev"}


def test_every_command_and_option_in_the_manual_exists():
    assert _unknown_words("admin frob") + _unknown_words("gate 'Ship?' --key k --frob") == ["frob", "--frob"]
    found = []
    for page in set(PAGES) - {commands.PAGE}:
        code = re.findall(r"```(?:sh|console|yaml)\n(.*?)```|```.*?```|`([^`]+)`", page.read_text(), re.S)
        text = "\n".join(map("".join, code)).replace("\\\n", " ")
        for line in re.findall(r"(?:^ *|[$|(] ?)askonce ((?:(?! -- )[^\n|;#)])*)", text, re.M):
            found.append((page.name, line))
    assert len(found) > 100
    assert [(name, line, word) for name, line in found for word in _unknown_words(line)] == []


def _unknown_words(line):
    command, words = main, shlex.split(re.sub(r"\"[^\"]*\"?|'[^']*'?", "TEXT", line))
    while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        if not (command := command.get_command(click.Context(command), name := words.pop(0))):
            return [name]
    options = {"--help", *(name for one in command.params for name in (*one.opts, *one.secondary_opts))}
    return [name for name in re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words)) if name not in options]


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for target, anchor in _links(page):
            assert target.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                anchors = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
                assert anchor in anchors, (page.name, target.name, anchor)


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in _links(ROOT / "README.md")} == set()


def _links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor
