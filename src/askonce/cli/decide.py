"""`askonce decide`: a person reads an Action in the terminal, and answers exactly what was shown."""

from typing import Any

import click
import msgspec

from askonce.cli.common import ClientCommand, Duration, action_argument, one_line, output
from askonce.cli.display import describe, is_whole, state
from askonce.cli.question import JsonFields
from askonce.client.clients import Client
from askonce.client.errors import NotUnderstood, api_error
from askonce.protocol.errors import Code
from askonce.protocol.interactions import (
    Boolean,
    Form,
    FormField,
    Interaction,
    MultiChoice,
    Number,
    Option,
    SingleChoice,
    Text,
)
from askonce.protocol.responses import Action
from askonce.protocol.tolerant import Unknown


@click.command(cls=ClientCommand)
@action_argument
@click.argument("answer", required=False)
@click.option("--reject", is_flag=True, help="Say no, in place of an ANSWER. Any gate allows it.")
@click.option("--reason", default="", help="Why; it is recorded with the decision.")
@click.option(
    "--amend", metavar="NAME=VALUE", multiple=True, help="Approve with a new value for an editable field."
)
@click.option(
    "--grant", type=Duration(), help="Approve the same kind of request for so long, if a rule lets you."
)
@click.option(
    "--fingerprint", metavar="SHA256", help="From `askonce get`: answer that version with no prompt."
)
@click.pass_obj
def decide(
    client: Client,
    /,
    action_id: str,
    answer: str | None,
    reject: bool,
    reason: str,
    amend: tuple[str, ...],
    grant: float | None,
    fingerprint: str | None,
) -> None:
    """Read an Action and answer it, with a person's token.

    ANSWER is an option's id (several, with commas), yes or no, a number, text, or a form's values as JSON.
    Without it you are prompted. If the content changes before you answer, nothing is decided.
    """
    if reject and answer is not None:
        raise click.UsageError("Give an ANSWER or --reject, and not both.")
    action = client.get(action_id)
    amended = {name: value for typed in amend for name, value in _changes(action, typed).items()}
    question = None if reject else action.interaction
    _require_answerable(action)
    if action.status != "open":
        by = f", by {action.closed_by.name}" if action.closed_by and action.closed_by.name else ""
        raise api_error(Code.ACTION_NOT_OPEN, f"{action.id} is closed already: {state(action)}{by}.")
    if fingerprint is not None and fingerprint.strip() != action.fingerprint:
        raise api_error(
            Code.ACTION_CHANGED, f"{action.id} has changed since that fingerprint; read it again."
        )
    if fingerprint and question and answer is None:
        raise click.UsageError("With --fingerprint, give the ANSWER too.")
    value = answer if question is None or answer is None else _parse(question, answer)

    if not fingerprint:
        click.echo(describe(action, client) + "\n", err=True)
        if amended:
            click.echo(one_line(f"With your changes: {msgspec.json.encode(amended).decode()}"), err=True)
        if question and answer is None:
            value = _prompt(question, "Your answer")
            reason = reason or click.prompt("Reason (optional)", default="", show_default=False, err=True)
        else:
            step = "Reject it" if reject else f"Answer {one_line(answer)}" if answer else "Mark it done"
            click.confirm(f"{step}?", abort=True, err=True)
    decided = client.decide(action, value, reject=reject, reason=reason, amend=amended, grant_seconds=grant)
    output(decided, lambda: _summary(decided))


def _changes(action: Action, typed: str) -> dict[str, Any]:
    """JSON, but what was asked as text needs no quotes. Nothing at all may be an unset variable."""
    asked = {**(action.subject or {}), **(action.amendment.original if action.amendment else {})}
    name, _, value = typed.partition("=")
    if isinstance(asked.get(name.strip()), str) and value.strip()[:1] not in ("", '"'):
        return {name.strip(): value}
    try:
        return JsonFields().convert(typed, None, None)
    except click.BadParameter as error:
        raise click.BadParameter(error.message, param_hint="'--amend'") from None


def _require_answerable(action: Action) -> None:
    """Nobody answers what they were not shown, or a question whose answers this version cannot read."""
    fields = action.interaction.fields if isinstance(action.interaction, Form) else []
    if not is_whole(action) or any(isinstance(part, Unknown) for part in [action.interaction, *fields]):
        raise NotUnderstood(
            f"{action.id} holds something that this version of askonce cannot show or answer. "
            f"Upgrade it, or answer at {action.review_url}",
            action,
        )


def _prompt(question: Interaction | FormField, label: str, *, required: bool = True) -> object:
    if isinstance(question, Form):
        values = {f.id: _prompt(f, one_line(f.label), required=f.required) for f in question.fields}
        return {name: value for name, value in values.items() if value is not None}
    return click.prompt(
        label if required else f"{label} (optional)",
        default=None if required else "",
        show_default=False,
        value_proc=lambda text: _parse(question, text) if text else None,
        err=True,
    )


def _parse(question: Interaction, text: str) -> object:
    """The server checks ranges and lengths. This only gives the text its type."""
    match question:
        case Text():
            return text
        case SingleChoice():
            return _option_id(question.options, text)
        case MultiChoice():
            return [_option_id(question.options, part) for part in text.split(",") if part.strip()]
        case Boolean():
            return click.BOOL(text.strip() or "nothing")  # click would read a blank as no.
        case Form():
            try:
                return msgspec.json.decode(text, type=dict[str, object])
            except msgspec.DecodeError:
                raise click.BadParameter('give a form\'s values as JSON, such as {"field": 1}.') from None
        case Number() if not text.strip().lstrip("+-").isdecimal():
            return click.FLOAT(text)
        case _:
            return click.INT(text)


def _option_id(options: list[Option], text: str) -> str:
    """By its id, or else by its id or label in any case, if that names just one."""
    typed = text.strip()
    matches = [option.id for option in options if option.id == typed] or [
        option.id for option in options if typed.casefold() in (option.id.casefold(), option.label.casefold())
    ]
    if len(matches) != 1:
        raise click.BadParameter(one_line(f"choose from {', '.join(option.id for option in options)}."))
    return matches[0]


def _summary(action: Action) -> str:
    if action.status == "open" and (progress := action.approval_progress):
        return f"Your vote is counted: {progress.approval_count} of {progress.required_approvals} approvals."
    if action.status == "open":
        return f"Recorded. As changed, {action.id} needs another reviewer."
    return f"Recorded. {action.id} is {state(action)}."
