"""The admin commands for a Source's rules, and for grants."""

from collections import Counter
from typing import IO

import click

from askonce.cli.admin.running import build, json_option, operate, show, table
from askonce.protocol.rules import Grant, Rules, RulesQuery, SetRules, TryRules
from askonce.protocol.text import defuse
from askonce.server.features.rulebooks import grants, operations

_FILE = click.argument("file", type=click.File(encoding="utf-8"))


@click.command()
@click.argument("source")
@_FILE
@json_option
def set_rules(source: str, file: IO[str], as_json: bool) -> None:
    """Replace a Source's rules with those in a TOML file."""
    rules = operate(operations.put, source, build(SetRules, text=_text(file))).read(Rules)
    for warning in operate(operations.warnings, source):
        click.echo(defuse(warning), err=True)
    show(as_json, rules, f"Version {rules.version} of the rules of {rules.source_name} is in force.")


@click.command()
@click.argument("source")
@_FILE
@click.option("--limit", type=int, help="How many of the latest Actions; 200 by default.")
@click.option("--test", "environment", flag_value="test", default="live", help="Test Actions, not live ones.")
@json_option
def try_rules(source: str, file: IO[str], limit: int | None, environment: str, as_json: bool) -> None:
    """Show what a draft would have done to recent Actions."""
    trial = operate(
        operations.try_out, source, build(TryRules, text=_text(file), limit=limit, environment=environment)
    )
    rows = [
        (one.action_id, one.title[:50], one.verdict, one.then, one.rule, " ".join(one.notes))
        for one in trial.actions
    ]
    counts: Counter[str] = Counter(one.then for one in trial.actions)
    lines = [
        table([("ACTION", "TITLE", "WAS", "WOULD", "RULE", "NOTES"), *rows]),
        "\nIt would approve {approve}, reject {reject} and ask people about {ask}.".format_map(counts),
    ]
    if overruled := sum(one.overrules for one in trial.actions):
        lines.append(f"It would have decided {overruled} the other way.")
    if trial.unused:
        lines.append(f"These rules decided none: {', '.join(trial.unused)}.")
    show(as_json, trial, *lines)


@click.command()
@click.argument("source")
@click.option("--version", type=int, help="An earlier version.")
@json_option
def show_rules(source: str, version: int | None, as_json: bool) -> None:
    """Print a Source's rules."""
    rules = operate(operations.get, source, build(RulesQuery, version=version))
    show(as_json, rules, rules.text.removesuffix("\n"))


@click.command()
@json_option
def list_grants(as_json: bool) -> None:
    """List the grants in force."""
    found = operate(grants.list_visible).data
    rows = [
        (
            one.id,
            one.source_name,
            one.decision_class,
            one.run_id,
            one.granted_by.name,
            one.expires_at,
            one.uses,
        )
        for one in found
    ]
    show(as_json, found, table([("ID", "SOURCE", "CLASS", "RUN", "BY", "UNTIL", "USES"), *rows]))


@click.command()
@click.argument("grant_id")
@json_option
def end_grant(grant_id: str, as_json: bool) -> None:
    """End a grant, and revoke what it approved that has not begun."""
    show(as_json, operate(grants.end, grant_id).read(Grant), "The grant has ended.")


def _text(file: IO[str]) -> str:
    try:
        return file.read()
    except UnicodeDecodeError:
        raise click.ClickException(f"{file.name} is not UTF-8; save it as that.") from None
