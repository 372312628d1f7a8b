"""The options with which `ask` and `gate` describe a question."""

from collections.abc import Iterable
from typing import Any, cast, get_args

import click
import msgspec

from askonce.cli.common import Duration, choice, stacked
from askonce.cli.shown import Shown
from askonce.client.fields import ActionFields, Json
from askonce.protocol.approval import APPROVE, REJECT
from askonce.protocol.fields import Priority


class Pair(click.ParamType):  # type: ignore[type-arg]  # Not generic in click 8.1.
    name = "name=value"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        name, equals, rest = str(value).partition("=")
        if not (equals and name.strip()):
            self.fail(f"{value!r} should look like name=value.", param, ctx)
        return name.strip(), rest


class JsonFields(click.ParamType):  # type: ignore[type-arg]
    name = "name=json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> dict[str, Any]:
        text = str(value).lstrip("\ufeff").strip()
        try:
            if text.startswith("{"):
                return msgspec.json.decode(text, type=dict[str, Any])
            name, rest = Pair().convert(text, param, ctx)
            return {name: msgspec.json.decode(rest)}
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            example = 'amount=2500.5 (no decimal comma or unit), or {"region": "eu"}'
            self.fail(f"{error}. Write JSON, as in {example}.", param, ctx)


_FILE = click.Path(dir_okay=False, allow_dash=True, exists=True)
question_options = stacked(
    click.argument("title"),
    click.option("--description", help="More about the question, in Markdown."),
    click.option("--subject", type=Pair(), multiple=True, help="The exact thing to be approved."),
    click.option("--subject-json", type=JsonFields(), multiple=True, help="The same, as numbers, lists…"),
    click.option(
        "--pin",
        "pins",
        type=click.Path(exists=True),
        multiple=True,
        help="Put the digest of a file or folder, of any size, in the subject.",
    ),
    click.option("--file", "files", type=_FILE, multiple=True, help="Show a text file; - is stdin."),
    click.option("--diff", "diffs", type=_FILE, multiple=True, help="Show a diff; - is stdin."),
    click.option("--logs", type=_FILE, multiple=True, help="Show a program's output, less its colours."),
    click.option("--fact", "facts", type=Pair(), multiple=True, help="Show a row in a table of facts."),
    click.option("--link", "links", type=Pair(), multiple=True, metavar="LABEL=URL", help="Show a link."),
    click.option("--dedupe-key", metavar="KEY", help="Replace the open question that has this key."),
    click.option("--priority", type=choice(*get_args(Priority)), help="[default: normal]"),
    click.option("--expires-in", type=Duration(), help="Close the question after this long."),
    click.option("--valid-for", type=Duration(), help="How long an approval is good. [default: 7d]"),
    click.option("--reviewer", "reviewers", metavar="EMAIL", multiple=True, help="Who may answer."),
    click.option("--approvals", type=click.IntRange(1), help="How many of the reviewers must approve."),
    click.option("--restricted", is_flag=True, help="Show it only to its reviewers and to admins."),
    click.option("--requested-by", metavar="EMAIL", multiple=True, help="Who asked, and may not approve."),
    click.option("--run", "run_id", envvar="ASKONCE_RUN", help="The Run to join. [default: $ASKONCE_RUN]"),
    click.option("--open-url", metavar="URL", help="The page of the job or change that asks."),
    click.option("--callback-url", metavar="URL", help="Where to send a webhook when it closes."),
    click.option(
        "--control",
        "controls",
        type=Pair(),
        multiple=True,
        metavar="KEY=LABEL",
        help="A button that calls --callback-url, and leaves the question open.",
    ),
    click.option("--metadata", type=Pair(), multiple=True, help="Shown apart; not part of the decision."),
)
timeout_option = click.option(
    "--timeout",
    type=Duration(),
    help="Stop waiting after this long, for people or for the server. The question stays open.",
)


def question_fields(given: dict[str, Any], shown: Shown) -> ActionFields:
    """From the values of `question_options`, less the title, to the SDK's arguments."""
    context: list[Json] = []
    if given["facts"]:
        context.append({"type": "key_value", "items": _unique("--fact", given["facts"])})
    if given["links"]:
        context.append(
            {"type": "links", "items": [{"label": name, "url": url} for name, url in given["links"]]}
        )
    context += [shown.block(path, "diff") for path in given["diffs"]]
    context += [shown.block(path, None) for path in given["files"]]
    context += [shown.block(path, "logs") for path in given["logs"]]
    if given["approvals"] and not given["reviewers"]:
        raise click.UsageError("--approvals needs the people to count: name each with --reviewer.")
    policy = given["approvals"] and {"mode": "quorum", "required_approvals": given["approvals"]}
    if policy and not given.get("interaction"):
        policy |= {"approval_option_id": APPROVE, "rejection_option_id": REJECT}
    as_given = ("description", "priority", "open_url", "callback_url", "requested_by", "run_id")
    fields = {
        **{name: given[name] for name in as_given},
        "subject": _subject(given, shown),
        "metadata": _unique("--metadata", given["metadata"]),
        "context": context,
        "controls": [{"key": key, "label": label} for key, label in given["controls"]],
        "reviewer_emails": given["reviewers"],
        "approval_policy": policy,
        "visibility": given["restricted"] and "restricted",
    }
    fields = {name: value for name, value in fields.items() if value}
    even_if_empty = ("dedupe_key", "expires_in", "valid_for")  # So that they are refused.
    return cast(ActionFields, fields | {name: given[name] for name in even_if_empty})


def _subject(given: dict[str, Any], shown: Shown) -> dict[str, Any]:
    pairs = [*given["subject"], *(pair for one in given["subject_json"] for pair in one.items())]
    pinned = [("pinned", dict(map(shown.pin, given["pins"])))] if given["pins"] else []
    return _unique("--subject", pairs + pinned)


def _unique(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise click.UsageError(f"{option} gives {name!r} two values.")
    return values
