"""Usage: sdk_server.py PROVIDER_URL KEY PORT

An agent on the official Python SDK that checks a key, keeps its tasks in
memory and asks a provider for each answer.
"""

import sys
from functools import cache

import aiohttp
import uvicorn
from a2a.helpers.proto_helpers import new_task, new_text_artifact
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, TaskState
from starlette.applications import Starlette
from starlette.responses import Response

provider_url, key, port = sys.argv[1:]
session = cache(aiohttp.ClientSession)


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        ids = context.task_id, context.context_id
        task = new_task(*ids, TaskState.TASK_STATE_WORKING, history=[context.message])
        await event_queue.enqueue_event(task)

        messages = [{"role": "user", "content": context.get_user_input()}]
        async with session().post(provider_url, json={"model": "auto", "messages": messages}) as r:
            answer = (await r.json())["choices"][0]["message"]["content"]

        updater = TaskUpdater(event_queue, *ids)
        await updater.add_artifact(list(new_text_artifact("answer", answer).parts))
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), AgentCard(name="bench"))
agent = Starlette(routes=create_jsonrpc_routes(handler, "/a2a"))


async def app(scope, receive, send):
    allowed = (b"authorization", f"Bearer {key}".encode()) in scope["headers"]
    await (agent if allowed else Response(status_code=401))(scope, receive, send)


uvicorn.run(app, host="127.0.0.1", port=int(port), lifespan="off", log_level="warning")
