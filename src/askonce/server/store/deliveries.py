"""The outbox: what must be sent because of a change, written in the same commit as the change."""

from askonce.server.unit import Unit


def enqueue(unit: Unit) -> None:
    """Queue the webhooks and notifications that `unit.changes` call for."""
