"""The servers under measurement, and the requests that they get."""

import json
from functools import cached_property

from load import KEY, Load, encode, http_request, interleave
from prose import QUESTION, prose

# The send rows, and the bytes of their request bodies.
SIZES = {"send": 300, "send-4k": 4_000, "send-32k": 32_000, "send-256k": 256_000}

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
    client_body_buffer_size 512k;

    # A call can be larger than the request that it is made from.
    location /v1/ {{ proxy_pass http://mock; client_max_body_size 0; }}
    location /unbuffered/ {{ proxy_pass http://mock; proxy_buffering off; }}
    location = /plain {{ return 200 plain; }}
"""


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def padded(build, size):
    """The body that build() makes from a prompt, with a prompt that makes it size bytes."""
    return build(prose(size - len(encode(build("")))))


def size_name(size):
    return f"{size} B" if size < 1000 else f"{size // 1000} kB"


def chat_request(path="/v1/chat/completions"):
    def build(text):
        return {"model": "bench-model", "messages": [{"role": "user", "content": text}]}

    return http_request(path, padded(build, 300))


def omniroute_request(method="message/send"):
    def build(text):
        return rpc(method, {"messages": [{"role": "user", "content": text}]})

    return http_request("/a2a", padded(build, 300))


def standard_body(method, size):
    def build(text):
        message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text}]}
        return rpc(method, {"message": message})

    return padded(build, size)


def standard_request(method="SendMessage", size=300, path="/a2a"):
    return http_request(path, standard_body(method, size), "A2A-Version: 1.0\r\n")


def check_echo(server, size):
    """A send must return its prompt unchanged in the task's history."""
    body = standard_body("SendMessage", size)
    headers = {
        "Authorization": f"Bearer {KEY}",
        "A2A-Version": "1.0",
        "Content-Type": "application/json",
    }
    task = server.post("/a2a", encode(body), headers=headers).result["task"]
    assert task["history"][0]["parts"] == body["params"]["message"]["parts"], "the prompt changed"


class Rig:
    def __init__(self, lab, rounds, seconds, shapes):
        self.lab = lab
        self.rounds = rounds
        self.seconds = seconds
        self.shapes = shapes
        # The command, if any, under which agents run.
        self.wrapper = []

    @cached_property
    def mock(self):
        """Another nginx, which answers every request at once."""
        reply = f"default_type application/json; return 200 '{json.dumps(COMPLETION)}';"
        return self.lab.nginx(reply, f"{KEEPALIVE} client_max_body_size 0;")

    def agent(self, store="memory", mock_port=None, http="", server=SERVER, **settings):
        port = mock_port or self.mock.port
        http += f"""
            {KEEPALIVE}
            upstream mock {{ server 127.0.0.1:{port}; keepalive 64; {KEEPALIVE} }}
        """
        nginx = self.lab.nginx(server, http, store, start=False, log_level="notice", **settings)
        nginx._command[:0] = self.wrapper
        nginx.start()
        return nginx

    def load(self, server, requests, *wanted):
        return Load(self.lab, server.url, requests, *wanted)

    def proxy_load(self, server, size=300):
        """The body of standard_load(), passed to the mock as it is."""
        return self.load(server, [standard_request(size=size, path="/v1/chat/completions")], ANSWER)

    def send_load(self, server):
        return self.load(server, [omniroute_request()], ANSWER, '"completed"')

    def standard_load(self, server, size=300):
        check_echo(server, size)
        wanted = ANSWER, QUESTION, '"TASK_STATE_COMPLETED"'
        return self.load(server, [standard_request(size=size)], *wanted)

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
