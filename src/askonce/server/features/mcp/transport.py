"""The tools on the official MCP library: stateless, so any server of a cluster can take any call."""

import inspect
from typing import Any, get_type_hints

import msgspec
from starlette.types import Receive, Scope, Send

from askonce.extras import needs_extra
from askonce.protocol.decoding import convert
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.version import VERSION
from askonce.server.features.mcp.tools import TOOLS
from askonce.server.http.endpoint import as_refusal

with needs_extra("mcp", "MCP"):
    from mcp import types
    from mcp.server import Server, ServerRequestContext
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

_INSTRUCTIONS = (
    "Get a person's approval before an action that is costly or hard to undo: ask, wait until it is no "
    "longer pending, take_execution, do the work, report_outcome. Every result says what to do next."
)
_ARGUMENTS = {name: get_type_hints(tool)["arguments"] for name, tool in TOOLS.items()}


async def serve(scope: Scope, receive: Receive, send: Send) -> None:
    server: Server[Any] = Server(
        "askonce", version=VERSION, instructions=_INSTRUCTIONS, on_list_tools=_list, on_call_tool=_call
    )
    # No Host check against DNS rebinding: the endpoint has checked the Origin, and the key.
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)


async def _list(call: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[_describe(name) for name in TOOLS])


async def _call(
    call: ServerRequestContext[Any, Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    result: object
    try:
        if params.name not in TOOLS or call.request is None:
            raise Refusal(Code.NOT_FOUND, f"There is no such tool. The tools are: {', '.join(TOOLS)}.")
        arguments = convert(params.arguments or {}, _ARGUMENTS[params.name])
        result, failed = await TOOLS[params.name](call.request.scope["askonce"], arguments), False
    except Exception as error:
        result, failed = as_refusal(error).body(), True
    text = types.TextContent(type="text", text=msgspec.json.encode(result).decode())
    return types.CallToolResult(
        content=[text], structured_content=msgspec.to_builtins(result), is_error=failed
    )


def _describe(name: str) -> types.Tool:
    # MCP wants the object itself at the top of the schema, not a reference to it.
    definitions = msgspec.json.schema(_ARGUMENTS[name])["$defs"]
    schema = definitions.pop(_ARGUMENTS[name].__name__)
    return types.Tool(
        name=name,
        description=" ".join((inspect.getdoc(TOOLS[name]) or "").split()),
        input_schema=schema | {"$defs": definitions} if definitions else schema,
        annotations=types.ToolAnnotations(
            read_only_hint=name == "wait", idempotent_hint=name != "take_execution", open_world_hint=False
        ),
    )
