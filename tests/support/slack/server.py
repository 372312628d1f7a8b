"""The stand-in over HTTP and a websocket, and what a member can do in it."""

import asyncio
import copy
import json
import socket
import threading
import uuid
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import parse_qsl

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocketDisconnect

from askonce.server.features.slack.rules.setup import MANIFEST
from tests.support.programs import eventually
from tests.support.slack.blocks import Refused, buttons
from tests.support.slack.workspace import APP, TEAM, Workspace

MOST_SOCKETS = 10


class StandIn(Workspace):
    """The app is installed from askonce's own manifest. An envelope is acknowledged within `patience`."""

    def __init__(self, port=0, routes=(), patience=3):
        super().__init__(MANIFEST["oauth_config"]["scopes"]["bot"])
        self._listening = socket.create_server(("127.0.0.1", port))
        self._listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._listening.getsockname()[1]}"
        self.api_url, self.socket_url = f"{self.url}/api", f"ws{self.url[4:]}/link"
        self.sockets, self._acks, self._patience = [], {}, patience
        #: By method, a function to run in place of its next call. It is given the real one.
        self.faults = {}
        own = [
            Route("/api/{method}", self._api, methods=["GET", "POST"]),
            WebSocketRoute("/link", self._link),
        ]
        config = uvicorn.Config(
            Starlette(routes=[*own, *routes]), log_config=None, timeout_graceful_shutdown=1
        )
        self._server, self._loop = uvicorn.Server(config), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    def command(self, member, text):
        """What Slack shows the member."""
        sent = {"command": "/askonce", "text": text, "user_id": member["id"], "team_id": TEAM}
        return self.deliver(sent | {"trigger_id": self.new_trigger(member)}, "slash_commands")["text"]

    def click_on(self, member, message, label):
        """A payload to `deliver`."""
        where = {"type": "message", "message_ts": message["ts"], "channel_id": message["channel"]}
        button = copy.deepcopy(buttons(message)[label])
        return self._from(member, "block_actions", container=where, actions=[button])

    def submit(self, member, text):
        """Send the member's open form. Gives its errors, which keep it open."""
        view = self.views[member["id"]]
        [field] = view["blocks"]
        entered = {field["element"]["action_id"]: {"type": "plain_text_input", "value": text or None}}
        view = view | {"state": {"values": {field["block_id"]: entered}}}
        if answer := self.deliver(self._from(member, "view_submission", view=view)):
            return list(answer["errors"].values())
        del self.views[member["id"]]
        return []

    def deliver(self, payload, kind="interactive", *, to=-1):
        """Gives what came with the acknowledgement."""
        self._acks[envelope_id := str(uuid.uuid4())] = acknowledged = Future()
        takes_answer = payload.get("type") != "block_actions"
        self._send(
            self.sockets[to],
            {
                "type": kind,
                "envelope_id": envelope_id,
                "payload": payload,
                "accepts_response_payload": takes_answer,
            },
        )
        answer = acknowledged.result(self._patience)
        assert takes_answer or answer is None
        return answer

    def ask_to_refresh(self):
        for one in list(self.sockets):
            self._send(one, {"type": "disconnect", "reason": "refresh_requested"})

    def _from(self, member, kind, **rest):
        user = {"id": member["id"], "username": member["name"], "team_id": member["team_id"]}
        trigger = self.new_trigger(member)
        return {"type": kind, "user": user, "team": {"id": TEAM}, "trigger_id": trigger, **rest}

    def _send(self, websocket, message):
        asyncio.run_coroutine_threadsafe(websocket.send_json(message), self._loop).result()

    async def _api(self, request):
        method, body = request.path_params["method"], (await request.body()).decode()
        is_json = "json" in request.headers.get("content-type", "")
        given = {**request.query_params, **(json.loads(body or "{}") if is_json else dict(parse_qsl(body)))}
        token = given.pop("token", None) or request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            answer = self.faults.pop(method, lambda call: call())(lambda: self.call(method, token, given))
        except Refused as refused:
            wait = refused.answer.pop("retry_after", None)
            return JSONResponse(refused.answer, refused.status, {"Retry-After": str(wait)} if wait else {})
        return JSONResponse(answer, headers={"X-OAuth-Scopes": ",".join(sorted(self.scopes))})

    async def _link(self, websocket):
        if (ticket := websocket.query_params.get("ticket")) not in self.tickets:
            return await websocket.close()
        self.tickets.remove(ticket)
        await websocket.accept()
        if len(self.sockets) >= MOST_SOCKETS:
            await websocket.send_json({"type": "disconnect", "reason": "too_many_websockets"})
            return await websocket.close()
        hello = {
            "type": "hello",
            "num_connections": len(self.sockets) + 1,
            "connection_info": {"app_id": APP},
        }
        await websocket.send_json(hello)
        self.sockets.append(websocket)
        with suppress(WebSocketDisconnect):
            while True:
                said = await websocket.receive_json()
                self._acks.pop(said["envelope_id"]).set_result(said.get("payload"))
        return self.sockets.remove(websocket)

    def _serve(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._server.serve([self._listening]))
