"""The options with which `ask` and `gate` describe a question."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, cast, get_args

import click

from askonce.cli.common import Duration, F, choice
from askonce.client.fields import ActionFields
from askonce.protocol.approval import APPROVE, REJECT
from askonce.protocol.fields import MAX_REQUEST_BYTES, Priority

_SUFFIX_BLOCKS = {"diff": "diff", "patch": "diff", "log": "logs"}


class Pair(click.ParamType):  # type: ignore[type-arg]  # Not generic in click 8.1.
    name = "name=value"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        name, equals, rest = str(value).partition("=")
        if not (equals and name.strip()):
            self.fail(f"{value!r} should look like name=value.", param, ctx)
        return name.strip(), rest


def question_options(command: F) -> F:
    file = click.Path(dir_okay=False, allow_dash=True, exists=True)
    options = [
        click.argument("title"),
        click.option("--description", help="More about the question, in Markdown."),
        click.option("--subject", type=Pair(), multiple=True, help="The exact thing to be approved."),
        click.option("--file", "files", type=file, multiple=True, help="Show a text file; - is stdin."),
        click.option("--diff", "diffs", type=file, multiple=True, help="Show a diff; - is stdin."),
        click.option("--logs", type=file, multiple=True, help="Show a program's output, less its colours."),
        click.option("--fact", "facts", type=Pair(), multiple=True, help="Show a row in a table of facts."),
        click.option("--link", "links", type=Pair(), multiple=True, metavar="LABEL=URL", help="Show a link."),
        click.option("--dedupe-key", metavar="KEY", help="Replace the open question that has this key."),
        click.option("--priority", type=choice(*get_args(Priority)), help="[default: normal]"),
        click.option("--expires-in", type=Duration(), help="Close the question after this long."),
        click.option("--reviewer", "reviewers", metavar="EMAIL", multiple=True, help="Who may answer."),
        click.option("--approvals", type=click.IntRange(1), help="How many of the reviewers must approve."),
        click.option("--restricted", is_flag=True, help="Show it only to its reviewers and to admins."),
        click.option(
            "--requested-by", metavar="EMAIL", multiple=True, help="Who asked, and may not approve."
        ),
        click.option("--open-url", metavar="URL", help="The page of the job or change that asks."),
        click.option("--callback-url", metavar="URL", help="Where to send a webhook when it closes."),
        click.option("--metadata", type=Pair(), multiple=True, help="Shown apart; not part of the decision."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def timeout_option(command: F) -> F:
    return click.option(
        "--timeout",
        type=Duration(),
        help="Stop waiting after this long, and exit 124. The question stays open.",
    )(command)


def question_fields(given: dict[str, Any]) -> ActionFields:
    """From the values of `question_options`, less the title, to the SDK's arguments."""
    if [*given["files"], *given["diffs"], *given["logs"]].count("-") > 1:
        raise click.UsageError("Standard input (-) can be shown only once.")
    context: list[dict[str, Any]] = []
    if given["facts"]:
        context.append({"type": "key_value", "items": _unique("--fact", given["facts"])})
    if given["links"]:
        context.append(
            {"type": "links", "items": [{"label": name, "url": url} for name, url in given["links"]]}
        )
    for name, block_type in [("diffs", "diff"), ("files", None), ("logs", "logs")]:
        context += [_file_block(path, block_type) for path in given[name]]
    if given["approvals"] and not given["reviewers"]:
        raise click.UsageError("--approvals needs the people to count: name each with --reviewer.")
    policy = given["approvals"] and {"mode": "quorum", "required_approvals": given["approvals"]}
    if policy and not given.get("interaction"):
        policy |= {"approval_option_id": APPROVE, "rejection_option_id": REJECT}
    as_given = ("description", "dedupe_key", "priority", "open_url", "callback_url", "requested_by")
    fields = {
        **{name: given[name] for name in as_given},
        "subject": _unique("--subject", given["subject"]),
        "metadata": _unique("--metadata", given["metadata"]),
        "context": context,
        "reviewer_emails": given["reviewers"],
        "approval_policy": policy,
        "visibility": given["restricted"] and "restricted",
    }
    fields = {name: value for name, value in fields.items() if value}
    return cast(ActionFields, fields | {"expires_in": given["expires_in"]})


def read_text(path: str) -> str:
    """A stray byte is shown as its escape: it should not hold up a deploy, nor vanish from a review."""
    name = "Standard input" if path == "-" else click.format_filename(path)
    try:
        with click.open_file(path, "rb") as file:
            data = cast(BinaryIO, file).read(MAX_REQUEST_BYTES + 1)
    except OSError as error:
        raise click.UsageError(f"{name} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_REQUEST_BYTES:
        raise click.UsageError(
            f"{name} is over the limit of {MAX_REQUEST_BYTES // 1024} KiB; show part, and --link the rest."
        )
    if b"\0" in data:
        raise click.UsageError(f"{name} is binary or UTF-16; give it as UTF-8 text.")
    return data.decode("utf-8-sig", "backslashreplace")


def _file_block(path: str, block_type: str | None) -> dict[str, Any]:
    file = Path(path)
    suffix = file.suffix.lower().removeprefix(".")
    text = read_text(path)
    block = {
        "type": block_type or _SUFFIX_BLOCKS.get(suffix, "code"),
        "content": click.unstyle(text) if block_type == "logs" else text,
        # Its folder, or a pipe's name, may differ when the job runs again, and the request must not.
        "title": click.format_filename(file.name) if path != "-" and file.is_file() else None,
    }
    return block | {"language": suffix} if suffix and block["type"] == "code" else block


def _unique(option: str, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise click.UsageError(f"{option} gives {name!r} two values.")
    return values
