"""Serves agents with the a2a-sdk that is installed, 0.3 or 1.x; ../agents.py drives it."""

import asyncio
import json
from importlib.metadata import version
from typing import Any

import httpx
from a2a import types
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from google.protobuf.json_format import MessageToDict, ParseDict
from serve import serve
from starlette.applications import Starlette

V1 = version("a2a-sdk").startswith("1.")

http = httpx.AsyncClient(
    trust_env=False, timeout=None, limits=httpx.Limits(max_keepalive_connections=0)
)


def parse(item: dict[str, Any]) -> Any:
    if not V1:
        return types.SendStreamingMessageSuccessResponse(result=item).result
    response = ParseDict(item, types.StreamResponse())
    return getattr(response, response.WhichOneof("payload"))


def plain(value: Any) -> Any:
    if value is None:
        return None
    return MessageToDict(value) if V1 else value.model_dump(mode="json", exclude_none=True)


class Executor(AgentExecutor):
    def __init__(self, script: str) -> None:
        self.script = script

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        # 1.x has no way to activate one.
        for uri in () if V1 else context.requested_extensions:
            context.add_activated_extension(uri)
        await self.follow("execute", context, event_queue)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await self.follow("cancel", context, event_queue)

    async def follow(self, operation: str, context: RequestContext, queue: EventQueue) -> None:
        turn = {
            "taskId": context.task_id,
            "contextId": context.context_id,
            "task": plain(context.current_task),
            "message": plain(context.message),
            "metadata": context.metadata,
            "extensions": sorted(context.requested_extensions),
        }
        async with http.stream("POST", f"{self.script}/{operation}", json=turn) as reply:
            async for line in reply.aiter_lines():
                await queue.enqueue_event(parse(json.loads(line)))


def build_03(binding: str, card: dict[str, Any], script: str) -> Starlette:
    from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication

    parts = types.AgentCard(**card), DefaultRequestHandler(Executor(script), InMemoryTaskStore())
    if binding == "JSONRPC":
        return A2AStarletteApplication(*parts).build()
    return A2ARESTFastAPIApplication(*parts).build()


def build_10(binding: str, card: dict[str, Any], script: str) -> Starlette:
    from a2a.server import routes

    parsed = ParseDict(card, types.AgentCard())
    handler = DefaultRequestHandler(Executor(script), InMemoryTaskStore(), parsed)
    if binding == "JSONRPC":
        calls = routes.create_jsonrpc_routes(handler, "/rpc")
    else:
        calls = routes.create_rest_routes(handler, path_prefix="/rest")
    return Starlette(routes=[*routes.create_agent_card_routes(parsed), *calls])


asyncio.run(serve(build_10 if V1 else build_03))
