"""What the client commands share: the connection, `--json`, errors, and safe output."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NoReturn, TypeVar

import click
import msgspec
from click.shell_completion import CompletionItem

from askonce.client.clients import Client
from askonce.client.errors import AskonceError
from askonce.client.retry import Retry
from askonce.protocol.durations import read_duration
from askonce.protocol.text import defuse

F = TypeVar("F", bound=Callable[..., Any])

# CI runners obey `##[command]` and `##vso[command]` anywhere in a line, and `::command::` at its start.
_RUNNER_BRACKET = r"(?<=##)\[|(?<=##vso)\["


class ClientCommand(click.Command):
    """Adds `--url` and `--json`, and hands the command a `Client` as its context's object."""

    error_exit_code = 1
    usage_exit_code = 2

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(["--url"], metavar="URL", help="The server. [default: $ASKONCE_URL]"),
            click.Option(
                ["--json", "as_json"], is_flag=True, help="Print the result, or the error, as JSON."
            ),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in (args[: args.index("--")] if "--" in args else args)
        try:
            self._require_values(ctx, args)
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            self._refuse(error, as_json)

    def _require_values(self, ctx: click.Context, args: list[str]) -> None:
        """In `--key $UNSET --wait`, the next option would become the value, and cease to be an option."""
        options = {name: one for one in self.params if isinstance(one, click.Option) for name in one.opts}
        for word, following in pairwise(args):
            if word == "--" or ctx.resilient_parsing:
                return
            takes_a_value = word in options and not options[word].is_flag
            if takes_a_value and (following == "--" or following.partition("=")[0] in options):
                raise click.UsageError(
                    f"{word} has no value before {following}. Is a variable unset? "
                    f"If that is the value, write {word}={following}."
                )

    def invoke(self, ctx: click.Context) -> Any:
        as_json = ctx.meta["as_json"] = ctx.params.pop("as_json")
        try:
            with warnings_shown(), self._connect(ctx.params) as ctx.obj:
                return super().invoke(ctx)
        except click.UsageError as error:
            self._refuse(error, as_json)
        except AskonceError as error:
            if as_json:
                code = getattr(error, "code", None) or snake_case(type(error).__name__).upper()
                _print_error(code, str(error), getattr(error, "details", {}))
            tell(f"Error: {error}")
            ctx.exit(self.error_exit_code)
        except (KeyboardInterrupt, click.Abort) as error:
            if as_json:
                _print_error("INTERRUPTED", "Interrupted.", {})
            tell("Interrupted.")
            ctx.exit(self.error_exit_code if isinstance(error, click.Abort) else 130)

    def _connect(self, params: dict[str, Any]) -> Client:
        return Client(params.pop("url"), reviewer_keys=params.pop("reviewer_keys", None) or None)

    def _refuse(self, error: click.UsageError, as_json: bool) -> NoReturn:
        if as_json:
            _print_error("USAGE", error.format_message(), {})
        error.exit_code = self.usage_exit_code  # type: ignore[misc]
        raise error


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"Warning: {record.getMessage()}")


@contextmanager
def warnings_shown() -> Iterator[None]:
    logger, warnings = logging.getLogger("askonce.client"), _Warnings()
    logger.addHandler(warnings)
    try:
        yield
    finally:
        logger.removeHandler(warnings)


class Duration(click.ParamType):  # type: ignore[type-arg]  # Not generic in click 8.1.
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().lower()
        if re.fullmatch(r"\d{1,10}(?:\.\d+)?", text):
            return float(text)
        if (seconds := read_duration(text)) is None:
            self.fail(f"{value!r} is not a duration such as 90s, 15m, 1h30m or 7d.", param, ctx)
        return seconds


def choice(*values: str) -> "click.Choice[str]":
    return click.Choice(values, case_sensitive=False)


def stacked(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, in the order in which `--help` lists them."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def action_argument(command: F, *, required: bool = True) -> F:
    metavar = "ACTION" if required else "[ACTION]"
    argument = click.argument(
        "action_id", metavar=metavar, required=required, shell_complete=_complete_action
    )
    return argument(command)


pin_option = click.option(
    "--content-fingerprint", metavar="SHA256", help="Only if the Action's content is still this."
)
reviewer_keys_option = click.option(
    "--reviewer-keys",
    metavar="FILE",
    type=click.Path(),
    multiple=True,
    help="Accept only what these passkeys signed. [default: $ASKONCE_REVIEWER_KEYS]",
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta["as_json"])


def output(value: object, text: Callable[[], str]) -> None:
    """The command's result, on standard output. `text` must have defused what it shows."""
    if wants_json():
        print_json(value)
    elif shown := text():
        click.echo(shown)


def tell(message: str) -> None:
    """One line for the person at the terminal, on standard error. It takes the waiting line's place."""
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""
    click.echo(clear + one_line(message), err=True)


def one_line(text: str) -> str:
    """Others' text cannot start a line, where it could pass for ours or for a CI runner's command."""
    return inert(re.sub(r"[\r\n\t]+", " ", defuse(text)))


def inert(text: str) -> str:
    """Spells out the character that would make a line of a job's log a command to its runner."""
    text = re.sub(_RUNNER_BRACKET, "<U+005B>", text)
    return re.sub(r"(?m)^([^\S\n]*):(?=:.*::)", r"\1<U+003A>", text)


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def _print_error(code: str, message: str, details: dict[str, Any]) -> None:
    print_json({"error": {"code": code, "message": message, "details": details}})


def print_json(value: object) -> None:
    text = msgspec.json.encode(value).decode()
    # JSON escapes the C0 controls only, and terminals and CI runners obey more than those.
    unsafe = f"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]|{_RUNNER_BRACKET}"
    click.echo(re.sub(unsafe, lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def _complete_action(ctx: click.Context, _param: click.Parameter, prefix: str) -> list[CompletionItem]:
    only_open = ctx.command.name in ("cancel", "decide", "wait")
    try:
        with Client(ctx.params.get("url"), timeout=2, retry=Retry(attempts=1)) as client:
            page = client.list(status="open" if only_open else None)
    except AskonceError:
        return []
    return [
        CompletionItem(action.id, help=one_line(action.title))
        for action in page.data
        if action.id.startswith(prefix)
    ]
