"""Runs calls through the a2a-sdk that is installed, 0.3 or 1.x.

Each line of input is a call. Its results, as the SDK has understood them, go
out one a line, and then {"end": true} or {"error": ...}.
"""

import asyncio
import json
import sys
from importlib.metadata import version

import httpx
import jwt
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict

V1 = version("a2a-sdk").startswith("1.")

# The client's method and the type of its argument.
OPERATIONS_03 = {
    "get": ("get_task", "TaskQueryParams"),
    "cancel": ("cancel_task", "TaskIdParams"),
    "subscribe": ("resubscribe", "TaskIdParams"),
    "set_hook": ("set_task_callback", "TaskPushNotificationConfig"),
    "get_hook": ("get_task_callback", "GetTaskPushNotificationConfigParams"),
}

OPERATIONS_10 = {
    "send": ("send_message", "SendMessageRequest"),
    "stream": ("send_message", "SendMessageRequest"),
    "get": ("get_task", "GetTaskRequest"),
    "list": ("list_tasks", "ListTasksRequest"),
    "cancel": ("cancel_task", "CancelTaskRequest"),
    "subscribe": ("subscribe", "SubscribeToTaskRequest"),
    "set_hook": ("create_task_push_notification_config", "TaskPushNotificationConfig"),
    "get_hook": ("get_task_push_notification_config", "GetTaskPushNotificationConfigRequest"),
    "list_hooks": (
        "list_task_push_notification_configs",
        "ListTaskPushNotificationConfigsRequest",
    ),
    "delete_hook": (
        "delete_task_push_notification_config",
        "DeleteTaskPushNotificationConfigRequest",
    ),
}


def say(**line):
    print(json.dumps(line), flush=True)


def without_defaults(value):
    """On HTTP+JSON, 0.3 fills in absent members with protobuf's empty values."""
    if isinstance(value, list):
        return [without_defaults(each) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("messageId") == "":
        return {}
    members = {key: without_defaults(member) for key, member in value.items()}
    return {key: member for key, member in members.items() if member not in ("", [], {})}


def plain(value):
    if isinstance(value, tuple):
        task, update = value
        value = update or task
    if value is None:
        return None
    if V1:
        return MessageToDict(value)
    return without_defaults(value.model_dump(mode="json", exclude_none=True))


def start(card, http, operation, binding, params):
    streaming = operation != "send"
    if V1:
        config = ClientConfig(streaming, httpx_client=http, supported_protocol_bindings=[binding])
        method, type = OPERATIONS_10[operation]
        client = ClientFactory(config).create(card)
        return getattr(client, method)(ParseDict(params, getattr(types, type)()))

    config = ClientConfig(streaming, httpx_client=http, supported_transports=[binding])
    client = ClientFactory(config).create(card)
    if operation in ("send", "stream"):
        send = types.MessageSendParams(**params)
        return client.send_message(
            send.message, configuration=send.configuration, request_metadata=send.metadata
        )
    method, type = OPERATIONS_03[operation]
    return getattr(client, method)(getattr(types, type)(**params))


async def run(http, url, key, binding, operation, params):
    http.headers["Authorization"] = f"Bearer {key}"
    card = await A2ACardResolver(http, url).get_agent_card()
    if operation == "discover":
        if params:
            keys = jwt.PyJWKSet.from_dict(params)
            create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])(card)
        say(result=plain(card))
        return
    results = start(card, http, operation, binding, params)
    if hasattr(results, "__aiter__"):
        async for result in results:
            say(result=plain(result))
    else:
        say(result=plain(await results))


async def main():
    # The agent closes idle connections when a test ends.
    limits = httpx.Limits(max_keepalive_connections=0)
    async with httpx.AsyncClient(trust_env=False, timeout=60, limits=limits) as http:
        for line in sys.stdin:
            try:
                await run(http, **json.loads(line))
                say(end=True)
            except Exception as error:
                say(error=repr(error))


asyncio.run(main())
