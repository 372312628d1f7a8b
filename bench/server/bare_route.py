"""The yardstick: a plain Starlette and msgspec route that validates a question and stores nothing.

It imports nothing of askonce, so that slowing askonce down cannot improve a ratio.
"""

import msgspec
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


class Option(msgspec.Struct):
    id: str
    label: str


class Question(msgspec.Struct):
    title: str
    dedupe_key: str
    options: list[Option]


decode = msgspec.json.Decoder(Question).decode


async def create(request):
    asked = decode(await request.body())
    answer = {"data": {"id": "act_1", "status": "open", "title": asked.title, "options": asked.options}}
    return Response(msgspec.json.encode(answer), 201, media_type="application/json")


app = Starlette(routes=[Route("/v1/actions", create, methods=["POST"])])
