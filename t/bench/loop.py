"""The row about a task with tools, beside its five calls through proxy_pass.

The model asks for one tool, then for another, and then answers.
"""

import json

from calls import beside_proxy
from harness import Reply
from load import KEY, http_request
from rig import ANSWER, COMPLETION, KEEPALIVE, SERVER, standard_request

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}

AGENT = f"""
    {SERVER}
    a2a_default_skill support;

    a2a_skill order {{
        description "Gives the order with this id";
        pass /v1/order; body data; schema '{json.dumps(SCHEMA)}'; idempotent; internal;
    }}
    a2a_skill refund {{
        description "Refunds the order with this id";
        pass /v1/refund; body data; schema '{json.dumps(SCHEMA)}'; internal;
    }}
    a2a_skill support {{ prompt "You help the customers of a shop."; tools order refund; }}
"""


def calling(*tools):
    """A model's answer that calls these, each a name and its arguments."""
    functions = [{"name": name, "arguments": json.dumps(value)} for name, value in tools]
    calls = [{"id": f"call_{f['name']}", "type": "function", "function": f} for f in functions]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    return COMPLETION | {"choices": [choice]}


def quoted(value):
    """As JSON, in one word of nginx.conf."""
    return "'" + json.dumps(value).replace("\\", "\\\\") + "'"


# In the order of a task's calls.  The model goes on only when it has been given a tool's result.
REPLIES = {
    "first": calling(("order", {"id": 7})),
    "v1/order": {"id": 7, "item": "teapot", "price": 24},
    "second": calling(("refund", {"id": 7})),
    "v1/refund": {"receipt": 1},
    "third": COMPLETION,
}


def backend(rig):
    """Another nginx, as the model and the tools; see relay.remote() for how it reads a body."""
    rounds = "map $request_body $round { ~receipt third; ~teapot second; default first; }"
    locations = """
        default_type application/json;
        location = /v1/chat/completions {
            mirror /nothing; log_not_found off; error_page 404 = /$round;
        }
        location = /nothing { return 204; }
    """
    for path, reply in REPLIES.items():
        locations += f"location = /{path} {{ return 200 {quoted(reply)}; }}"
    return rig.lab.nginx(locations, f"{KEEPALIVE} {rounds}", log_level="notice")


def recorded_calls(rig):
    """The five requests that a task makes."""
    mock = rig.lab.mock()
    mock.queue(*map(Reply, REPLIES.values()))
    nginx = rig.agent(mock_port=mock.port, server=AGENT)

    body = json.loads(standard_request().partition(b"\r\n\r\n")[2])
    assert ANSWER in nginx.rpc(body["method"], body["params"], key=KEY).text
    nginx.stop()

    assert len(mock.requests) == len(REPLIES)
    return [http_request(request.path, request.json) for request in mock.requests]


def tasks(rig):
    """An agent, and a load of whole tasks for it."""
    nginx = rig.agent(mock_port=backend(rig).port, server=AGENT)
    return nginx, rig.standard_load(nginx)


def tools(rig):
    """a task of three rounds and two tool calls"""
    calls = recorded_calls(rig)
    nginx, load = tasks(rig)
    (proxy,), (own,) = rig.compare(
        (rig.load(nginx, calls, "{"), nginx.workers()),
        (load, nginx.workers()),
    )
    row = beside_proxy("Three rounds and two tool calls", own, proxy * len(calls), 2.5)
    row.against = "5 × `proxy_pass`"
    yield row
