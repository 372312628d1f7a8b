"""The yardstick: a route on the server's stack that validates a create and answers it, storing nothing."""

import msgspec
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from askonce.protocol.decoding import decode_body
from askonce.protocol.requests import CreateAction


async def create(request):
    asked = decode_body(await request.body(), CreateAction)
    answer = {"data": {"id": "act_1", "status": "open", "title": asked.title, "options": asked.options}}
    return Response(msgspec.json.encode(answer), 201, media_type="application/json")


app = Starlette(routes=[Route("/v1/actions", create, methods=["POST"])])
