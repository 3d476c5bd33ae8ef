"""An agent that serves MCP, and what its service can answer."""

import json

from harness import Reply, sse
from harness.skills import V1, state, status_item

ORDER = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "shop": {"type": "string", "x-mcp-header": "Shop"}},
    "required": ["id"],
}


def agent(service, more=""):
    return f"""
        a2a on;
        a2a_mcp on;
        a2a_builtin_skills list-capabilities;
        a2a_key ann ann-secret;
        a2a_key bob bob-secret;
        a2a_key root root-secret scope=manage;
        a2a_skill work {{ name Work; description "Does work"; pass {service.url}/work; }}
        a2a_skill order {{ pass {service.url}/order; schema '{json.dumps(ORDER)}'; idempotent; }}
        {more}
    """


def items(*pieces):
    """A service's stream, of items and gates."""
    chunks = [sse(piece) if isinstance(piece, dict) else piece for piece in pieces]
    return Reply(type="text/event-stream", chunks=chunks)


def asks(text, *data):
    item = status_item("input_required", text)
    item["statusUpdate"]["status"]["message"]["parts"] += [{"data": value} for value in data]
    return items(item)


def asks_approval(*ids, by="caller"):
    tools = [{"id": id, "name": "refund", "args": {"order": id}} for id in ids]
    return asks("May I?", {"type": "tool_approval_request", "tools": tools, "by": by})


def accept(**content):
    return {"action": "accept", "content": content}


def texts(result):
    return [block["text"] for block in result["content"]]


def sent_parts(request):
    return request.json["message"]["parts"]


def task_state(nginx, request):
    """The state of the task that made this request of the service."""
    path = f"/a2a/tasks/{request.headers['X-A2A-Task-Id']}"
    return state(nginx.get(path, key="root-secret", headers=V1).json)
