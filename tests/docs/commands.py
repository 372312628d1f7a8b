"""Writes the reference of commands from their own help: `python -m tests.docs.commands`."""

import click

from askonce.cli import main
from tests.support.examples import ROOT

PAGE = ROOT / "docs" / "reference" / "commands.md"
_HEAD = """\
# Every command and option

This is what each command prints for `--help`. [The command line](cli.md) explains how they are used together.
<!-- Made by `python -m tests.docs.commands`. Change the command, not this page. -->
"""


def page():
    return _HEAD + "".join(
        _sections(click.Context(main, info_name="askonce", terminal_width=110, **main.context_settings))
    )


def _sections(context):
    command = context.command
    level = "#" * min(max(len(context.command_path.split()), 2), 3)
    lines = [line.rstrip() for line in command.get_help(context).splitlines()]
    text = "\n".join(line for line in lines if not line.lstrip().startswith("-h, --help "))
    text = text.replace("\nOptions:\n\n", "\n").removesuffix("\n\nOptions:")
    yield f"\n{level} {context.command_path}\n\n```text\n{text}\n```\n"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if not (inner := command.get_command(context, name)).hidden:
                yield from _sections(click.Context(inner, context, name, **inner.context_settings))


if __name__ == "__main__":
    PAGE.write_text(page())
