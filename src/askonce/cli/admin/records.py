"""The admin commands for the audit log, and the keys that sign receipts."""

import sys

import click

from askonce.cli.admin.running import build, json_option, operate, show, table
from askonce.protocol.admin import AuditQuery
from askonce.protocol.chain import SendCheckpoints
from askonce.protocol.receipts import KeySet
from askonce.server.core.callers import Caller
from askonce.server.core.context import Context
from askonce.server.features.audit import checkpoints
from askonce.server.features.audit import operations as audit
from askonce.server.features.receipts import operations as receipts


@click.command("audit")
@click.option("--json", "output", flag_value="jsonl", default="jsonl", help="JSON Lines (the default).")
@click.option("--csv", "output", flag_value="csv", help="CSV that is safe in a spreadsheet.")
@click.option("--since", metavar="TIME", help="From this date or time, such as 2027-01-01. UTC by default.")
@click.option("--until", metavar="TIME", help="Up to this time, or to the end of this date.")
@click.option("--source", "source_id", metavar="SOURCE", help="Only this Source.")
@click.option("--test", "environment", flag_value="test", default="live", help="Test Actions, not live ones.")
def export_audit(output: str, **filters: str | None) -> None:
    """Print who decided what, and what admins changed."""
    query = build(AuditQuery, format=output, **filters)

    async def write(context: Context[Caller]) -> None:
        async for chunk in await audit.chunks(context, query):
            sys.stdout.buffer.write(chunk)

    operate(write)


@click.command()
@json_option
def list_receipt_keys(as_json: bool) -> None:
    """List the public keys that verify receipts."""
    _show(as_json, operate(receipts.public_keys))


@click.command()
@json_option
def rotate_receipt_key(as_json: bool) -> None:
    """Sign receipts with a new key; old ones still verify."""
    _show(as_json, operate(receipts.rotate_key).read(KeySet))


@click.command()
@click.argument("kid")
@json_option
def withdraw_receipt_key(kid: str, as_json: bool) -> None:
    """Unpublish an old key, so its receipts stop verifying."""
    _show(as_json, operate(receipts.withdraw_key, kid).read(KeySet))


@click.command()
@click.option(
    "--send-to", metavar="DESTINATION_ID", help="Send one there every hour from now on; 'none' stops."
)
@json_option
def checkpoint(send_to: str | None, as_json: bool) -> None:
    """Print a checkpoint of the audit log, to keep elsewhere."""
    if send_to:
        operate(checkpoints.send_to, SendCheckpoints(None if send_to.lower() == "none" else send_to))
    status = operate(checkpoints.status)
    show(as_json, status, status.checkpoint)


def _show(as_json: bool, published: KeySet) -> None:
    rows = [(key.kid, "verifies" if age else "signs", key.x) for age, key in enumerate(published.keys)]
    show(as_json, published, table([("KID", "USE", "PUBLIC KEY"), *rows]))
