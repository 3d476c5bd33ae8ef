"""Serves an ASGI application for each line of input, and prints its port."""

import asyncio
import json
import socket
import sys
from collections.abc import Callable
from typing import Any

import uvicorn


async def serve(build: Callable[..., Any]) -> None:
    running = []
    while line := await asyncio.to_thread(sys.stdin.readline):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A kept connection that the server closes could race with a request on it.
        config = uvicorn.Config(
            build(**json.loads(line)), log_level="warning", ws="none", timeout_keep_alive=600
        )
        running.append(asyncio.create_task(uvicorn.Server(config).serve([listener])))
        print(listener.getsockname()[1], flush=True)
