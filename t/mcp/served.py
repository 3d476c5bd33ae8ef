"""An agent that serves MCP, what its service can answer, and clients without an SDK."""

import json

from harness import Reply, sse
from harness.skills import V1, state, status_item

PATH = "/a2a/mcp"
META = "io.modelcontextprotocol/"
ACCEPT = {"Accept": "application/json, text/event-stream"}
REPLY_TO = r'"a2a_reply_to": "(.*?)"'
FORMS = {"elicitation": {}}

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


def modern_call(name="work", arguments=None, forms=FORMS, **params):
    """The params and headers of a call."""
    meta = {f"{META}protocolVersion": "2026-07-28", f"{META}clientCapabilities": forms}
    params["_meta"] = meta | params.get("_meta", {})
    params |= {"name": name, "arguments": {"message": "go"} if arguments is None else arguments}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}
    return params, headers


def modern(nginx, *call, key="ann-secret", **options):
    """The stream of a call's reply."""
    params, headers = modern_call(*call, **options)
    return nginx.rpc_stream("tools/call", params, path=PATH, key=key, headers=ACCEPT | headers)


def retry(nginx, asked, response, **options):
    responses = {"answer": response} if response else {}
    return modern(nginx, requestState=asked["requestState"], inputResponses=responses, **options)


def result(stream):
    if stream.headers.get_content_type() == "application/json":
        return stream.response().result
    return list(stream)[-1].json["result"]


def form(asked):
    assert asked["resultType"] == "input_required", asked
    return asked["inputRequests"]["answer"]["params"]["message"]


class Session:
    """A legacy client, each of whose requests may go to another server."""

    def __init__(self, nginx, key="ann-secret"):
        params = {"protocolVersion": "2025-11-25", "capabilities": FORMS}
        reply = nginx.rpc("initialize", params, path=PATH, key=key)
        self.key = key
        self.headers = ACCEPT | {
            "MCP-Protocol-Version": reply.result["protocolVersion"],
            "Mcp-Session-Id": reply.headers["Mcp-Session-Id"],
        }

    def call(self, nginx, id=1, name="work", **params):
        params = {"name": name, "arguments": {"message": "go"}} | params
        return nginx.rpc_stream("tools/call", params, id, PATH, key=self.key, headers=self.headers)

    def post(self, nginx, key=None, **message):
        body = {"jsonrpc": "2.0"} | message
        return nginx.post(PATH, body, key=key or self.key, headers=self.headers).status

    def cancel(self, nginx, id=1, key=None):
        return self.post(nginx, key, method="notifications/cancelled", params={"requestId": id})
