"""Real nginx and Redis servers, mock upstreams and a client, for the scenarios."""

from .client import Client, Event, Response, Stream
from .lab import Lab
from .mock import CUT, Gate, Mock, Raw, Reply, Request
from .nginx import MODULE, NGINX, SANITIZED, Nginx
from .openai import chat, chat_chunk, chat_error, chat_json, chat_sse, echo, sse
from .redis import Redis, RedisError
from .util import ROOT, TIMEOUT, free_port, wait_for

__all__ = [
    "CUT",
    "MODULE",
    "NGINX",
    "ROOT",
    "SANITIZED",
    "TIMEOUT",
    "Client",
    "Event",
    "Gate",
    "Lab",
    "Mock",
    "Nginx",
    "Raw",
    "Redis",
    "RedisError",
    "Reply",
    "Request",
    "Response",
    "Stream",
    "chat",
    "chat_chunk",
    "chat_error",
    "chat_json",
    "chat_sse",
    "echo",
    "free_port",
    "sse",
    "wait_for",
]
