"""`askonce watch …`."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, get_args

import click

from askonce.cli.common import ClientCommand, Duration, F, choice, one_line, output, stacked, tell
from askonce.cli.display import local_time, rows
from askonce.client.clients import Client
from askonce.protocol.durations import spell_duration
from askonce.protocol.fields import Priority
from askonce.protocol.watches import Signal, SignalMethod, Watch, WatchRun

_watch_argument = click.argument("name", metavar="WATCH")
_method_option = click.option(
    "--signal-method",
    type=choice(*get_args(SignalMethod)),
    help="With any, a GET counts too. [default: post]",
)


def watch_options(default_zone: str) -> Callable[[F], F]:
    return stacked(
        click.option("--every", type=Duration(), help="The job runs at this interval."),
        click.option("--cron", metavar="EXPRESSION", help="Or at these times, such as '30 2 * * *'."),
        click.option("--on-calendar", metavar="EXPRESSION", help="Or at systemd's, such as 'Mon 09:00'."),
        click.option("--timezone", metavar="ZONE", help=f"Such as Europe/Berlin. [default: {default_zone}]"),
        click.option("--grace", type=Duration(), help="How late a run may be. [default: 5m]"),
        click.option("--max-runtime", type=Duration(), help="How long a run may take."),
        click.option("--priority", type=choice(*get_args(Priority)), help="Of incidents. [default: normal]"),
        click.option("--runbook-url", metavar="URL", help="Incidents link to it."),
    )


@click.group()
def watch() -> None:
    """Keep Watches, which notice a job that is missed, fails or hangs. WATCH is a name or an id."""


@watch.command(cls=ClientCommand)
@click.argument("name")
@watch_options("UTC")
@_method_option
@click.pass_obj
def create(client: Client, /, name: str, **fields: Any) -> None:
    """Make a Watch, and print its heartbeat URL."""
    if not any(fields[one] for one in ("every", "cron", "on_calendar")):
        raise click.UsageError("Say when the job runs, with --every, --cron or --on-calendar.")
    _show_url(client.create_watch(name, **fields))


@watch.command("list", cls=ClientCommand)
@click.pass_obj
def list_all(client: Client, /) -> None:
    """List the Source's Watches."""
    found = client.list_watches()
    cells = [(_state(one), _when(one.last_heartbeat_at), _schedule(one), one_line(one.name)) for one in found]
    output(found, lambda: "\n".join(rows([("STATE", "LAST HEARD", "SCHEDULE", "NAME"), *cells])))


@watch.command(cls=ClientCommand)
@_watch_argument
@click.pass_obj
def get(client: Client, /, name: str) -> None:
    """Show a Watch."""
    _show(client.get_watch(name))


@watch.command(cls=ClientCommand)
@_watch_argument
@click.pass_obj
def history(client: Client, /, name: str) -> None:
    """List its recent runs. With --json, their output too."""
    runs = client.watch_history(name)
    output(runs, lambda: "\n".join(rows([("AT", "RESULT", "TOOK", "EXIT"), *map(_run_cells, runs)])))


@watch.command(cls=ClientCommand)
@_watch_argument
@click.option("--name", "new_name", metavar="NAME", help="Rename it.")
@watch_options("unchanged")
@_method_option
@click.pass_obj
def edit(client: Client, /, name: str, new_name: str | None, **fields: Any) -> None:
    """Change the settings that are given."""
    _show(client.update_watch(name, name=new_name, **fields))


@watch.command(cls=ClientCommand)
@click.argument("name")
@click.argument("signal", type=choice(*get_args(Signal)), default="success")
@watch_options("this machine's")
@click.pass_obj
def ping(client: Client, /, name: str, signal: Signal, **fields: Any) -> None:
    """Send one signal, by default success. The Watch is made if need be."""
    output(client.heartbeat(name, signal, **fields), lambda: "")


@watch.command(cls=ClientCommand)
@_watch_argument
@click.pass_obj
def pause(client: Client, /, name: str) -> None:
    """Expect nothing until it is resumed."""
    _show(client.pause_watch(name))


@watch.command(cls=ClientCommand)
@_watch_argument
@click.pass_obj
def resume(client: Client, /, name: str) -> None:
    """Expect the job again."""
    _show(client.resume_watch(name))


@watch.command(cls=ClientCommand)
@_watch_argument
@click.pass_obj
def skip(client: Client, /, name: str) -> None:
    """Close its incident, and expect the next run."""
    _show(client.skip_watch(name))


@watch.command("rotate-token", cls=ClientCommand)
@_watch_argument
@click.pass_obj
def rotate_token(client: Client, /, name: str) -> None:
    """Print a new heartbeat URL. The old one stops working."""
    _show_url(client.rotate_watch_token(name))


@watch.command(cls=ClientCommand)
@_watch_argument
@click.pass_obj
def archive(client: Client, /, name: str) -> None:
    """End a Watch for good."""
    found = client.get_watch(name)
    client.archive_watch(found)
    _show(client.get_watch(found))


def _show_url(watch: Watch) -> None:
    tell(f"{watch.name}: {_schedule(watch)}. Its heartbeat URL is shown only this once.")
    output(watch, lambda: one_line(watch.heartbeat_url or ""))


def _show(watch: Watch) -> None:
    facts = {
        "Name": one_line(watch.name),
        "State": _state(watch),
        "Schedule": _schedule(watch),
        "Grace": spell_duration(watch.grace_seconds),
        "Longest run": watch.max_runtime_seconds and spell_duration(watch.max_runtime_seconds),
        "Last success": _when(watch.last_success_at),
        "Expected": watch.next_expected_at and local_time(watch.next_expected_at),
        "Incident": one_line(watch.incident_action_id or ""),
        "Page": one_line(watch.page_url),
    }
    output(watch, lambda: "\n".join(rows((label, str(text)) for label, text in facts.items() if text)))


def _state(watch: Watch) -> str:
    return "archived" if watch.archived_at else one_line(watch.incident_kind or watch.derived_status)


def _schedule(watch: Watch) -> str:
    if expression := watch.cron_expression or watch.on_calendar:
        return one_line(f"{expression} ({watch.timezone})")
    return f"every {spell_duration(watch.interval_seconds)}" if watch.interval_seconds else "none"


def _when(moment: datetime | None) -> str:
    return local_time(moment) if moment else "never"


def _run_cells(run: WatchRun) -> tuple[str, ...]:
    took = "" if run.duration_ms is None else spell_duration(round(run.duration_ms / 1000))
    return (
        local_time(run.at),
        one_line(run.result),
        took,
        "" if run.exit_status is None else str(run.exit_status),
    )
