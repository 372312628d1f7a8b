"""`askonce receipt`: save a decision with what it was about, and check it offline."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from askonce.cli.by_key import action_of, action_or_key, look_up
from askonce.cli.common import ClientCommand, choice, one_line, output, print_json, reviewer_keys_option
from askonce.cli.display import rows
from askonce.cli.key_files import FILE, read_key_set, read_reviewer_keys
from askonce.client.clients import Client
from askonce.client.errors import ConfigurationError, InvalidReceipt, api_error
from askonce.client.proof import Signer, require_content
from askonce.client.receipts import examine, is_a_yes, require_claims
from askonce.protocol.content import Content
from askonce.protocol.context import AttachmentBlock
from askonce.protocol.errors import Code
from askonce.protocol.fields import Environment
from askonce.protocol.receipts import KEY_SET_PATH, KeySet, Receipt, SavedReceipt
from askonce.protocol.responses import How
from askonce.protocol.text import reveal
from askonce.protocol.tolerant import read_json

_DOES_NOT_VERIFY, _NO_APPROVAL = 1, 3


@click.group()
def receipt() -> None:
    """Save the proof of a decision, and check it with no server."""


@receipt.command(cls=ClientCommand)
@action_or_key
@click.option(
    "--to", type=click.Path(dir_okay=False, path_type=Path), help="The file to write. [default: ACTION.json]"
)
@click.pass_obj
def save(client: Client, /, to: Path | None, **name: Any) -> None:
    """Write a receipt, its content and the server's keys to one file."""
    named = action_of(look_up(client, **name))
    action = client.get(named) if isinstance(named, str) else named
    if not action.receipt:
        raise api_error(Code.INVALID_STATE, f"{action.id} is {action.status}, so it has no receipt.")
    saved = SavedReceipt(
        action.receipt, msgspec.to_builtins(require_content(action)), client.receipt_keys().keys
    )
    path = to or Path(f"{Path(action.id).name}.json")
    try:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(saved)) + b"\n")
    except OSError as error:
        raise click.UsageError(f"{path} cannot be written: {error.strerror}.") from None
    output({"path": str(path)}, lambda: one_line(str(path)))


@receipt.command()
@click.argument("file", type=FILE)
@reviewer_keys_option
@click.option("--keys", type=FILE, help=f"A copy of the server's {KEY_SET_PATH} that you trust.")
@click.option("--action", "action_id", metavar="ID", help="It must be for this Action.")
@click.option("--gate", metavar="KEY", help="It must be for the gate with this key.")
@click.option("--environment", type=choice(*get_args(Environment)), default="live", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def verify(
    file: Path,
    reviewer_keys: tuple[str, ...],
    keys: Path | None,
    gate: str | None,
    as_json: bool,
    **required: Any,
) -> None:
    """Say who approved what, and how, from a saved receipt.

    Say whom you trust: the reviewers, with --reviewer-keys, or the server, with --keys.

    \b
    Exit codes:
      0  a person approved it
      1  it does not verify, or is for something else
      2  a file or an option is unusable
      3  it verifies, but is no person's approval
    """
    saved, reviewers = _read(file), read_reviewer_keys(reviewer_keys)
    if not (keys or reviewers):
        raise click.UsageError(
            "Give --reviewer-keys or --keys. Whoever forged a file would put keys of their own in it."
        )
    key_set = read_key_set(keys) if keys else KeySet(saved.keys)
    try:
        claims, content, signers = examine(saved.receipt, key_set, saved.content, reviewers)
        require_claims(claims, **required)
        if gate is not None and gate != (its_key := claims.gate and claims.gate.key):
            raise InvalidReceipt(f"The receipt's gate is {its_key!r}, not {gate!r}.")
    except ConfigurationError as error:
        raise click.UsageError(f"{error} `askonce receipt save` writes both.") from None
    except InvalidReceipt as fault:
        if as_json:
            print_json({"result": "invalid", "message": str(fault)})
        else:
            click.echo(one_line(f"The receipt does not verify. {fault}"))
        raise SystemExit(_DOES_NOT_VERIFY) from None

    is_approved = claims.resolved_by_type == "user" and is_a_yes(claims, None)
    if as_json:
        result = "approved" if is_approved else "not_approved"
        signed_by = [one.key.email for one in signers]
        print_json({"result": result, "signed_by": signed_by, "receipt": claims, "content": content})
    else:
        facts = [(name, one_line(value)) for name, value in _facts(claims, content, signers) if value]
        click.echo(
            "\n".join([one_line(_headline(claims, signers)), *rows(facts), _trusted(content, signers)])
        )
    raise SystemExit(0 if is_approved else _NO_APPROVAL)


def _read(file: Path) -> SavedReceipt:
    """What `save` wrote, or a receipt by itself."""
    try:
        text = file.read_text(encoding="utf-8-sig").strip()
        return SavedReceipt(text) if text.startswith("eyJ") else read_json(text, SavedReceipt)
    except (ValueError, msgspec.DecodeError) as error:
        message = f"{file} is neither a receipt nor what `askonce receipt save` writes: {error}."
        raise click.BadParameter(message, param_hint="FILE") from None


def _headline(claims: Receipt, signers: list[Signer]) -> str:
    if claims.resolved_by_type != "user":
        return f"No person approved it. It was closed by {claims.resolved_by_name or 'its deadline'}."
    verb = "Approved" if is_a_yes(claims, None) else "Rejected" if claims.rejected else "Answered"
    names = [one.key.email for one in signers] or [name for name, _ in _deciders(claims)]
    return f"{verb} by {', '.join(names)}."


def _deciders(claims: Receipt) -> list[tuple[str, How | None]]:
    votes = claims.approval_progress.votes if claims.approval_progress and claims.approved else []
    voters = [(vote.reviewer_email or vote.reviewer_user_id, vote.how) for vote in votes]
    return voters or [(claims.resolved_by_name or claims.resolved_by_type, claims.how or None)]


def _facts(claims: Receipt, content: Content | None, signers: list[Signer]) -> Iterator[tuple[str, str]]:
    yield "Title", content.title if content else ""
    yield "Subject", _json(claims.subject) if claims.subject else ""
    yield "Amended from", _json(claims.amendment.original) if claims.amendment else ""
    for block in content.context if content else []:
        digest = f", {block.digest}" if isinstance(block, AttachmentBlock) else ""
        yield "Shown", f"{block.title or 'untitled'} ({block.type}{digest})"
    yield "Gate", f"{claims.gate.key}, attempt {claims.gate.attempt}" if claims.gate else ""
    yield "Answer", _json(claims.response.values or claims.response.value) if claims.response else ""
    yield "Action", f"{claims.action_id} of {claims.source_id} ({claims.environment})"
    for key, _ in signers:
        yield "How", f"{key.email} signed it with the passkey {key.name or key.credential_id!r}"
    for name, how in [] if signers else _deciders(claims):
        yield "How", f"{name}: {_how(how)}"
    yield "When", f"{claims.resolved_at:%Y-%m-%d %H:%M:%S %Z}"
    yield "Reason", claims.reason or ""


def _how(how: How | None) -> str:
    if how is None:
        return "not recorded"
    details = msgspec.to_builtins(how)
    return ", ".join(
        [details.pop("type"), *(f"{name.replace('_', ' ')} {value}" for name, value in details.items())]
    )


def _trusted(content: Content | None, signers: list[Signer]) -> str:
    if signers:
        return "The reviewers' own signatures prove all of this but the time and the reason."
    unchecked = "" if content else " The file has no content to check."
    return f"This is the server's word: no reviewer's signature was checked.{unchecked}"


def _json(value: object) -> str:
    return reveal(json.dumps(value, ensure_ascii=False))
