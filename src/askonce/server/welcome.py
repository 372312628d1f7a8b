"""What a server that has not been set up yet tells the person who started it."""

from askonce.server.service import Service


async def welcome(service: Service) -> str:
    return ""
