"""An agent with providers and keys, for the management, metrics and dashboard tests."""

import json
import re
from pathlib import Path

import jsonschema
import yaml

from harness import Reply, chat, chat_error

DOCS = Path(__file__).parents[2] / "docs"
OPENAPI = yaml.safe_load((DOCS / "openapi.yaml").read_text())

KEYS = """
    a2a_key ops ops-secret scope=manage;
    a2a_key viewer viewer-secret scope=read;
    a2a_key alice alice-secret;
    a2a_key bob bob-secret;
"""

# What one answer from acme/small costs: 1,000 tokens in at $2 and 500 out at $8 a million.
ANSWER_COST = 0.006


def providers(mock):
    """acme answers, flaky never does, and nobody knows what plain charges."""
    mock.on("/acme", chat("Four", ".", usage=(1000, 500)))
    mock.on("/plain", chat("Free?", usage=(10, 5)))
    mock.on("/flaky", chat_error(500, "It broke", "server_error"))
    return f"""
        a2a_provider acme {{
            url {mock.url}/acme/v1; key provider-secret;
            model small input=2 output=8 context=8000;
            quota requests=1000 per=1h;
        }}
        a2a_provider flaky {{
            url {mock.url}/flaky/v1; model big input=10 output=30;
            breaker failures=2 open=1h;
        }}
        a2a_provider plain {{ url {mock.url}/plain/v1; model any; }}
        a2a_combo sturdy flaky/big acme/small;
    """


def notes(mock):
    mock.on("/notes", Reply("Noted."))
    return f"a2a_skill take-notes {{ pass {mock.url}/notes; }}"


def obedient(request):
    """A model that makes the calls that its prompt lists, one a round, and then says "Done."."""
    messages = request.json["messages"]
    start = max(n for n, message in enumerate(messages) if message["role"] == "user")
    made = sum(message["role"] == "tool" for message in messages[start:])
    plan = json.loads(messages[start]["content"])
    if made == len(plan):
        return chat("Done.")

    name, args = plan[made]
    function = {"name": name, "arguments": json.dumps(args)}
    calls = [{"id": f"call_{made}", "type": "function", "function": function}]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    return Reply({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})


def shop(mock, approve="refund"):
    """The skill "support", on an obedient model; its tool "clerk" has a tool itself."""
    mock.on("/shop/v1", obedient)
    mock.on("/order", lambda request: Reply(f"Found: {request.json['item']}"))
    mock.on("/refund", Reply("Paid back."))
    return f"""
        a2a_gateway {mock.url}/shop/v1 key=shop-secret auth=key;
        a2a_default_model any;
        a2a_default_skill support;
        a2a_skill order {{ pass {mock.url}/order; body data; internal; }}
        a2a_skill refund {{ pass {mock.url}/refund; body data; internal; }}
        a2a_skill clerk {{ prompt Look.; tools order; internal; }}
        a2a_skill support {{ prompt Help.; tools order refund clerk; approve {approve}; }}
    """


def plan(*calls):
    return json.dumps(calls)


def refunds(mock):
    return [request.json for request in mock.requests if request.path == "/refund"]


def prompt(text="2+2?", model="acme/small", skill="smart-routing"):
    messages = [{"role": "user", "content": text}]
    return {"skill": skill, "messages": messages, "metadata": {"model": model}}


def status_reply(state, text="Because.", **update):
    """What a service answers to put its task in a state."""
    message = {"role": "ROLE_AGENT", "parts": [{"text": text}]}
    update["status"] = {"state": f"TASK_STATE_{state}", "message": message}
    return Reply({"statusUpdate": update}, type="application/a2a+json")


def send(nginx, key="alice-secret", path=None, **what):
    """Runs a task to its end, whichever that is, and returns its id."""
    where = {"path": path} if path else {}
    stream = nginx.rpc_stream("message/stream", prompt(**what), key=key, **where)
    return list(stream)[-1].json["params"]["task"]["id"]


class Api:
    """A client of the management API that holds every reply against openapi.yaml."""

    def __init__(self, nginx, base="/api/a2a", key="ops-secret"):
        self.nginx, self.base, self.key = nginx, base, key

    def using(self, key):
        return Api(self.nginx, self.base, key)

    def request(self, method, target, status=200, body=None):
        reply = self.nginx.request(method, self.base + target, body, key=self.key)
        assert reply.status == status, reply.text
        assert reply.headers["Cache-Control"] == "no-store"

        responses = operation(method, target)["responses"]
        described = responses.get(str(status)) or responses["default"]
        if "$ref" in described:
            described = OPENAPI["components"]["responses"][described["$ref"].split("/")[-1]]
        assert all(reply.headers[name] for name in described.get("headers", ()))

        media = reply.headers["Content-Type"].split(";")[0]
        schema = described["content"][media]["schema"] | {"components": OPENAPI["components"]}
        value = reply.json if media == "application/json" else reply.text
        jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).validate(
            value
        )
        return value

    def get(self, target, status=200):
        return self.request("GET", target, status)

    def post(self, target, status=200, body=b""):
        return self.request("POST", target, status, body)

    def ids(self, target):
        return [task["id"] for task in self.get(target)["tasks"]]


def operation(method, target):
    path = target.split("?")[0].removesuffix("/")
    paths = OPENAPI["paths"]
    template = path if path in paths else re.sub(r"^/tasks/[^/]+", "/tasks/{id}", path)
    return paths[template][method.lower()]
