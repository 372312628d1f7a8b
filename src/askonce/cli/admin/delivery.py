"""The admin commands for destinations and the delivery log."""

import sys
from operator import attrgetter
from typing import get_args

import click

from askonce.cli.admin.running import build, json_option, operate, show, table
from askonce.protocol.notifications import (
    AddDestination,
    Delivery,
    DeliveryAttempt,
    DeliveryQuery,
    DeliveryStatus,
    DeliveryWait,
    Destination,
    PersonalServices,
    Resend,
    SetPersonalServices,
)
from askonce.protocol.text import defuse
from askonce.server.core.callers import Caller
from askonce.server.core.context import Context
from askonce.server.features.notifications.operations import deliveries, destinations
from askonce.server.features.notifications.sending import CHANNELS, lane_for_tests
from askonce.server.outbox.courier import LEASE_SECONDS, Courier

_destination_argument = click.argument("destination_id")

_DELIVERY_COLUMNS = {
    "ID": "id",
    "QUEUED": "created_at",
    "KIND": "kind",
    "ACTION": "action_id",
    "TO": "recipient",
    "STATUS": "status",
    "ATTEMPTS": "attempts",
    "NEXT": "next_attempt_at",
    "DETAIL": "detail",
}


@click.command()
@click.argument("url")
@click.option("--source", help="Only this Source's Actions (its name or id).")
@click.option("--user", help="Only what this person may decide (their email address or id).")
@click.option("--name", help="How it is listed, since the URL is never shown again.")
@click.option("--test", is_flag=True, help="Send a test first, and add it only if that arrives.")
@json_option
def add_destination(
    url: str, source: str | None, user: str | None, name: str | None, test: bool, as_json: bool
) -> None:
    """Send notifications to an Apprise URL, or as JSON to any http:// or https:// address.

    By default it hears of every Source. With - for URL it is read from standard input, which keeps its secret
    out of the shell's history.
    """
    url = click.open_file("-", encoding="utf-8-sig").read() if url == "-" else url
    body = build(AddDestination, url=url, source_id=source, user_id=user, name=name, test_first=test)
    added = operate(destinations.add, body).read(Destination)
    then = "It took the test." if test else f"Try it:\n\naskonce admin test-destination {added.id}"
    show(as_json, added, f"Added {added.name} for {added.audience or 'every Source'}. {then}")


@click.command()
@json_option
def list_destinations(as_json: bool) -> None:
    """List the destinations."""
    found = operate(destinations.list_all).data
    rows = [
        (
            one.id,
            one.name,
            one.service,
            one.audience or "every Source",
            getattr(one.last_delivery, "status", None),
            one.problem or getattr(one.last_delivery, "detail", None),
        )
        for one in found
    ]
    show(as_json, found, table([("ID", "NAME", "SERVICE", "FOR", "LAST DELIVERY", "DETAIL"), *rows]))


@click.command()
@_destination_argument
@json_option
def remove_destination(destination_id: str, as_json: bool) -> None:
    """Remove a destination."""
    removed = operate(destinations.remove, destination_id).read(Destination)
    show(as_json, removed, f"Removed {removed.name}.")


@click.command()
@_destination_argument
@json_option
def test_destination(destination_id: str, as_json: bool) -> None:
    """Send a test message. Exits with 1 if the service does not take it."""
    test = operate(_send_test, destination_id)
    is_sent = test.status == "sent"
    show(
        as_json, test, f"{test.recipient} took it." if is_sent else f"Not sent. {test.detail or 'No answer.'}"
    )
    if not is_sent:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("entries", nargs=-1)
@click.option("--none", "clears", is_flag=True, help="Allow nothing.")
@json_option
def personal_services(entries: tuple[str, ...], clears: bool, as_json: bool) -> None:
    """Show or replace the services that people may add for themselves.

    An entry is slack, discord, gchat, tgram, pover or pbul, or any scheme with its host: ntfys://ntfy.sh.
    """
    if entries and clears:
        raise click.UsageError("Give entries or --none, not both.")
    if entries or clears:
        body = build(SetPersonalServices, allowed=list(entries))
        services = operate(destinations.set_personal_services, body).read(PersonalServices)
    else:
        services = operate(destinations.get_personal_services)
    show(as_json, services, *(services.allowed or ["People may add no destinations of their own."]))
    for one in services.stopped:
        click.echo(defuse(f"This stops “{one.name}”, of {one.audience}."), err=True)


@click.command()
@click.option("--status", type=click.Choice(get_args(DeliveryStatus)))
@click.option("--action", "action_id", help="Only those about this Action.")
@click.option("--destination", "destination_id", help="Only those to this destination.")
@click.option("--before", "cursor", help="Only those older than the delivery with this id.")
@click.option("--limit", type=int, help="How many, up to 100.")
@json_option
def list_deliveries(as_json: bool, **filters: object) -> None:
    """List webhooks and notifications, newest first."""
    found = operate(deliveries.list_all, build(DeliveryQuery, **filters)).data
    row_of = attrgetter(*_DELIVERY_COLUMNS.values())
    show(as_json, found, table([list(_DELIVERY_COLUMNS), *map(row_of, found)]))


@click.command()
@click.argument("delivery_id")
@json_option
def list_attempts(delivery_id: str, as_json: bool) -> None:
    """List a delivery's attempts, newest first, with what each said."""
    found: list[DeliveryAttempt] = operate(deliveries.list_attempts, delivery_id).data
    rows = [(one.number, one.ended_at, one.status, one.detail, one.text) for one in found]
    show(as_json, found, table([("ATTEMPT", "ENDED", "STATUS", "DETAIL", "TEXT"), *rows]))


@click.command()
@click.argument("delivery_id")
@json_option
def resend_delivery(delivery_id: str, as_json: bool) -> None:
    """Queue a delivery again. The server sends it. At a terminal, it asks before sending a second copy."""
    unless_sent = sys.stdin.isatty()
    if unless_sent and operate(deliveries.get, delivery_id, DeliveryWait()).status == "sent":
        unless_sent = not click.confirm("This has already arrived. Send a second copy?", abort=True, err=True)
    queued = operate(deliveries.resend, delivery_id, Resend(unless_sent)).read(Delivery)
    show(as_json, queued, deliveries.after_resend(queued))


async def _send_test(context: Context[Caller], destination_id: str) -> Delivery:
    """No server may be running, so serve the test's lane here. If one takes the test first, wait for it."""
    queued = (await destinations.send_test(context, destination_id)).read(Delivery)
    courier = Courier(context.service, CHANNELS, only=lane_for_tests(destination_id))
    await courier.round()
    await courier.stop(LEASE_SECONDS)
    return await deliveries.get(context, queued.id, DeliveryWait(LEASE_SECONDS))
