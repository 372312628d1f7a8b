"""The options that `hook` and `mcp-proxy` share."""

from collections.abc import Sequence

import click

from askonce.cli.common import reviewer_keys_option, stacked


def _by_tool(_ctx: click.Context, _param: click.Parameter, given: Sequence[str]) -> dict[str, list[str]]:
    editable: dict[str, list[str]] = {}
    for text in given:
        tool, _, argument = text.strip().rpartition(".")
        if not (tool and argument):
            raise click.BadParameter(f"{text!r} should look like Bash.command.")
        editable.setdefault(tool, []).append(argument)
    return editable


tool_options = stacked(
    click.option(
        "--editable",
        metavar="TOOL.ARGUMENT",
        multiple=True,
        callback=_by_tool,
        help="Let a reviewer change it before approving.",
    ),
    click.option(
        "--requested-by", metavar="EMAIL", multiple=True, help="Whose agent it is; they may not approve."
    ),
    click.option("--allow-test", is_flag=True, help="Accept a test key, which can approve its own calls."),
    click.option("--url", metavar="URL", help="The askonce server. [default: $ASKONCE_URL]"),
    reviewer_keys_option,
)
