"""`askonce runs …`."""

from typing import Any, get_args

import click

from askonce.cli.common import ClientCommand, Duration, choice, one_line, output, tell
from askonce.cli.display import local_time, rows
from askonce.client.clients import Client
from askonce.protocol.runs import Run, RunEnding

_run_argument = click.argument("run", metavar="RUN")


@click.group()
def runs() -> None:
    """Group a task's questions, and report its progress. RUN is your own id for it, or askonce's."""


@runs.command(cls=ClientCommand)
@_run_argument
@click.option("--title", help="[default: RUN]")
@click.option("--agent", "agent_name", metavar="NAME", default="askonce", help="What does the work.")
@click.option("--stage", help="Where it begins.")
@click.option("--stall-after", type=Duration(), help="Open an Action after this long with no progress.")
@click.pass_obj
def start(client: Client, /, run: str, title: str | None, **fields: Any) -> None:
    """Start a Run. The same command again changes nothing."""
    started = client.start_run(title or run, external_id=run, **fields)
    if started.completed_at:
        tell(f"Warning: This Run has already ended as {started.status}. A new task needs a new RUN.")
    tell(f"Follow it at {started.page_url}")
    output(started, lambda: one_line(started.id))


@runs.command(cls=ClientCommand)
@_run_argument
@click.option("--stage", help="The part of the task that it is in.")
@click.option("--checkpoint", help="How far it has got.")
@click.option("--status", type=choice("running", "waiting"), help="A Run that is waiting does not stall.")
@click.pass_obj
def progress(client: Client, /, run: str, **fields: Any) -> None:
    """Say where a Run has got to."""
    output(client.report_progress(run, **fields), lambda: "")


@runs.command(cls=ClientCommand)
@_run_argument
@click.argument("status", type=choice(*get_args(RunEnding)), default="succeeded")
@click.option("--reason-code", metavar="TEXT")
@click.pass_obj
def complete(client: Client, /, run: str, status: RunEnding, reason_code: str | None) -> None:
    """End a Run, by default as succeeded."""
    output(client.complete_run(run, status, reason_code=reason_code), lambda: "")


@runs.command(cls=ClientCommand)
@_run_argument
@click.pass_obj
def get(client: Client, /, run: str) -> None:
    """Show a Run."""
    found = client.get_run(run)
    facts = {
        "Title": found.title,
        "State": _state(found),
        "Stage": found.stage,
        "Checkpoint": found.checkpoint,
        "Questions": f"{found.action_count}, of which {found.waiting_action_count} open",
        "Page": found.page_url,
    }
    output(found, lambda: "\n".join(rows((label, one_line(text)) for label, text in facts.items() if text)))


@runs.command("list", cls=ClientCommand)
@click.option("--limit", type=click.IntRange(1, 100), default=20, show_default=True)
@click.pass_obj
def list_some(client: Client, /, limit: int) -> None:
    """List the Source's newest Runs."""
    found = client.list_runs(limit=limit).data
    cells = [
        (one_line(run.external_id), _state(run), local_time(run.created_at), one_line(run.title))
        for run in found
    ]
    output(found, lambda: "\n".join(rows([("RUN", "STATE", "STARTED", "TITLE"), *cells])))


def _state(run: Run) -> str:
    return "stalled" if run.stalled else one_line(run.status)
