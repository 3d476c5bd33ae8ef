"""The servers under measurement, and the requests that they get."""

import json
from dataclasses import dataclass
from functools import cached_property

from load import KEY, Load, http_request, interleave

ANSWER = "Paris is the capital of France, and has been for most of the last thousand years."

COMPLETION = {
    "id": "chatcmpl-9f3c2b7a1d4e5f60718293a4b5c6d7e8",
    "object": "chat.completion",
    "created": 1767225600,
    "model": "bench-model",
    "system_fingerprint": "fp_0123456789",
    "choices": [
        {
            "index": 0,
            "message": {"role": "assistant", "content": ANSWER, "refusal": None},
            "logprobs": None,
            "finish_reason": "stop",
        }
    ],
    "usage": {"prompt_tokens": 42, "completion_tokens": 19, "total_tokens": 61},
}

# Connections are never recycled, on any hop, during a run.
KEEPALIVE = "keepalive_requests 1000000000;"

# The agent's gateway is the same location that plain proxy_pass is measured on.
SERVER = f"""
    a2a on;
    a2a_key bench {KEY};
    a2a_gateway /v1;
    a2a_task_retention 1h;

    proxy_http_version 1.1;
    proxy_set_header Connection "";
    client_body_buffer_size 256k;

    location /v1/ {{ proxy_pass http://mock; }}
    location /unbuffered/ {{ proxy_pass http://mock; proxy_buffering off; }}
    location = /plain {{ return 200 plain; }}
"""


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def padded(build, size):
    """The body that build() makes from a prompt, with a prompt that makes it size bytes."""
    room = size - len(json.dumps(build(""), separators=(",", ":")))
    return build(("What is the capital of France? " * size)[:room])


def chat_request(path="/v1/chat/completions", size=300):
    def build(text):
        return {"model": "bench-model", "messages": [{"role": "user", "content": text}]}

    return http_request(path, padded(build, size))


def omniroute_request(method="message/send", size=300):
    def build(text):
        return rpc(method, {"messages": [{"role": "user", "content": text}]})

    return http_request("/a2a", padded(build, size))


def standard_request():
    def build(text):
        message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text}]}
        return rpc("SendMessage", {"message": message})

    return http_request("/a2a", padded(build, 300), "A2A-Version: 1.0\r\n")


@dataclass
class Row:
    work: str
    figure: float
    baseline: float | None = None
    against: str = ""
    target: float | None = None
    unit: str = "µs"

    @property
    def score(self):
        """What the target limits: the ratio, or with no baseline the figure."""
        return self.figure / self.baseline if self.baseline else self.figure


class Rig:
    def __init__(self, lab, rounds, seconds):
        self.lab = lab
        self.rounds = rounds
        self.seconds = seconds

    @cached_property
    def mock(self):
        """Another nginx, which answers every request at once."""
        reply = f"default_type application/json; return 200 '{json.dumps(COMPLETION)}';"
        return self.lab.nginx(reply, KEEPALIVE)

    def agent(self, store="memory", mock_port=None, http="", **settings):
        port = mock_port or self.mock.port
        http += f"""
            {KEEPALIVE}
            upstream mock {{ server 127.0.0.1:{port}; keepalive 64; {KEEPALIVE} }}
        """
        return self.lab.nginx(SERVER, http, store, log_level="notice", **settings)

    def load(self, server, requests, *wanted):
        return Load(self.lab, server.url, requests, *wanted)

    def proxy_load(self, server, size=300):
        return self.load(server, [chat_request(size=size)], ANSWER)

    def send_load(self, server, size=300):
        return self.load(server, [omniroute_request(size=size)], ANSWER, '"completed"')

    def standard_load(self, server):
        return self.load(server, [standard_request()], ANSWER, '"TASK_STATE_COMPLETED"')

    def compare(self, *cases, stretch=1):
        """Each case is a load and then groups of processes; returns the costs of each.

        A first round is not measured: it fills the store, and lets a JIT do its work.
        """
        seconds = self.seconds * stretch
        for load, *_ in cases:
            load.run(seconds=seconds)
        return interleave(
            self.rounds,
            *(
                lambda load=load, groups=groups: load.cost(*groups, seconds=seconds)
                for load, *groups in cases
            ),
        )


def processes(nginx):
    """The groups of processes that work for an agent: nginx's, then any Redis."""
    return [nginx.workers(), *([[nginx.redis.process.pid]] if nginx.redis else [])]
