"""Sending what the outbox holds."""

from askonce.server.service import Service


async def run(service: Service) -> None:
    """Runs until the server drains."""
