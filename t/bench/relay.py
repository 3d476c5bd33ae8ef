"""The rows about a2a_pass, beside proxy_pass to the same agent.

Both get the same requests.  The agent speaks A2A 1.0 on JSON-RPC and streams.  As on the SDKs'
servers, each task has ids of its own and the message in its history.
"""

import json
import uuid
from contextlib import closing
from functools import partial

from calls import beside_proxy
from load import KEY, encode, interleave
from prose import QUESTION
from report import PLAIN_NGINX, Row
from rig import ANSWER, KEEPALIVE, standard_request
from streams import PacedMock, chunk_cost, standard_text, token

CARD = {
    "name": "Bench",
    "description": "Answers at once.",
    "version": "1",
    "supportedInterfaces": [
        {"url": "http://mock/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    ],
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "answer", "name": "Answer", "description": "Answers.", "tags": ["bench"]}],
}

FRONT = f"""
    a2a on;
    a2a_key bench {KEY};
    a2a_task_retention 1h;

    proxy_http_version 1.1;
    proxy_set_header Connection "";

    location = /proxied {{ proxy_pass http://mock/rpc; }}
    location = /unbuffered {{ proxy_pass http://mock/rpc; proxy_buffering off; }}
"""


class Task:
    """What the agent says of one task."""

    def __init__(self, call_id, task_id, context_id, message):
        self._call_id = call_id
        self._ids = {"taskId": task_id, "contextId": context_id}
        self._task = {"id": task_id, "contextId": context_id, "history": [message | self._ids]}

    def reply(self, **result):
        return encode({"jsonrpc": "2.0", "id": self._call_id, "result": result})

    def event(self, **result):
        return b"data: %s\n\n" % self.reply(**result)

    def whole(self, text):
        done = {"status": status("COMPLETED"), "artifacts": [artifact(text)]}
        return self.reply(task=self._task | done)

    def begun(self):
        return self.event(task=self._task | {"status": status("WORKING")})

    def said(self, text, **members):
        return self.event(artifactUpdate=self._ids | {"artifact": artifact(text)} | members)

    def completed(self):
        return self.event(statusUpdate=self._ids | {"status": status("COMPLETED")})


def status(state):
    return {"state": f"TASK_STATE_{state}", "timestamp": "2026-01-01T00:00:00.000Z"}


def artifact(text):
    return {"artifactId": "answer", "parts": [{"text": text}]}


def remote(rig):
    """Another nginx, which fills in its answer from the request's body."""
    message = {"messageId": "$message", "role": "ROLE_USER", "parts": [{"text": "$text"}]}
    task = Task("$call", "$request_id", "$context", message)
    whole, events = (
        data.decode().replace('"$call"', "$call")
        for data in (
            task.whole(ANSWER),
            task.begun() + task.said(ANSWER, lastChunk=True) + task.completed(),
        )
    )
    maps = r"""
        map $request_body $call     { '~"id":("[^"]*"|\d+)' $1; }
        map $request_body $message  { '~"messageId":"([^"]*)"' $1; }
        map $request_body $context  { '~"contextId":"([^"]*)"' $1; default c$request_id; }
        map $request_body $text     { '~"text":"((?:[^"\x5c]++|\x5c.)*)"' $1; }
        map $request_body $answer   { '~"method":"SendMessage"' whole;
                                      '~"method":"SendStreamingMessage"' events; }
    """
    # "return" comes before the body is read, but a missing file after the mirror has read it.
    locations = f"""
        default_type application/json;
        location = /.well-known/agent-card.json {{ return 200 '{json.dumps(CARD)}'; }}
        location = /rpc {{ mirror /nothing; log_not_found off; error_page 404 = /$answer; }}
        location = /nothing {{ return 204; }}
        location = /whole {{ return 200 '{whole}'; }}
        location = /events {{ default_type text/event-stream; return 200 '{events}'; }}
    """
    return rig.lab.nginx(locations, f"{KEEPALIVE} {maps}", log_level="notice")


def front(rig, mock_port, **settings):
    server = f"a2a_pass http://127.0.0.1:{mock_port}; {FRONT}"
    return rig.agent(mock_port=mock_port, server=server, **settings)


def load(rig, nginx, method, path="/a2a"):
    wanted = ANSWER, QUESTION, '"TASK_STATE_COMPLETED"'
    return rig.load(nginx, [standard_request(method, path=path)], *wanted)


def relay(rig):
    """a send of 300 B through a2a_pass, whole and as a stream"""
    nginx = front(rig, remote(rig).port)
    for method, work in ("SendMessage", ""), ("SendStreamingMessage", ", as a stream"):
        (proxy,), (own,) = rig.compare(
            (load(rig, nginx, method, "/proxied"), nginx.workers()),
            (load(rig, nginx, method), nginx.workers()),
        )
        yield beside_proxy(f"Relayed send, 300 B{work}", own, proxy, 3)


class PacedTask:
    def __init__(self, body):
        call = json.loads(body)
        message = call["params"]["message"]
        context = message.get("contextId", str(uuid.uuid4()))
        task = Task(call["id"], str(uuid.uuid4()), context, message)
        self.start = task.begun() + task.said(token(0))
        self.end = task.completed()
        self._chunk = task.said("TOKEN", append=True)

    def chunk(self, number):
        return self._chunk.replace(b"TOKEN", token(number).encode())


def paced_remote():
    return PacedMock(PacedTask, encode(CARD))


def relay_event(rig):
    """an artifact's chunk through a2a_pass, paced, on 500 streams"""
    with closing(paced_remote()) as mock:
        nginx = front(rig, mock.port, connections=2048)
        measure = partial(chunk_cost, rig, mock, nginx, text_of=standard_text)
        (proxy,), (own,) = interleave(
            rig.rounds,
            lambda: measure(standard_request("SendStreamingMessage", path="/unbuffered")),
            lambda: measure(standard_request("SendStreamingMessage")),
        )
    yield Row("Relayed event", own, proxy, "Unbuffered `proxy_pass`", 2, section=PLAIN_NGINX)
