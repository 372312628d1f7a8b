"""The admin commands for Sources. SOURCE is a name or an id."""

from collections.abc import Callable
from typing import Any

import click

from askonce.cli.admin.running import build, json_option, lifetime_option, operate, show, table, warn
from askonce.protocol.admin import (
    MAX_OVERLAP_SECONDS,
    ActivityQuery,
    AddSource,
    NewSecret,
    NewSource,
    Rotate,
    RotateKey,
    SourceDetails,
    UpdateSource,
)
from askonce.protocol.sources import MEGABYTE
from askonce.server.features.accounts.operations import tokens
from askonce.server.features.sources import operations as sources

_source_argument = click.argument("source")
_test_option = click.option(
    "--test", "environment", flag_value="test", default="live", help="The test environment, not the live one."
)
_overlap_option = click.option(
    "--overlap-hours",
    type=click.IntRange(0, MAX_OVERLAP_SECONDS // 3600),
    default=24,
    show_default=True,
    help="How long the old one goes on working. After a leak, give 0.",
)


def _policy_options(command: Callable[..., None]) -> Callable[..., None]:
    switches = {
        "require-idempotency-key": "Refuse a question that has no Idempotency-Key.",
        "allow-self-resolve": "Let the live key answer its own questions.",
        "requester-may-approve": "Let the people in a request's requested_by approve it.",
        "require-passkey": "Count only answers that a person signs with a passkey.",
    }
    text = "Show what it asks only to its reviewers, admins and auditors."
    command = click.option("--private/--no-private", "is_private", default=None, help=text)(command)
    for name, text in switches.items():
        command = click.option(f"--{name}/--no-{name}", default=None, help=text)(command)
    text = "The cap on what it stores, in megabytes."
    command = click.option("--max-stored-mb", type=click.IntRange(1), help=text)(command)
    command = click.option("--max-open-actions", type=int, help="The cap on its open Actions.")(command)
    command = click.option("--required-approvals", type=int, help="How many people must approve.")(command)
    text = "Only these people, or group:NAME, decide. Repeat it, or separate addresses with commas."
    return click.option("--reviewer", "reviewers", metavar="EMAIL", multiple=True, help=text)(command)


@click.command()
@click.argument("name")
@lifetime_option("--days", "How long its keys work.  [default: until revoked]")
@_policy_options
@json_option
def add_source(name: str, expires_in: int | None, as_json: bool, **policy: Any) -> None:
    """Add a Source, and print its keys."""
    body = build(AddSource, name=name, policy=_policy(**policy), keys_expire_in=expires_in)
    added = operate(sources.add, body).read(NewSource)
    secrets = [("Live key", added.live_key), ("Test key", added.test_key)]
    secrets.append(("Webhook secret", added.webhook_secret))
    show(as_json, added, f"Added the Source {added.id}. Its secrets are shown only now:\n", table(secrets))


@click.command()
@json_option
def list_sources(as_json: bool) -> None:
    """List the Sources."""
    found = operate(sources.list_all).data
    rows = [(one.id, one.name, one.policy.required_approvals, _reviewers(one)) for one in found]
    show(as_json, found, table([("ID", "NAME", "APPROVALS", "REVIEWERS"), *rows]))


@click.command()
@_source_argument
@json_option
def show_source(source: str, as_json: bool) -> None:
    """Show a Source's policy and the ids of its keys."""
    _show(as_json, operate(sources.get, source))


@click.command()
@_source_argument
@click.option("--name", help="A new name.")
@_policy_options
@click.option("--any-reviewer", is_flag=True, help="Empty the list of reviewers, so that everyone decides.")
@json_option
def update_source(source: str, name: str | None, any_reviewer: bool, as_json: bool, **policy: Any) -> None:
    """Rename a Source or change its policy.

    --reviewer replaces the whole list. What you leave out stays as it is. If open Actions could no
    longer be approved, it names them, and on a terminal it asks first.
    """
    change = _policy(**policy)
    if any_reviewer and change.setdefault("reviewer_user_ids", []):
        raise click.UsageError("Give --reviewer or --any-reviewer, not both.")
    body = build(UpdateSource, name=name, policy=change)
    warn(operate(sources.warnings_for, source, body))
    _show(as_json, operate(sources.update, source, body).read(SourceDetails))


@click.command()
@_source_argument
@_test_option
@_overlap_option
@lifetime_option("--days", "How long the new one works.  [default: as the old one]")
@click.option("--no-expiry", is_flag=True, help="The new one works until it is revoked.")
@json_option
def rotate_key(
    source: str, environment: str, overlap_hours: int, expires_in: int | None, no_expiry: bool, as_json: bool
) -> None:
    """Replace a Source's live key, or its test key."""
    if expires_in and no_expiry:
        raise click.UsageError("Give --days or --no-expiry, not both.")
    body = build(RotateKey, environment=environment, overlap_seconds=overlap_hours * 3600)
    if expires_in or no_expiry:
        body.expires_in = expires_in
    key = operate(sources.rotate_key, source, body).read(NewSecret)
    _show_new(as_json, f"{environment} key", key, overlap_hours)


@click.command()
@_source_argument
@click.argument("key_id")
@json_option
def revoke_key(source: str, key_id: str, as_json: bool) -> None:
    """Stop one of a Source's keys at once."""
    _show(as_json, operate(sources.revoke_key, source, key_id).read(SourceDetails))


@click.command()
@json_option
def list_expiring(as_json: bool) -> None:
    """List the Sources' keys and people's tokens that expire soon."""
    found = operate(tokens.list_expiring).data
    rows = [(one.owner_name, f"{one.name} …{one.last_four}", one.id, one.expires_at) for one in found]
    show(as_json, found, table([("OWNER", "SECRET", "ID", "WORKS UNTIL"), *rows]))


@click.command()
@_source_argument
@_overlap_option
@json_option
def rotate_webhook_secret(source: str, overlap_hours: int, as_json: bool) -> None:
    """Replace the secret that signs a Source's webhooks."""
    body = Rotate(overlap_seconds=overlap_hours * 3600)
    secret = operate(sources.rotate_webhook_secret, source, body).read(NewSecret)
    _show_new(as_json, "webhook secret", secret, overlap_hours)


@click.command()
@_source_argument
@click.option("--days", default=30, show_default=True)
@_test_option
@json_option
def activity(source: str, days: int, environment: str, as_json: bool) -> None:
    """Count a Source's questions, merges and time to decide."""
    found = operate(sources.activity, source, build(ActivityQuery, days=days, environment=environment))
    headings = ("DAY (UTC)", "QUESTIONS", "MERGES", "DECIDED", "MEDIAN SECONDS TO DECIDE")
    rows = [
        (day.date, day.questions, day.merges, day.decided, day.median_seconds_to_decide) for day in found.days
    ]
    show(as_json, found, table([headings, *rows]))


def _policy(reviewers: tuple[str, ...], max_stored_mb: int | None, **settings: object) -> dict[str, object]:
    settings["max_stored_bytes"] = max_stored_mb and max_stored_mb * MEGABYTE
    given = {name: value for name, value in settings.items() if value is not None}
    if reviewers:
        # An unset shell variable must not open the Source to everyone.
        if not (emails := " ".join(reviewers).replace(",", " ").split()):
            raise click.UsageError("--reviewer is blank; give an email address.")
        given["reviewer_user_ids"] = emails
    return given


def _reviewers(source: SourceDetails) -> str:
    return ", ".join(reviewer.email for reviewer in source.reviewers) or "everyone"


def _show(as_json: bool, source: SourceDetails) -> None:
    policy, eligible = source.policy, source.eligible_reviewer_count
    live, test = source.usage["live"], source.usage["test"]
    stored = [
        f"{size / MEGABYTE:,.1f}" for size in (live.stored_bytes, test.stored_bytes, policy.max_stored_bytes)
    ]
    facts = [
        ("Source", f"{source.name} ({source.id})"),
        ("Reviewers", f"{_reviewers(source)} ({eligible} active)"),
        ("Private", policy.is_private),
        ("Require passkey", policy.require_passkey),
        ("Required approvals", policy.required_approvals),
        ("Requester may approve", policy.requester_may_approve),
        ("Allow self-resolve", policy.allow_self_resolve),
        ("Require idempotency key", policy.require_idempotency_key),
        (
            "Open Actions",
            f"{live.open_actions:,} live, {test.open_actions:,} test; at most {policy.max_open_actions:,}",
        ),
        ("Stored megabytes", "{} live, {} test; at most {}".format(*stored)),
    ]
    secrets = [
        ("SECRET", "ID", "CREATED", "WORKS UNTIL", "LAST USED"),
        *(
            (f"{key.kind} key …{key.last_four}", key.id, key.created_at, key.expires_at, key.last_used_at)
            for key in source.keys
        ),
        *(("webhook secret", one.id, one.created_at, one.expires_at, None) for one in source.webhook_secrets),
    ]
    show(as_json, source, table(facts), "", table(secrets))


def _show_new(as_json: bool, what: str, new: NewSecret, overlap_hours: int) -> None:
    old = f"stops working within {overlap_hours} h" if overlap_hours else "has stopped working"
    show(as_json, new, f"The old {what} {old}. The new one is shown only now:\n", new.secret)
