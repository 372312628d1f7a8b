"""`askonce ask` and `askonce wait`."""

from codecs import BOM_UTF8
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import click
import msgspec

from askonce.cli.by_key import action_of, action_or_key, look_up
from askonce.cli.common import choice, inert, output, pin_option, tell
from askonce.cli.question import question_fields, question_options, timeout_option
from askonce.cli.shown import Shown, read_bytes
from askonce.cli.waiting import WaitingCommand, WaitingLine, finish, stop
from askonce.client.clients import Client
from askonce.client.endpoint import require_key
from askonce.client.errors import DoNotRun
from askonce.client.fields import option
from askonce.client.gate_steps import answer_of
from askonce.client.verdicts import decider, do_not_run, require_no_keys, require_yes
from askonce.protocol.approval import APPROVE, REJECT
from askonce.protocol.fields import MAX_KEY_TTL_SECONDS
from askonce.protocol.responses import Action
from askonce.protocol.text import defuse


@click.command(cls=WaitingCommand)
@question_options
@click.option(
    "--option", "options", metavar="ID[=LABEL]", multiple=True, help="Instead of approve and reject."
)
@click.option(
    "--type",
    "answer_type",
    type=choice("boolean", "text", "integer", "number", "rating", "notice"),
    help="Ask for a value instead of a choice. A notice takes no answer.",
)
@click.option(
    "--interaction",
    type=click.Path(dir_okay=False, exists=True),
    help="A JSON file with any interaction, such as a form.",
)
@click.option(
    "--editable",
    metavar="NAME",
    multiple=True,
    help="A reviewer may change this subject. The answer is then the approved subject, as JSON.",
)
@click.option("--key", metavar="KEY", help="For 90 days, the same command with this key asks nobody again.")
@click.option("--wait", "waits", is_flag=True, help="Wait for the answer, and print it.")
@timeout_option
@click.pass_obj
def ask(
    client: Client, /, title: str, key: str | None, waits: bool, timeout: float | None, **given: Any
) -> None:
    """Ask a person, and print the Action's id.

    With --wait, print the answer instead, and exit as `gate` does: 0 only if a person answered, and not no.
    """
    if timeout is not None and not waits:
        raise click.UsageError(
            "--timeout goes with --wait. To give the question a deadline, use --expires-in."
        )
    if key is not None:
        require_key("--key", key)
    if sum(bool(given[name]) for name in ("options", "answer_type", "interaction", "editable")) > 1:
        raise click.UsageError("Give only one of --option, --type, --interaction and --editable.")
    given["interaction"] = _interaction(title, given["answer_type"], given["interaction"])
    shown = Shown(client, timeout)
    fields = question_fields(given, shown)
    for name in given["editable"]:
        if name not in (fields.get("subject") or ()):
            raise click.UsageError(f"--editable {name} needs a --subject of that name.")
        fields["editable"] = given["editable"]
    if given["interaction"]:
        fields["interaction"] = given["interaction"]
    elif not given["answer_type"]:
        fields["options"] = [option(*text.split("=", 1)) for text in given["options"] or (APPROVE, REJECT)]

    ttl = MAX_KEY_TTL_SECONDS if key else None
    if waits:
        asking = partial(client.ask, title, idempotency_key=key, key_ttl=ttl, timeout=shown.timeout, **fields)
        _await_answer(partial(asking, notice=given["answer_type"] == "notice"))
    action = client.create(title, idempotency_key=key, key_ttl=ttl, **fields)
    tell(f"{'Asked before' if action.idempotent_replay else 'Asked'}: {action.review_url}")
    output(action, lambda: action.id)


@click.command(cls=WaitingCommand)
@action_or_key
@pin_option
@timeout_option
@click.pass_obj
def wait(client: Client, /, content_fingerprint: str | None, timeout: float | None, **name: Any) -> None:
    """Wait for an Action's answer, and print it.

    Exits as `gate` does: 0 only if a person answered, and not no.
    """
    require_no_keys(client.reviewer_keys)
    named = look_up(client, **name)
    if not isinstance(named, str) and named.action is None:
        stop(do_not_run(named.state, named.message, None))
    action = action_of(named)
    _await_answer(partial(client.wait, action, timeout=timeout, content_fingerprint=content_fingerprint))


def _await_answer(waiting: Callable[..., Action]) -> NoReturn:
    try:
        with WaitingLine() as line:
            action = waiting(on_wait=line, on_question=line.question)
        require_yes(action)
    except DoNotRun as verdict:
        stop(verdict)
    answer = answer_of(action)
    if action.editable and answer == APPROVE:  # What was approved may not be what was asked.
        answer = action.subject
    text = (
        answer if isinstance(answer, str) else "" if answer is None else msgspec.json.encode(answer).decode()
    )
    finish("answered", 0, f"Answered by {decider(action)}.", action, text=inert(defuse(text)))


def _interaction(title: str, answer_type: str | None, path: str | None) -> dict[str, Any] | None:
    if path:
        try:
            given = msgspec.json.decode(read_bytes(path).removeprefix(BOM_UTF8), type=dict[str, Any])
            return given or {"type": None}  # An empty object must be refused, not taken for none.
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise click.UsageError(f"{click.format_filename(path)} is not a JSON object: {error}.") from None
    return {"type": answer_type, "label": title} if answer_type not in (None, "notice") else None
