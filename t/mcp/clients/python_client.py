"""Runs commands through the mcp package that is installed, 1.x or 2.x.

Each line of input is a command, and each line of output what the SDK made of it.
A command with "url" connects anew; any other lists the tools or calls one.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.metadata import version
from typing import Any

import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client

Json = dict[str, Any]

OLD = version("mcp").startswith("1.")

httpx = import_module("httpx" if OLD else "httpx2")

answers: list[Json] = []
forms: list[Json] = []


def plain(model: Any) -> Json:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))


async def elicit(_: Any, params: Any) -> Any:
    forms.append(plain(params))
    return types.ElicitResult(**answers.pop(0))


@asynccontextmanager
async def connect(command: Json) -> AsyncIterator[tuple[Any, str]]:
    headers = {"Authorization": f"Bearer {command['key']}"}
    callback = elicit if command["elicits"] else None

    # Certificates are slow to load, and the tests use no TLS.
    async with httpx.AsyncClient(headers=headers, timeout=30, verify=False) as http:
        transport = streamable_http_client(command["url"], http_client=http)
        if OLD:
            async with (
                transport as (read, write, _),
                mcp.ClientSession(read, write, elicitation_callback=callback) as session,
            ):
                yield session, (await session.initialize()).protocolVersion
        else:
            async with mcp.Client(transport, elicitation_callback=callback) as client:
                yield client, client.protocol_version


async def call(client: Any, command: Json) -> Json:
    progress: list[Json] = []
    answers[:] = command["answers"]
    forms.clear()

    async def on_progress(count: float, _: float | None, message: str | None) -> None:
        progress.append({"progress": count, "message": message})
        if message and message == command["cancelAt"]:
            if OLD:
                # This SDK leaves the notification to its user, and hides the id.
                params = types.CancelledNotificationParams(requestId=client._request_id - 1)
                notice = types.CancelledNotification(params=params)
                await client.send_notification(types.ClientNotification(notice))
            task.cancel()

    task = asyncio.create_task(
        client.call_tool(command["name"], command["arguments"], progress_callback=on_progress)
    )
    try:
        return {"result": plain(await task), "progress": progress, "forms": forms}
    except asyncio.CancelledError:
        return {"canceled": True}


async def run(client: Any, command: Json) -> Json:
    try:
        return (
            await call(client, command) if "name" in command else plain(await client.list_tools())
        )
    except Exception as error:
        return {"code": getattr(getattr(error, "error", None), "code", None), "error": repr(error)}


async def read_command() -> Json:
    return dict(json.loads(await asyncio.to_thread(sys.stdin.readline) or "{}"))


async def main() -> None:
    command = await read_command()
    while command:
        async with connect(command) as (client, revision):
            print(json.dumps({"revision": revision}), flush=True)
            while (command := await read_command()) and "url" not in command:
                print(json.dumps(await run(client, command)), flush=True)


asyncio.run(main())
