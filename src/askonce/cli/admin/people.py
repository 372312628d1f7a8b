"""The admin commands for people and their tokens."""

import click

from askonce.cli.admin.running import build, json_option, lifetime_option, operate, show, table, warn
from askonce.protocol.admin import Credential, NewSecret
from askonce.protocol.people import AddToken, AddUser, Link, NewUser, UpdateUser, User
from askonce.server.features.accounts.operations import people, tokens
from askonce.server.features.accounts.rules.people import role_flags, split_names

_email_argument = click.argument("email")
_name_option = click.option("--name", help="The name shown beside the address.")
_other_names_option = click.option(
    "--other-name",
    "other_names",
    metavar="NAME",
    multiple=True,
    callback=lambda context, option, given: split_names(",".join(given)) if given else None,
    help="What else a request's `requested_by` may call them, such as a CI login. Repeat it for several.",
)


@click.command()
@_email_argument
@click.option("--admin", "is_admin", is_flag=True, help="An admin, not only a reviewer.")
@click.option(
    "--auditor", "is_auditor", is_flag=True, help="Someone who reads everything and decides nothing."
)
@click.option("--token", "with_token", is_flag=True, help="Also make a token for the API and the CLI.")
@lifetime_option("--token-days", "How long that token works.  [default: until revoked]")
@_name_option
@_other_names_option
@json_option
def add_user(
    email: str,
    is_admin: bool,
    is_auditor: bool,
    with_token: bool,
    expires_in: int | None,
    name: str | None,
    other_names: list[str] | None,
    as_json: bool,
) -> None:
    """Add a person, and print their invite link."""
    body = build(
        AddUser,
        email=email,
        is_admin=is_admin,
        is_auditor=is_auditor,
        with_token=with_token,
        token_expires_in=expires_in,
        display_name=name,
        other_names=other_names,
    )
    added = operate(people.add, body).read(NewUser)
    role = "admin" if is_admin else "auditor" if is_auditor else "reviewer"
    lines = [f"Added the {role} {added.id}. Send them this link; it works once, within 7 days:\n"]
    lines.append(added.invite_url)
    if added.token:
        lines += ["\nTheir token is shown only now:\n", added.token]
    show(as_json, added, *lines)


@click.command()
@json_option
def list_users(as_json: bool) -> None:
    """List the people."""
    found = operate(people.list_all).data
    show(as_json, found, _table(found))


@click.command()
@_email_argument
@_name_option
@_other_names_option
@click.option("--admin", "role", flag_value="admin", help="Make them an admin.")
@click.option("--reviewer", "role", flag_value="reviewer", help="Make them a reviewer.")
@click.option("--auditor", "role", flag_value="auditor", help="Make them an auditor, who only reads.")
@click.option("--activate/--deactivate", "is_active", default=None, help="Whether they can get in.")
@json_option
def update_user(
    email: str,
    name: str | None,
    other_names: list[str] | None,
    role: str | None,
    is_active: bool | None,
    as_json: bool,
) -> None:
    """Change a person's names or role, or deactivate them.

    --other-name replaces the whole list, and an empty one clears it. Deactivation ends their sessions, tokens
    and links at once.
    """
    body = build(
        UpdateUser,
        display_name=name,
        is_active=is_active,
        other_names=other_names,
        **role_flags(role) if role else {},
    )
    if False in (body.is_active, body.is_admin):
        warn(operate(people.foresee_update, email, body))
    user = operate(people.update, email, body).read(User)
    show(as_json, user, _table([user]))


@click.command()
@_email_argument
@json_option
def reset_password(email: str, as_json: bool) -> None:
    """Print a link with which a person gets back in, with a new password or passkey.

    It also replaces an invite link. The person is told. Using it ends every other way into their account.
    """
    link = operate(people.make_link, email).read(Link)
    show(as_json, link, f"This link works once, until {link.expires_at:%Y-%m-%d %H:%M} UTC:\n", link.url)


@click.command()
@_email_argument
@click.option("--label", help="What it is for.")
@lifetime_option("--days", "How long it works.  [default: until revoked]")
@json_option
def add_token(email: str, label: str | None, expires_in: int | None, as_json: bool) -> None:
    """Make a personal token."""
    body = build(AddToken, label=label, expires_in=expires_in)
    token = operate(tokens.add_for, email, body).read(NewSecret)
    show(as_json, token, f"Made the token {token.id}. It is shown only now:\n", token.secret)


@click.command()
@_email_argument
@json_option
def list_tokens(email: str, as_json: bool) -> None:
    """List a person's tokens."""
    found = operate(tokens.list_for, email).data
    rows = [
        (one.id, one.last_four, one.created_at, one.last_used_at, one.expires_at, one.label) for one in found
    ]
    show(as_json, found, table([("ID", "ENDS IN", "CREATED", "LAST USED", "WORKS UNTIL", "LABEL"), *rows]))


@click.command()
@_email_argument
@click.argument("token_id")
@json_option
def revoke_token(email: str, token_id: str, as_json: bool) -> None:
    """Stop one of a person's tokens at once."""
    token = operate(tokens.revoke_for, email, token_id).read(Credential)
    show(as_json, token, f"Revoked the token that ends in {token.last_four}.")


def _table(users: list[User]) -> str:
    rows = [
        (
            one.id,
            one.email,
            one.display_name,
            one.role,
            one.state,
            one.signed_in_at,
            ", ".join(one.other_names) or None,
        )
        for one in users
    ]
    return table([("ID", "EMAIL", "NAME", "ROLE", "STATE", "LAST SIGN-IN", "OTHER NAMES"), *rows])
