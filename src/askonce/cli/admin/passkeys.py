"""The admin commands for people's passkeys."""

import click
import msgspec

from askonce.cli.admin.running import build, json_option, operate, show, table
from askonce.protocol.passkeys import Passkey, ReviewerKeysQuery, fingerprint
from askonce.protocol.signatures import ReviewerKeyFile
from askonce.server.core.callers import GROUP, normal_name
from askonce.server.features.accounts.operations import passkeys
from askonce.server.features.accounts.operations.people import list_all
from askonce.server.features.accounts.rules.people import split_names
from askonce.server.features.passkeys.ceremonies import decode


@click.command()
@click.argument("email")
@json_option
def list_passkeys(email: str, as_json: bool) -> None:
    """List a person's passkeys."""
    found = operate(passkeys.list_for, email).data
    headings = ("ID", "NAME", "FINGERPRINT", "FOR HOST", "ADDED", "AFTER", "LAST USED")
    rows = [
        (one.id, one.name, one.fingerprint, one.rp_id, one.created_at, one.added_after, one.last_used_at)
        for one in found
    ]
    show(as_json, found, table([headings, *rows]))


@click.command()
@click.argument("email")
@click.argument("passkey_id")
@json_option
def remove_passkey(email: str, passkey_id: str, as_json: bool) -> None:
    """Remove a person's passkey.

    That signs out the browsers that it signed in. Its open votes and unused approvals stop counting.
    """
    removed = operate(passkeys.remove_for, email, passkey_id).read(Passkey)
    show(as_json, removed, f"Removed “{removed.name}”. Take it out of any file of keys that a worker pins.")


@click.command()
@click.argument("people", nargs=-1, metavar="[EMAIL | group:NAME]...")
@click.option("--source", "sources", multiple=True, help="Let the keys count only for this Source.")
@click.option(
    "--approvals",
    type=int,
    help="How many different people must sign.  [default: as the Sources' policies need, or 1]",
)
@json_option
def reviewer_keys(
    people: tuple[str, ...], sources: tuple[str, ...], approvals: int | None, as_json: bool
) -> None:
    """Print people's public keys, as the file that a worker pins. By default, everyone's.

    Their fingerprints go to standard error, unless --json is given. Have each person confirm theirs before
    you pin the file. Anyone who is left out is named there too.
    """
    query = build(
        ReviewerKeysQuery, people=",".join(people), sources=",".join(sources), required_approvals=approvals
    )
    file = operate(passkeys.reviewer_keys, query)
    click.echo(msgspec.json.format(msgspec.json.encode(file)))
    rows = [(one.email, one.name, fingerprint(decode(one.public_key))) for one in file.keys]
    if not as_json:
        click.echo(table([("EMAIL", "PASSKEY", "FINGERPRINT"), *rows]), err=True)
    if left_out := _left_out(split_names(normal_name(query.people)), file):
        click.echo(f"Left out, so a worker will refuse their approvals: {', '.join(left_out)}.", err=True)


def _left_out(names: list[str], file: ReviewerKeyFile) -> list[str]:
    """Of a group, or of everyone. A person who is named and has no key is an error instead."""
    listed = {one.user_id for one in file.keys}
    return [
        f"{one.email} ({'refused by the sign-in provider' if one.lapse == 'refused' else 'no passkey'})"
        for one in operate(list_all).data
        if one.is_active and not one.is_auditor and one.id not in listed
        if not names or any(GROUP + group in names for group in one.groups)
    ]
