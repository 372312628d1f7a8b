"""`askonce audit verify`: check an export offline."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.progress import open as open_with_progress

from askonce.cli.common import reviewer_keys_option
from askonce.cli.key_files import FILE, read_key_set, read_reviewer_keys
from askonce.client.audit import verify_export
from askonce.protocol.chain import Checkpoint
from askonce.protocol.receipts import KEY_SET_PATH
from askonce.protocol.text import defuse

#: By how a file begins. A slip in saving one must not look like tampering.
_MISSAVED = {
    (BOM_UTF16_LE, BOM_UTF16_BE): "is UTF-16; save it as UTF-8",
    (b"\x1f\x8b", b"PK\x03\x04"): "is compressed; unpack it first",
    (b'\xef\xbb\xbf"id",', b'"id",'): "is CSV; only a JSON Lines export carries a proof",
}


@click.group()
def audit() -> None:
    """Check an export of the audit log, with no server."""


@audit.command()
@click.argument("file", type=FILE)
@click.option("--keys", required=True, type=FILE, help=f"A saved copy of the server's {KEY_SET_PATH}.")
@click.option(
    "--checkpoints", multiple=True, type=FILE, help="Any text that holds checkpoints, such as a log."
)
@click.option(
    "--retention-days",
    type=click.IntRange(min=1),
    metavar="DAYS",
    help="Name any entry that was deleted before it was this old.",
)
@reviewer_keys_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def verify(
    file: Path,
    keys: Path,
    checkpoints: Sequence[Path],
    retention_days: int | None,
    reviewer_keys: Sequence[str],
    as_json: bool,
) -> None:
    """Name each entry of a JSON Lines export that was changed, removed or added.

    With --reviewer-keys, also each decision that their signatures do not bear out.

    The exit code is 0 if there is none, and 1 otherwise.
    """
    for path in (file, *checkpoints):
        _require_readable(path)
    key_set, reviewers = read_key_set(keys), read_reviewer_keys(reviewer_keys)
    console = Console(stderr=True)
    quiet = not console.is_terminal
    with open_with_progress(
        file, "rb", description="Checking", console=console, transient=True, disable=quiet
    ) as lines:
        kept = _found_in(checkpoints) if checkpoints else None
        findings = verify_export(lines, key_set, kept, reviewers, retention_days)
    if as_json:
        click.echo(msgspec.json.encode(findings))
    else:
        more = findings.fault_count - len(findings.faults)
        verdict = (
            "The export does not verify."
            if findings.faults
            else f"All {findings.entries:,} entries verify, and none is missing."
        )
        click.echo(
            defuse(
                "\n".join([verdict, *findings.faults, *[f"And {more:,} more."] * bool(more), *findings.notes])
            )
        )
    raise SystemExit(1 if findings.faults else 0)


def _require_readable(path: Path) -> None:
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as opened:
            start = opened.read(8)
        for signs, problem in _MISSAVED.items():
            if start.startswith(signs):
                raise click.UsageError(f"{path} {problem}.")


def _found_in(paths: Sequence[Path]) -> Iterator[Checkpoint]:
    for path in paths:
        with path.open(encoding="utf-8", errors="replace") as lines:
            for line in lines:
                yield from Checkpoint.all_in(line)
