"""`python -m chaos`."""

import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import click
import pytest

from chaos.broken import EVERY_BREAKAGE
from chaos.run import Plan, run
from tests.support.postgres import Postgres

_ENGINES = {"postgresql": "Three servers on PostgreSQL", "sqlite": "Two servers on one SQLite file"}


@click.command(context_settings={"show_default": True})
@click.option("--engine", type=click.Choice(_ENGINES), help="By default, one after the other.")
@click.option("--operations", default=10_000, type=click.IntRange(500), help="Writes, not counting retries.")
@click.option("--kills", default=10, type=click.IntRange(0), help="The other faults grow with it.")
@click.option("--seed", default=1)
@click.option(
    "--broken", type=click.Choice(EVERY_BREAKAGE), help="Break the servers, to see the checker notice."
)
def main(engine, broken, **planned):
    """Run retrying clients against servers under faults, then check that nothing was lost or done twice."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the servers are stopped too.
    if broken:
        planned["program"] = ("-m", "chaos.broken", broken)
    plan, is_sound = Plan(**planned), True
    for name in [engine] if engine else _ENGINES:
        folder = Path(tempfile.mkdtemp(prefix="askonce-chaos-"))
        click.echo(f"{_ENGINES[name]}, seed {plan.seed}. Logs are in {folder}, and stay if a promise breaks.")
        try:
            with Postgres(durable=True) if name == "postgresql" else nullcontext() as postgres:
                result = run(plan, folder, postgres)
        except pytest.skip.Exception as missing_program:
            raise click.ClickException(missing_program.msg) from None
        report(result)
        if any(result.violations.values()):
            is_sound = False
        else:
            shutil.rmtree(folder)
    sys.exit(0 if is_sound else 1)


def report(result):
    history = result.history
    rows = {
        "operations": f"{len(history.calls):,} in {result.seconds:.0f} s",
        "acknowledged": _spell(Counter(call.verb for call in history.calls if call.acknowledged)),
        "refused": _spell(Counter(call.verb for call in history.calls if not call.acknowledged)),
        "faults": _spell(result.faults),
        "retried after": _spell(history.retries),
        "Actions": _spell(Counter(action["status"] for action in result.actions.values())),
        "incidents": _spell(Counter(" ".join(one) for due in history.incidents_due.values() for one in due)),
        "gates": f"{len(history.builds):,}; {sum(one.is_revoked for one in history.builds):,} revoked "
        f"and {sum(one.is_late for one in history.builds):,} lapsed",
        "deployed by": _spell(Counter(one.client for build in history.builds for one in build.deployments)),
        "webhooks": f"{len(history.webhooks):,} received, "
        f"{len({(path, body['id']) for path, body in history.webhooks}):,} distinct",
    }
    for name, text in rows.items():
        click.echo(f"  {name:<14} {text}")
    for promise, violations in result.violations.items():
        verdict = f"BROKEN {len(violations):,} times" if violations else "held"
        click.echo(f"  {promise.__name__.replace('_', ' ')}: {verdict}")
        for violation in violations[:3]:
            click.echo(f"      {violation}")


def _spell(counts):
    return ", ".join(f"{name}: {count:,}" for name, count in counts.most_common()) or "none"


if __name__ == "__main__":
    main()
