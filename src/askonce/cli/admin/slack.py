"""The admin commands for Slack."""

import json
import sys

import click

from askonce.cli.admin.running import build, json_option, operate, show, table, warn
from askonce.protocol.slack import ConnectSlack, SetSlackChannel, SlackLink, SlackSetup
from askonce.server.features.slack.operations import checking, links, setup
from askonce.server.features.slack.rules.setup import MANIFEST


@click.command("slack-manifest")
@json_option
def slack_manifest(as_json: bool) -> None:
    """Print the manifest from which Slack makes the app. It is always JSON."""
    click.echo(json.dumps(MANIFEST, indent=2))


@click.command("connect-slack")
@json_option
def connect_slack(as_json: bool) -> None:
    """Give or replace the Slack app's tokens.

    It asks for the bot token and then the app-level token, or reads the two from standard input, so that
    neither stays in the shell's history.
    """
    if sys.stdin.isatty():
        names = ("Bot token (xoxb-…)", "App-level token (xapp-…)")
        tokens = [click.prompt(name, hide_input=True, err=True) for name in names]
    elif len(tokens := sys.stdin.read().removeprefix("\ufeff").split()) != 2:
        raise click.ClickException(
            "Give two lines on standard input: the bot token, then the app-level token."
        )
    body = build(ConnectSlack, bot_token=tokens[0], app_token=tokens[1])
    _show(as_json, operate(setup.connect, body).read(SlackSetup))


@click.command("disconnect-slack")
@json_option
def disconnect_slack(as_json: bool) -> None:
    """Forget the Slack app's tokens, the channels and everyone's link."""
    if linked := operate(setup.get).links:
        warn([f"This unlinks {', '.join(one.email for one in linked)}."])
    _show(as_json, operate(setup.disconnect).read(SlackSetup))


@click.command("show-slack")
@json_option
def show_slack(as_json: bool) -> None:
    """Show the Slack workspace, each Source's channel, and who is linked."""
    _show(as_json, operate(setup.get))


@click.command("check-slack")
@json_option
def check_slack(as_json: bool) -> None:
    """Try Slack's tokens, socket and channels. It exits with 1 if anything is wrong."""
    found = operate(checking.check)
    rows = [("ok" if one.is_well else "WRONG", one.about, one.detail) for one in found.findings]
    show(as_json, found, table(rows))
    sys.exit(0 if found.is_well else 1)


@click.command("set-slack-channel")
@click.argument("source")
@click.argument("channel")
@json_option
def set_slack_channel(source: str, channel: str, as_json: bool) -> None:
    """Post a Source's questions in a Slack channel, given by name, id or link."""
    _show(
        as_json, operate(setup.set_channel, source, build(SetSlackChannel, channel=channel)).read(SlackSetup)
    )


@click.command("remove-slack-channel")
@click.argument("source")
@json_option
def remove_slack_channel(source: str, as_json: bool) -> None:
    """Stop posting a Source's questions in Slack."""
    _show(as_json, operate(setup.remove_channel, source).read(SlackSetup))


@click.command("unlink-slack")
@click.argument("email")
@json_option
def unlink_slack(email: str, as_json: bool) -> None:
    """Unlink a person's Slack account."""
    link = operate(links.unlink, email).read(SlackLink)
    show(as_json, link, f"{link.email} is no longer linked to @{link.member_name}.")


def _show(as_json: bool, found: SlackSetup) -> None:
    show(
        as_json,
        found,
        f"Connected to {found.workspace}." if found.workspace else "Slack is not connected.",
        *(f"{one.source_name} posts in #{one.channel_name}." for one in found.channels),
        *(f"{one.email} is linked to @{one.member_name}." for one in found.links),
    )
