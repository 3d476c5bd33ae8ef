"""A strict MCP server of either kind whose faults are scripted, and an agent that uses such tools."""

import base64
import json
import uuid
from collections import defaultdict, deque

from harness import Reply
from harness.skills import send, state
from routing import providers
from tool_models import Call, Model, calls
from tooled import results

MODERN, LEGACY = "2026-07-28", "2025-11-25"
META = "io.modelcontextprotocol/"
OBJECT = {"type": "object"}


def text(words, **more):
    return {"content": [{"type": "text", "text": words}]} | more


def answer(request, result):
    return {"jsonrpc": "2.0", "id": request.json["id"], "result": result}


def error(code, message, id=None, **more):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message} | more}


def event(message="", id=None):
    data = json.dumps(message) if message else ""
    return (f"id: {id}\n" if id else "") + f"event: message\ndata: {data}\n\n"


def stream(*pieces, **more):
    return Reply(chunks=pieces, type="text/event-stream", **more)


def decoded(value):
    if value and value.startswith("=?base64?") and value.endswith("?="):
        return base64.b64decode(value[9:-2], validate=True).decode()
    return value


class Scripted:
    """A handler for a mock.  will(METHOD, STEP) answers the next such request that is in order.

    A step is a result, a Reply, or a function from the request to either.  METHOD may be GET or
    DELETE, and is "response" for an answer to the server.  What is out of order is refused, and
    noted in .refused unless a client cannot know better.
    """

    def __init__(self, revision, sessions=True):
        self.revision, self.has_sessions = revision, sessions
        self.tools = [{"name": "do", "inputSchema": OBJECT}]
        self.page, self.ttl = 100, 3600_000
        self.sessions = {}  # whether each has been confirmed
        self.unknown_session = Reply(error(-32001, "Session not found"), 404)
        self.requests, self.accepted, self.refused = [], defaultdict(list), []
        self._steps = defaultdict(deque)

    def will(self, method, *steps):
        self._steps[method].extend(steps)

    @property
    def calls(self):
        return self.accepted["tools/call"]

    def __call__(self, request):
        is_post = request.method == "POST"
        method = request.json.get("method", "response") if is_post else request.method
        request.session = request.headers["Mcp-Session-Id"]
        self.requests.append(method)
        try:
            accept = request.headers["Accept"]
            assert "application/json" in accept and "text/event-stream" in accept
            if is_post:
                assert request.headers["Content-Type"] == "application/json"
                assert request.json["jsonrpc"] == "2.0"
            check = self._check_modern if self.revision == MODERN else self._check_legacy
            if refusal := check(method, request):
                return refusal
        except (AssertionError, KeyError) as fault:
            self.refused.append((request, fault))
            return Reply(error(-32600, "Invalid request"), 400)

        self.accepted[method].append(request)
        step = (
            self._steps[method].popleft() if self._steps[method] else self._usual(method, request)
        )
        step = step(request) if callable(step) else step
        return Reply(answer(request, step)) if isinstance(step, dict) else step

    def _check_modern(self, method, request):
        if request.method != "POST":
            return Reply(status=405)
        if request.headers["MCP-Protocol-Version"] != MODERN:
            data = {"supported": [MODERN], "requested": LEGACY}
            return Reply(error(-32022, "Unsupported", request.json.get("id"), data=data), 400)
        params = request.json["params"]
        assert params["_meta"][META + "protocolVersion"] == MODERN
        assert params["_meta"][META + "clientCapabilities"] == {"elicitation": {"form": {}}}
        assert request.headers["Mcp-Method"] == method and request.session is None
        assert decoded(request.headers["Mcp-Name"]) == params.get("name")

    def _check_legacy(self, method, request):
        version = request.headers["MCP-Protocol-Version"]
        if method == "initialize":
            params = request.json["params"]
            assert request.session is None and params["protocolVersion"] == LEGACY
            assert params["capabilities"] == {} and params["clientInfo"]["version"]
        elif version == MODERN or (self.has_sessions and request.session is None):
            return Reply(error(-32600, "Bad Request: Missing session ID", "server-error"), 400)
        elif self.has_sessions and request.session not in self.sessions:
            return self.unknown_session
        else:
            assert version == self.revision or (method == "DELETE" and version is None)
            if method == "notifications/initialized":
                assert "id" not in request.json
                self.sessions[request.session] = True
            assert not self.has_sessions or method == "DELETE" or self.sessions[request.session]

    def _usual(self, method, request):
        if method == "server/discover":
            return {"supportedVersions": [MODERN], "capabilities": {"tools": {}}}
        if method == "initialize":
            session = uuid.uuid4().hex if self.has_sessions else None
            self.sessions[session] = False
            result = {"protocolVersion": self.revision, "capabilities": {"tools": {}}}
            return Reply(answer(request, result), headers={"Mcp-Session-Id": session})
        if method == "tools/list":
            # The second page's cursor is the empty string.
            cursor = request.json["params"].get("cursor")
            number = 0 if cursor is None else len(cursor) + 1
            result = {"tools": self.tools[number * self.page :][: self.page]}
            if (number + 1) * self.page < len(self.tools):
                result["nextCursor"] = '"' * number
            return result | ({"ttlMs": self.ttl} if self.revision == MODERN else {})
        if method == "tools/call":
            return text("done")
        if method == "DELETE":
            del self.sessions[request.session]
        return Reply(status=405 if method == "GET" else 202)


class Agent:
    """Has a skill for each server, by the same name, with all of its tools.

    The model calls what the message lists, and answers with the results.
    """

    def __init__(self, lab, servers, head="", tools=None, http="", **settings):
        self.model = Model("anthropic", self._step)
        llm = lab.mock(self.model)
        listed = {name: f"{name}/*" for name in servers} | (tools or {})
        skills = "".join(
            f"a2a_skill {id} {{ prompt p; tools {it}; }}\n" for id, it in listed.items()
        )
        http += providers(llm, p=f"{self.model.conf} model m;")
        http += "".join(f"a2a_mcp_server {name} {{ {it} }}\n" for name, it in servers.items())
        head = head or "a2a_require_key off;"
        self.ng = lab.nginx(f"a2a on; a2a_default_model p/m; {head}\n{skills}", http, **settings)

    @staticmethod
    def _step(history):
        rounds = json.loads(history.question)
        if len(history.rounds) == len(rounds):
            return results(history) or "nothing"
        return calls(
            *(
                Call(next((name for name in history.tools if name.endswith(tool)), tool), arguments)
                for tool, arguments in rounds[len(history.rounds)]
            )
        )

    def run(self, skill, *rounds, **fields):
        """Each round is a list of tools, each with its arguments."""
        task = send(self.ng, skill, json.dumps(rounds), **fields)
        assert self.model.refused == []
        return task

    def call(self, skill, tool="do", arguments=None, **fields):
        return self.run(skill, [(tool, arguments or {})], **fields)

    def begin(self, *args, **fields):
        return self.call(*args, configuration={"returnImmediately": True}, **fields)

    def reply(self, skill, task, parts, **fields):
        return send(self.ng, skill, parts, taskId=task["id"], **fields)

    def offered(self, skill):
        """The tools that the model of a new task is given."""
        assert said(self.run(skill)) == "nothing"
        return self.model.seen[-1].tools


def said(task):
    assert state(task) == "completed", task["status"]
    return "".join(part["text"] for part in task["artifacts"][-1]["parts"])


def cause(task):
    assert state(task) == "failed", task
    return task["status"]["message"]["parts"][0]["text"]
