"""The same tools on either release of the official Python package, as js_server.cjs has them."""

import asyncio
import importlib
from importlib.metadata import version
from typing import Annotated, Any

import anyio
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.types import CallToolResult
from pydantic import BaseModel, Field
from serve import serve

OLD = version("mcp").startswith("1.")
sdk: Any = importlib.import_module("mcp.server.fastmcp" if OLD else "mcp.server.mcpserver")


class Sum(BaseModel):
    sum: int


class Name(BaseModel):
    name: str


class Events(EventStore):
    def __init__(self) -> None:
        self.events: list[tuple[str, Any]] = []

    async def store_event(self, stream_id: str, message: Any) -> str:
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id: str, send_callback: Any) -> str:
        last = int(last_event_id)
        wanted = self.events[last - 1][0]
        for number, (stream, message) in enumerate(self.events[last:], last + 1):
            if stream == wanted and message:
                await send_callback(EventMessage(message, str(number)))
        return wanted


def build(json: bool = False, stateless: bool = False, resumable: bool = False) -> Any:
    options: dict[str, Any] = {"json_response": json, "stateless_http": stateless}
    if resumable:
        options |= {"event_store": Events(), "retry_interval": 50}
    if OLD:
        server = sdk.FastMCP("wiki", log_level="WARNING", **options)
    else:
        server = sdk.MCPServer("wiki", log_level="WARNING")
    happened: list[str] = []

    @server.tool(description="Adds.")
    def add(a: int, b: int) -> Sum:
        return Sum(sum=a + b)

    @server.tool()
    def echo(text: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Text"})]) -> str:
        return text

    @server.tool()
    def give(result: dict[str, Any]) -> CallToolResult:
        return CallToolResult.model_validate(result)

    @server.tool()
    async def hang() -> str:
        happened.append("began")
        try:
            await anyio.sleep_forever()
        finally:
            happened.append("stopped")
        return ""

    @server.tool()
    def history() -> str:
        return "-" + " ".join(happened)

    if OLD:

        @server.tool()
        async def detach(ctx: sdk.Context) -> str:
            happened.append("detached")
            await ctx.close_sse_stream()
            return "resumed"

        @server.tool()
        def session(ctx: sdk.Context) -> str:
            return str(ctx.request_context.request.headers["mcp-session-id"])

        return server.streamable_http_app()

    def who() -> Any:
        return sdk.Elicit("Who?", Name)

    @server.tool()
    def greet(person: Annotated[Name, sdk.Resolve(who)]) -> str:
        return f"Hello, {person.name}"

    return server.streamable_http_app(**options)


asyncio.run(serve(build))
